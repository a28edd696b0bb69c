"""The back end that probes a language model's states as it reads an answer behind its context."""
