"""Measures the serving layer beside its peers, on replayed tokens. Run `scripts/benchmark`."""
