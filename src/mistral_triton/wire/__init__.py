"""The messages that pass between processes."""
