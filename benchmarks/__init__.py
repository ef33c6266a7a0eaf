"""Benchmarks of thinned beside its peers. Run `python -m benchmarks --help` from the repository root."""
