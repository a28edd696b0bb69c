"""Speed and memory against what a user would otherwise run: `python -m benchmarks --help`."""
