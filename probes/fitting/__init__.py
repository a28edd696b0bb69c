"""Linear probes, and the solver that fits many of them at once."""
