"""The one parser: ids in, events out, no I/O."""
