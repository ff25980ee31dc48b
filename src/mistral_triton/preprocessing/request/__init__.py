"""Read and validate what the client sent."""
