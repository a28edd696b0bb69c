"""On held-out questions: what a repair mends and breaks, and what abstaining buys."""

from experiments.extra.mitigation.experiment import measure

__all__ = ["measure"]
