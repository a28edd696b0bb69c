"""Synthetic samples, made by injecting known faults into real code and documents."""
