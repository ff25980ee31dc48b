"""The `mistral-triton` command."""
