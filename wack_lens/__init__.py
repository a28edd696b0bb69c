"""Questions, labels and activations."""
