"""The router: which answers to give, so that at most an accepted share of them is wrong.

An answer is given if its trust reaches a threshold. The threshold comes from Learn then Test (Angelopoulos et
al. 2021). Candidates are put in order on one set of questions, and then tested in that order on another, with
exact binomial tests, until one fails.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import TypeAdapter
from scipy.stats import binom

from wack_lens.errors import DamagedFile
from wack_lens.files import read_json, write_json
from wack_lens.hashing import file_digest
from wack_lens.labels.rows import LabelRow

FILE = "router.json"
CONFIDENCE = 0.9
MAX_CANDIDATES = 50
_ROWS = TypeAdapter(list[LabelRow])


@dataclass(frozen=True)
class Outcomes:
    """For each of some questions: how far its answer is trusted, and whether that answer is wrong."""

    trust: Float[np.ndarray, " question"]
    wrong: Bool[np.ndarray, " question"]

    def __getitem__(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(self.trust[rows], self.wrong[rows])

    def counts(self, thresholds: Float[np.ndarray, " candidate"] | float) -> Int[np.ndarray, "2 candidate"]:
        """Returns the number of errors and the number of answers at each threshold."""
        answered = self.trust >= np.reshape(thresholds, (-1, 1))
        return np.array([(answered & self.wrong).sum(1), answered.sum(1)])

    def to_json(self) -> dict[str, list]:
        return {"trust": self.trust.tolist(), "wrong": self.wrong.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, list]) -> "Outcomes":
        return cls(np.array(stored["trust"], dtype=float), np.array(stored["wrong"], dtype=bool))


def choose_threshold(ordering: Outcomes, calibration: Outcomes, error_rate: float) -> float:
    """Returns the least trust at which to answer, or infinity if no threshold can be shown to be safe.

    If the `calibration` questions chose nothing else, then with probability CONFIDENCE at most `error_rate`
    of the answers are wrong, on questions drawn like them. `ordering` affects only how many are answered.
    """
    if error_rate >= 1:
        return -np.inf
    candidates = _candidates(ordering, len(calibration.trust), error_rate)
    errors, answers = calibration.counts(candidates)
    n_passed = np.cumprod(binom.cdf(errors, answers, error_rate) <= 1 - CONFIDENCE).sum()
    return float(candidates[n_passed - 1]) if n_passed else np.inf


def _candidates(ordering: Outcomes, n_tested: int, error_rate: float) -> Float[np.ndarray, " candidate"]:
    """Returns the threshold that is likeliest to pass its test, and then ever lower ones.

    The strictest threshold is a bad start, since it answers too few questions to pass. And once one has
    passed, a stricter one could only stop the sequence.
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


@dataclass(frozen=True)
class Router:
    """What router.json holds: all that `choose_threshold` needs, for whichever error rate is asked for.

    `calibration` has only the questions that the detector finds familiar, since `ask` answers no others.
    `rows` are those questions, so that they can be asked again under a repair.
    """

    ordering: Outcomes
    calibration: Outcomes
    rows: list[LabelRow]

    def save(self, detector: Path) -> None:
        """Writes it beside the file of the detector that gave its trust values."""
        stored = {
            "detector": file_digest(detector),
            "ordering": self.ordering.to_json(),
            "calibration": self.calibration.to_json(),
            "rows": _ROWS.dump_python(self.rows, mode="json", exclude_defaults=True),
        }
        write_json(detector.with_name(FILE), stored)

    @classmethod
    def load(cls, detector: Path) -> "Router":
        """Reads the one beside a detector's file."""
        path = detector.with_name(FILE)
        stored = read_json(path)
        if stored is None or stored.get("detector") != file_digest(detector):
            raise DamagedFile(f"{path} is missing, or was made for another detector.")
        try:
            ordering, calibration = (Outcomes.from_json(stored[name]) for name in ("ordering", "calibration"))
            return cls(ordering, calibration, _ROWS.validate_python(stored["rows"]))
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedFile(f"{path} is damaged: it lacks a field, or one has the wrong type.") from error
