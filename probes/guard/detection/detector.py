"""`Detector`: the probabilities of correct, HK+ and HK- for a prompt, with no gold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from probes.guard.detection.familiarity import is_another_kind
from probes.guard.detection.files import DetectorFile, is_calibrated, read_usable_detector
from probes.guard.detection.inputs import Answer, read_inputs
from probes.guard.detection.readings import Reading
from probes.guard.detection.training import POOLED
from probes.guard.detection.watch import Watch, watching
from probes.guard.held_model import HeldModel, hold
from wack_lens.errors import WackError
from wack_lens.labels.selection import CLASSES
from wack_lens.models.identity import load_same_model
from wack_lens.workers import Workers


class Prediction(dict[str, float]):
    """The probabilities of correct, hk_plus and hk_minus.

    `familiar` says whether the prompt resembles those that they were calibrated on. A detector of the
    first release cannot tell, and gives None.
    """

    def __init__(self, probabilities: Iterable[float], familiar: bool | None) -> None:
        super().__init__(zip(CLASSES, map(float, probabilities), strict=True))
        self.familiar = familiar


class Detector:
    """Get one from `Detector.load`.

    Its public members are `load`, `frame`, `predict`, `predict_many` and `watching`.
    """

    def __init__(self, workers: Workers, file: DetectorFile, setting: str | None = None) -> None:
        self.workers, self.file, self.setting = workers, file, setting or POOLED

    @classmethod
    def load(cls, run: str | os.PathLike[str], model: Any = None, *, setting: str | None = None) -> Detector:
        """The detector that `probe-sweep` left in the folder `run`, as `calibrate` last adjusted it.

        With `setting`, the run's own detector for that setting. It loads the run's model, unless `model`
        is that one already. Any other model is refused, also if it is changed later.
        """
        folder = Path(run)
        calibrated = not setting and is_calibrated(folder)
        file = read_usable_detector(folder, calibrated, setting or None)
        if not calibrated and file.is_stale(folder):
            warnings.warn(
                f"The detector in {run} was fitted before its labels last changed; "
                f"`wack-lens probe-sweep --out {run}` fits it again.",
                stacklevel=2,
            )
        model = load_same_model(file.model) if model is None else model
        return cls(hold(model, file.model, f"The detector in {run}"), file, setting)

    def frame(self, question: str) -> Any:
        """A bare question as the run asked its own: a text behind shots, or messages for a chat run."""
        prompt = self.file.questioner.prompt(question)
        if prompt.one_turn:
            return [{"role": "user", "content": prompt.text}]
        return list(map(asdict, prompt.messages)) or prompt.text

    def predict(self, prompt: Any, answer: Answer | None = None) -> Prediction:
        """Before generation; or after it, given an answer as text or as its token ids.

        The prompt is a text, a list of messages or token ids. Pass a bare question through `frame`.
        """
        return self._predict([prompt], None if answer is None else [answer])[0]

    def predict_many(
        self, prompts: Sequence[Any], answers: Sequence[Answer] | None = None, *, familiar: bool = False
    ) -> pd.DataFrame:
        """A row for each prompt, and the columns correct, hk_plus and hk_minus. `familiar` adds that one."""
        mismatched = answers is not None and (isinstance(answers, str) or len(answers) != len(prompts))
        if isinstance(prompts, str | Mapping) or mismatched:
            raise WackError("predict_many takes a list of prompts and, if any, one answer for each.")
        predictions = self._predict(list(prompts), answers, warn=not familiar)
        table = pd.DataFrame(predictions, columns=CLASSES, dtype=float)
        return table.assign(familiar=[found.familiar for found in predictions]) if familiar else table

    @contextmanager
    def watching(self) -> Iterator[Watch]:
        """Reads the passes of your own `generate` on the detector's model, and makes none of its own.

        Afterwards the watch's `before` and `after` hold a prediction for each prompt of the last call.
        Pad batches on the left.
        """
        if not isinstance(self.workers, HeldModel):
            raise WackError("A model on Ray workers has no `generate` to watch.")
        with watching(self.workers, self.file, self.setting, self.judge) as watch:
            yield watch

    def judge(self, readings: Sequence[Reading], position: str) -> list[Prediction]:
        if not readings:
            return []
        probabilities = self.file.scorers[f"{self.setting}/{position}"].probabilities(readings)
        familiarity = self.file.familiarity
        familiar = familiarity.is_familiar(readings).tolist() if familiarity else [None] * len(readings)
        return list(map(Prediction, probabilities, familiar))

    def _predict(
        self, prompts: list[Any], answers: Sequence[Answer] | None, warn: bool = True
    ) -> list[Prediction]:
        job = partial(
            read_inputs, framing=self.file.questioner.framing, hook_names=self.file.hook_names(self.setting)
        )
        pairs = list(zip(prompts, [None] * len(prompts) if answers is None else answers, strict=True))
        if answers is not None and any(answer is None for _, answer in pairs):
            raise WackError("An answer is a text or a list of token ids, not None.")
        predictions = self.judge(self.workers.each(job, pairs), "pre" if answers is None else "post")
        familiar = [prediction.familiar is not False for prediction in predictions]
        if warn and predictions and (2 * sum(familiar) <= len(familiar) or is_another_kind(familiar)):
            which = "This prompt is" if len(familiar) == 1 else f"{familiar.count(False):,} prompts are"
            warnings.warn(
                f"{which} unlike those that the detector was calibrated on, so its probabilities may be off. "
                "`frame` asks a bare question as the run did, and `wack-lens calibrate` adjusts it to yours.",
                stacklevel=3,
            )
        return predictions
