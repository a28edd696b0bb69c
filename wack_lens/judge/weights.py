"""The trained part of the judge: boosted trees, and the probabilities at which a verdict changes."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from wack_lens.judge.rules import Outcome, Ruling

# Keeps a probability that was pulled into a verdict's range off the edge that belongs to the next verdict.
_MARGIN = 0.001


@dataclass(frozen=True)
class Weights:
    """The trees and thresholds, as weights.json holds them.

    A tree is a leaf's log-odds, or [feature, threshold, tree up to the threshold, tree above it].
    `rules` holds, for each rule that says right or wrong, the share of its answers that people called right.
    """

    credit: str
    wrong_below: float
    right_from: float
    rules: dict[str, float]
    intercept: float
    trees: list[Any]

    def tree_probability(self, features: Mapping[str, float]) -> float:
        log_odds = self.intercept
        for node in self.trees:
            while type(node) is list:
                node = node[2] if features[node[0]] <= node[1] else node[3]
            log_odds += node
        return 1 / (1 + math.exp(-log_odds))

    def probability(self, ruling: Ruling | None, features: Mapping[str, float] | None) -> float:
        """Returns the probability that the answer is right, kept within the range of any rule's verdict."""
        if ruling is not None and ruling.verdict == "right":
            return max(self.rules.get(ruling.rule, 1.0), self.right_from)
        if ruling is not None and ruling.verdict == "wrong":
            return min(self.rules.get(ruling.rule, 0.0), self.wrong_below - _MARGIN)
        estimate = 0.5 if features is None else self.tree_probability(features)
        if ruling is None:
            return estimate
        return min(max(estimate, 0.0 if ruling.may_be_wrong else self.wrong_below), self.right_from - _MARGIN)

    def verdict(self, probability: float) -> Outcome:
        if probability < self.wrong_below:
            return "wrong"
        return "unsure" if probability < self.right_from else "right"


@cache
def default_weights() -> Weights:
    """Returns the weights that training/judge.py wrote."""
    return Weights(**json.loads(files(__package__).joinpath("weights.json").read_text(encoding="utf-8")))
