"""What `ask` and the mitigation experiment share: trying steering and the detector on a run's questions."""
