"""Step 0: HTTP APIs, translated to and from the ensemble."""
