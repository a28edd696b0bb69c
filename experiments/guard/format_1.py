"""The thresholds of a router of format 1, so that such a run goes on answering as it did.

They are the best of many pairs, on rows that also chose the probe, so they guarantee nothing.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import Bool
from scipy.stats import beta

from probes.guard.detection.scorer import Probabilities
from probes.guard.routing import CONFIDENCE

Mask = Bool[np.ndarray, " row"]


def choose_thresholds(router: Mapping[str, Any], steers: bool, error_rate: float) -> tuple[float, float]:
    """The least probability of correct at which to answer, and else of HK+ at which to steer."""
    chances, wrong = np.array(router["chances"]), np.array(router["wrong"])

    def cuts(values: np.ndarray, count: int) -> list[float]:
        return [np.inf, *np.unique(np.quantile(values, np.linspace(0, 1, count), method="lower"))[:0:-1], 0.0]

    def counts(thresholds: tuple[float, float]) -> tuple[int, int]:
        answered, steered = masks(chances, thresholds)
        return wrong[answered, 0].sum() + wrong[steered, 1].sum(), (answered | steered).sum()

    steering_cuts = cuts(chances[:, 1], 11) if steers else [np.inf]
    pairs = [(answer, steer) for steer, answer in product(steering_cuts, cuts(chances[:, 0], 101))]
    errors, answers = np.array(list(map(counts, pairs))).T
    bound = np.where(errors < answers, beta.ppf(CONFIDENCE, errors + 1, (answers - errors).clip(1)), 1)
    return pairs[int(np.where(bound <= error_rate, answers - errors, 0).argmax())]


def masks(chances: Probabilities, thresholds: tuple[float, float]) -> tuple[Mask, Mask]:
    """The rows to answer, and those to steer."""
    answered = chances[:, 0] >= thresholds[0]
    return answered, ~answered & (chances[:, 1] >= thresholds[1])
