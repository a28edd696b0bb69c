"""When to answer, to steer and answer, or to abstain, at an error rate that the user accepts."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import beta

# The rate must hold with this confidence. The best of many thresholds looks better than it is, so the
# plain share of errors would overshoot on new questions.
CONFIDENCE = 0.9

Chances = Float[np.ndarray, "row class"]
Wrong = Bool[np.ndarray, " row"]


@dataclass(frozen=True)
class Thresholds:
    answer: float = np.inf  # answer if the probability of correct is at least this;
    steer: float = np.inf  # else steer if that of HK+ is; else abstain

    def masks(self, chances: Chances) -> tuple[Wrong, Wrong]:
        answered = chances[:, 0] >= self.answer
        return answered, ~answered & (chances[:, 1] >= self.steer)

    def outcome(self, chances: Chances, wrong: Wrong, wrong_if_steered: Wrong) -> tuple[int, int]:
        """The errors, and the answers."""
        answered, steered = self.masks(chances)
        return int(wrong[answered].sum() + wrong_if_steered[steered].sum()), int((answered | steered).sum())


def choose_thresholds(
    chances: Chances, wrong: Wrong, wrong_if_steered: Wrong | None, rate: float
) -> Thresholds:
    """Those that give the most right answers within `rate`. If there are none, it always abstains."""

    def cuts(values: np.ndarray, count: int) -> list[float]:
        return [np.inf, *np.unique(np.quantile(values, np.linspace(0, 1, count), method="lower"))[:0:-1], 0.0]

    steers = [np.inf] if wrong_if_steered is None else cuts(chances[:, 1], 11)
    options = [Thresholds(float(a), float(s)) for s, a in product(steers, cuts(chances[:, 0], 101))]
    steered = wrong if wrong_if_steered is None else wrong_if_steered
    errors, answers = np.array([own.outcome(chances, wrong, steered) for own in options]).T
    bound = np.where(errors < answers, beta.ppf(CONFIDENCE, errors + 1, (answers - errors).clip(1)), 1)
    return options[int(np.where(bound <= rate, answers - errors, 0).argmax())]
