"""Bring any history that OpenAI accepts into the form that Mistral's template needs."""
