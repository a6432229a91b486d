"""The comparison harness. `python -m benchmarks --help` says how to run it."""
