"""The product of a run: `ask`, its router, and choosing a repair."""
