"""Sweeps: tasks, their splits and controls, and scores at every hook point."""
