"""Describe the permitted replies to llguidance."""
