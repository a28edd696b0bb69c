"""Causal tests on any prompts: scoring answers under interventions, and activation patching."""
