"""Timings beside the peers, and the comparison of accuracy. Run with `python -m benchmarks`."""
