"""A run's guard: fitting and calibrating its detector, training its repair, and `ask`."""
