"""What the steps read from a model's folder."""
