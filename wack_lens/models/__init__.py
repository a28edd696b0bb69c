"""Loading a model, and the one adapter over both kinds of hooked model."""
