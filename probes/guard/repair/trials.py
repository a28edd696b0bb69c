"""What some changes of a model do to its answers, and behind which gate each does best."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from probes.guard.attempts import UNCHANGED, Answerer, Change, is_right
from probes.guard.detection.files import DetectorFile
from probes.guard.detection.scorer import POSITIONS, expects_hk_plus
from probes.guard.detection.training import POOLED
from probes.stats import ALPHA, sign_flip_p
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow
from wack_lens.workers import Workers

# The detector that decides which answers are changed, cheapest first, and what tables call it.
GATES = {None: "", "pre": ", gated before the answer", "post": ", gated after the answer"}


@dataclass(frozen=True)
class Trial:
    """Change 0 is none. A known row's class comes from that answer, so that both arms are asked alike."""

    ids: np.ndarray
    is_known: Bool[np.ndarray, " row"]
    right: Bool[np.ndarray, "row change"]
    fires_before: Bool[np.ndarray, " row"]
    fires_after: Bool[np.ndarray, " row"]

    @property
    def is_hk_plus(self) -> Bool[np.ndarray, " row"]:
        return self.is_known & ~self.right[:, 0]

    @property
    def is_correct(self) -> Bool[np.ndarray, " row"]:
        return self.is_known & self.right[:, 0]

    def behind(self, gate: str | None) -> Bool[np.ndarray, "row change"]:
        """Whether each answer is right, if a row for which the gate stays shut keeps its plain one."""
        fires = {"pre": self.fires_before, "post": self.fires_after}.get(gate or "", np.True_)
        return np.where(np.reshape(fires, (-1, 1)), self.right, self.right[:, :1])

    def gains(self, gate: str | None) -> Float[np.ndarray, "row change"]:
        """Each row's part in the share of HK+ answers repaired less the share of correct ones broken."""
        weights = sum(rows / max(1, rows.sum()) for rows in (self.is_hk_plus, self.is_correct))
        return np.reshape(weights, (-1, 1)) * (self.behind(gate).astype(float) - self.right[:, :1])

    def helps(self, change: int, gate: str | None, seed: int) -> bool:
        """Whether it gains, by a sign-flip test over questions."""
        return len(self.ids) > 0 and sign_flip_p(self.gains(gate)[:, change], list(self.ids), seed) <= ALPHA

    def as_json(self) -> dict[str, Any]:
        return {name: column.tolist() for name, column in vars(self).items()}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Trial":
        return cls(**{name: np.array(column) for name, column in record.items()})

    @classmethod
    def joined(cls, trials: Iterable["Trial"]) -> "Trial":
        columns = zip(*(vars(trial).values() for trial in trials), strict=True)
        return cls(*map(np.concatenate, columns))

    def at(self, rows: np.ndarray) -> "Trial":
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})


def try_changes(
    workers: Workers,
    detector: DetectorFile,
    grader: Grader,
    rows: Sequence[LabelRow],
    changes: Sequence[Change],
    setting: str = POOLED,
) -> Trial:
    """The gates are those of the detector for `setting`."""
    if not rows:
        nothing = np.zeros(0, dtype=bool)
        return Trial(
            nothing.astype(str), nothing, np.zeros((0, 1 + len(changes)), dtype=bool), nothing, nothing
        )
    answerer = Answerer(workers, detector.protocol, detector.hook_names(setting))
    attempts = answerer.rows(rows, [UNCHANGED, *changes])
    plain = [unchanged.reading for unchanged, *_ in attempts]
    right = [
        [is_right(row, attempt, grader) for attempt in said] for row, said in zip(rows, attempts, strict=True)
    ]
    before, after = (
        expects_hk_plus(detector.scorers[f"{setting}/{at}"].probabilities(plain)) for at in POSITIONS
    )
    ids, is_known = np.array([row.id for row in rows]), np.array([row.known for row in rows])
    return Trial(ids, is_known, np.array(right), before, after)
