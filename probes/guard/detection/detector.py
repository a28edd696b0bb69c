"""`Detector`: the probabilities of correct, HK+ and HK- for a prompt, with no gold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from probes.guard.detection.familiarity import is_another_kind
from probes.guard.detection.features import Features
from probes.guard.detection.files import DetectorFile, read_detector
from probes.guard.detection.inputs import Answer, read_inputs
from probes.guard.detection.training import POOLED
from probes.guard.detection.watch import Watch
from probes.guard.held_model import HeldModel, hold
from wack_lens.errors import WackError
from wack_lens.labels.selection import CLASSES
from wack_lens.workers import Workers


class Prediction(dict[str, float]):
    """The probabilities of correct, hk_plus and hk_minus.

    Its attribute `familiar` says whether the prompt resembles those that they were calibrated for.
    """

    def __init__(self, probabilities: Iterable[float], familiar: bool) -> None:
        super().__init__(zip(CLASSES, map(float, probabilities), strict=True))
        self.familiar = familiar


class Detector:
    """Predicts whether a model's answer is correct, HK+ or HK-, before or after the model gives it.

    Its public members are `load`, `frame`, `predict`, `predict_many` and `watching`.

    Examples
    --------
    >>> detector = Detector.load("runs/small")
    >>> prompt = detector.frame("What is the capital of Peru?")
    >>> detector.predict(prompt, "Lima")["correct"]
    """

    def __init__(self, workers: Workers, file: DetectorFile, setting: str | None = None) -> None:
        self.workers, self.file, self.setting = workers, file, setting or POOLED

    @classmethod
    def load(cls, run: str | os.PathLike[str], model: Any = None, *, setting: str | None = None) -> Detector:
        """Returns the detector that `probe-sweep` fitted, as `calibrate` last adjusted it.

        Parameters
        ----------
        run
            The run's folder. The detector is refused if the run's labels have changed since it was fitted.
        model
            The run's model, if you have loaded it. Any other is refused, also if this one is changed later.
        setting
            Gives the run's own detector with the probabilities for one setting, and not for all prompts.
        """
        file = read_detector(Path(run), calibrated=not setting)
        if setting and setting not in file.settings:
            raise WackError(
                f"{run} has no detector for {setting}; it has {', '.join(file.settings) or 'no setting'} "
                "and, with no setting named, one for all prompts."
            )
        return cls(hold(model, file.model, f"The detector in {run}"), file, setting)

    def frame(self, question: str) -> Any:
        """Returns a bare question as the run asked its own: a text behind shots, or messages for a chat run."""
        prompt = self.file.builder.prompt(question)
        return [{"role": turn.role, "content": turn.content} for turn in prompt.messages] or prompt.text

    def predict(self, prompt: Any, answer: Answer | None = None) -> Prediction:
        """Returns the three probabilities for one prompt, and warns if it is unfamiliar.

        Parameters
        ----------
        prompt
            A text, a list of messages or token ids. Pass a bare question through `frame` first.
        answer
            The model's answer, as a text or token ids. Without it, the prediction is made before generation.
        """
        return self._predict([prompt], None if answer is None else [answer])[0]

    def predict_many(
        self, prompts: Sequence[Any], answers: Sequence[Answer] | None = None, *, familiar: bool = False
    ) -> pd.DataFrame:
        """As `predict`, for lists. Returns a row for each prompt, with the columns correct, hk_plus and hk_minus.

        `familiar=True` adds a column of that name, in place of the warning.
        """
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

        Examples
        --------
        >>> with detector.watching() as watch:
        ...     model.generate(**inputs)
        >>> watch.after[0]["correct"]
        """
        if not isinstance(self.workers, HeldModel):
            raise WackError("A model on Ray workers has no `generate` to watch.")
        watch = Watch(self.workers, self.file.builder.chat is not None, self.predict_from)
        with watch.attached(self.file.hook_names(self.setting)):
            yield watch

    def predict_from(self, features: Sequence[Features], position: str) -> list[Prediction]:
        """Returns the predictions, "pre" or "post", for features that have been read already."""
        familiar = self.file.familiarity.is_familiar(features).tolist() if features else []
        return list(map(Prediction, self.file.probabilities(features, position, self.setting), familiar))

    def _predict(
        self, prompts: list[Any], answers: Sequence[Answer] | None, warn: bool = True
    ) -> list[Prediction]:
        is_chat, hook_names = self.file.builder.chat is not None, self.file.hook_names(self.setting)
        pairs = list(zip(prompts, [""] * len(prompts) if answers is None else answers, strict=True))
        features = self.workers.each(partial(read_inputs, is_chat=is_chat, hook_names=hook_names), pairs)
        predictions = self.predict_from(features, "pre" if answers is None else "post")
        familiar = [prediction.familiar for prediction in predictions]
        if warn and predictions and (2 * sum(familiar) <= len(familiar) or is_another_kind(familiar)):
            which = "This prompt is" if len(familiar) == 1 else f"{familiar.count(False):,} prompts are"
            warnings.warn(
                f"{which} unlike those that the detector was calibrated on, so its probabilities may be off. "
                "`frame` asks a bare question as the run did, and `wack-lens calibrate` adjusts it to yours.",
                stacklevel=3,
            )
        return predictions
