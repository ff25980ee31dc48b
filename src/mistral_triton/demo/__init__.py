"""A small stand-in model that speaks Mistral's v13 format."""
