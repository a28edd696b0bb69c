"""Measures what some edits do to a model's answers, always on and behind each gate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from probes.guard.answering import answer_prompts, judged
from probes.guard.detection.features import Features
from probes.guard.detection.files import DetectorFile
from probes.guard.detection.scorer import POSITIONS, expects_hk_plus
from probes.guard.detection.training import POOLED
from probes.stats import ALPHA, sign_flip_p
from wack_lens.engine.edits import Intervention
from wack_lens.generation import Generation
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.workers import Workers

# The detector that decides which prompts are edited, cheapest first, and what tables call it.
GATES = {None: "", "pre": ", gated before the answer", "post": ", gated after the answer"}

Mask = Bool[np.ndarray, " row"]


@dataclass(frozen=True)
class Trial:
    """Some rows, each answered without any edit and under each of some edits.

    A known row counts as correct or HK+ by its unedited answer here, and not by its label, so that both
    answers were asked for in the same way.
    """

    ids: np.ndarray
    is_known: Mask
    unedited_right: Mask
    edited_right: Bool[np.ndarray, "row edit"]
    is_open: dict[str | None, Mask]  # by gate

    @property
    def is_hk_plus(self) -> Mask:
        return self.is_known & ~self.unedited_right

    @property
    def is_correct(self) -> Mask:
        return self.is_known & self.unedited_right

    def right_behind(self, gate: str | None) -> Bool[np.ndarray, "row edit"]:
        """Returns whether each answer is right, if a row whose gate stays shut keeps its unedited answer."""
        return np.where(self.is_open[gate][:, None], self.edited_right, self.unedited_right[:, None])

    def gains(self, gate: str | None) -> Float[np.ndarray, "row edit"]:
        """Returns each row's part of the gain: the share of HK+ answers repaired less that of correct ones broken."""
        weights = self.is_hk_plus / max(1, self.is_hk_plus.sum()) + self.is_correct / max(
            1, self.is_correct.sum()
        )
        return weights[:, None] * (self.right_behind(gate).astype(float) - self.unedited_right[:, None])

    def helps(self, gate: str | None, seed: int) -> bool:
        """Returns whether the first edit gains, by a sign-flip test over questions."""
        return len(self.ids) > 0 and sign_flip_p(self.gains(gate)[:, 0], list(self.ids), seed) <= ALPHA


def try_edits(
    workers: Workers,
    detector: DetectorFile,
    grader: Grader,
    rows: Sequence[LabelRow],
    edits: Sequence[Sequence[Intervention]],
    setting: str = POOLED,
) -> Trial:
    """Answers each row without any edit and under each of `edits`. The gates are the detector's for `setting`."""

    def are_right(asked: Sequence[LabelRow], answers: Sequence[Generation]) -> Mask:
        pairs = zip(asked, answers, strict=True)
        return np.array([judged(row, answer, grader).verdict == "right" for row, answer in pairs], dtype=bool)

    protocol, repeated = detector.builder.protocol, [row for row in rows for _ in edits]
    unedited = answer_prompts(
        workers, list(map(prompt_of, rows)), protocol, read=detector.hook_names(setting)
    )
    edited = answer_prompts(
        workers, list(map(prompt_of, repeated)), protocol, interventions=[*edits] * len(rows)
    )
    features = list(map(Features.of_generation, unedited))
    is_open = {gate: expects_hk_plus(detector.probabilities(features, gate, setting)) for gate in POSITIONS}
    return Trial(
        np.array([row.id for row in rows]),
        np.array([row.known for row in rows], dtype=bool),
        are_right(rows, unedited),
        are_right(repeated, edited).reshape(len(rows), len(edits)),
        {None: np.ones(len(rows), dtype=bool), **is_open},
    )
