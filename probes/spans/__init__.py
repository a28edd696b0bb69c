"""A typed span detector: probes on a model's states as it reads an answer behind its context."""
