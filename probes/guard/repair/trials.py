"""Measures what some edits do to a model's answers, always on and behind each gate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Bool, Float

from probes.guard.detection.detector import Detector, answer_room
from probes.guard.detection.scorer import POSITIONS, Mask, expects_hk_plus
from probes.stats import ALPHA, sign_flip_p
from wack_lens.engine.edits import Intervention
from wack_lens.generation import Generation, generate
from wack_lens.labels.answers import with_answer
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, prompt_of

# The detector that decides which prompts are edited, cheapest first, and what tables call it.
GATES = {None: "", "pre": ", gated before the answer", "post": ", gated after the answer"}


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
        """Returns each row's part of the share of HK+ answers repaired less that of correct ones broken."""
        weights = sum(rows / max(1, rows.sum()) for rows in (self.is_hk_plus, self.is_correct))
        return np.reshape(weights, (-1, 1)) * (self.right_behind(gate) * 1.0 - self.unedited_right[:, None])

    def helps(self, gate: str | None, seed: int) -> bool:
        """Returns whether the first edit gains, by a sign-flip test over questions."""
        return len(self.ids) > 0 and sign_flip_p(self.gains(gate)[:, 0], list(self.ids), seed) <= ALPHA


def are_right(rows: Sequence[LabelRow], answers: Sequence[Generation], grader: Grader) -> Mask:
    """Returns whether each answer to its row is right. One of which the judge is unsure is not."""
    answered = map(partial(with_answer, protocol=grader.protocol), rows, answers)
    return np.array([grader.graded(row).verdict == "right" for row in answered], dtype=bool)


def try_edits(
    detector: Detector, grader: Grader, rows: Sequence[LabelRow], edits: Sequence[Sequence[Intervention]]
) -> Trial:
    """Answers each row without any edit and under each of `edits`. The `detector` opens the gates."""
    repeated = [row for row in rows for _ in edits]
    unedited, features = detector.answer(list(map(prompt_of, rows)))
    prompts, room = list(map(prompt_of, repeated)), answer_room(grader.protocol)
    edited = generate(detector.workers, prompts, room, interventions=[*edits] * len(rows))
    is_open: dict[str | None, Mask] = {None: np.ones(len(rows), dtype=bool)}
    for gate in POSITIONS:
        is_open[gate] = expects_hk_plus(detector.file.predict(features, gate, detector.setting))
    is_known = np.array([row.known for row in rows], dtype=bool)
    unedited_right = are_right(rows, unedited, grader)
    edited_right = are_right(repeated, edited, grader).reshape(len(rows), len(edits))
    return Trial(np.array([row.id for row in rows]), is_known, unedited_right, edited_right, is_open)
