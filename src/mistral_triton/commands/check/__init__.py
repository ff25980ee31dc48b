"""`mistral-triton check`: an acceptance run against any live OpenAI-compatible server."""
