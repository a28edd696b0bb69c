"""On held-out questions: what a repair mends and breaks, and what abstaining buys."""

from experiments.beyond.mitigation.experiment import measure

__all__ = ["measure"]
