"""Apply Mistral's chat template."""
