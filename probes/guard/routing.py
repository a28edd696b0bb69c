"""Which answers to give, so that at most an accepted share of them is wrong.

This is Learn then Test (Angelopoulos et al. 2021): exact tests in an order that other rows fixed.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import binom

CONFIDENCE = 0.9
MAX_CANDIDATES = 50


class Outcomes(NamedTuple):
    """One row for each question: how far its answer is trusted, and whether that answer is wrong."""

    trust: Float[np.ndarray, " question"]
    wrong: Bool[np.ndarray, " question"]

    def counts(self, thresholds: Float[np.ndarray, " candidate"]) -> Int[np.ndarray, "2 candidate"]:
        """The errors and the answers at each threshold."""
        answered = self.trust >= np.reshape(thresholds, (-1, 1))
        return np.array([(answered & self.wrong).sum(1), answered.sum(1)])

    def at(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(self.trust[rows], self.wrong[rows])


def choose_threshold(ordering: Outcomes, calibration: Outcomes, error_rate: float) -> float:
    """The least trust at which to answer; infinity if no threshold can be shown to keep `error_rate`.

    If the calibration rows chose nothing else, then with probability CONFIDENCE at most that share of the
    answers is wrong on questions drawn like them. The `ordering` rows decide only how many are answered.
    """
    if error_rate >= 1:
        return -np.inf
    candidates = _candidates(ordering, len(calibration.trust), error_rate)
    errors, answers = calibration.counts(candidates)
    n_passed = np.cumprod(binom.cdf(errors, answers, error_rate) <= 1 - CONFIDENCE).sum()
    return float(candidates[n_passed - 1]) if n_passed else np.inf


def _candidates(ordering: Outcomes, n_tested: int, error_rate: float) -> Float[np.ndarray, " candidate"]:
    """The threshold that is likeliest to pass, and then ever lower ones.

    The strictest is a bad start, since it answers too few questions to pass. And once one has passed, a
    stricter one could only stop the sequence.
    """
    if not len(ordering.trust):
        return np.array([-np.inf])
    shares = np.linspace(1, 0, MAX_CANDIDATES + 1)[1:-1]
    thresholds = np.append(np.unique(np.quantile(ordering.trust, shares, method="lower"))[::-1], -np.inf)
    errors, answers = ordering.counts(thresholds)
    expected_answers = np.ceil(answers * n_tested / len(ordering.trust))
    # Pulled towards the accepted rate, or a few rows without an error would look certain to pass.
    expected_risk = (errors + 2 * error_rate) / (answers + 2)
    most_errors = binom.ppf(1 - CONFIDENCE, expected_answers, error_rate) - 1
    chance_to_pass = binom.cdf(most_errors, expected_answers, expected_risk)
    return thresholds[int(chance_to_pass.argmax()) :]
