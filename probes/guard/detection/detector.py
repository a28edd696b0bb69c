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
from probes.guard.detection.features import Answer, Features, pick_question, read_features
from probes.guard.detection.files import DetectorFile, read_detector
from probes.guard.detection.scorer import POOLED
from probes.guard.detection.watch import Watch
from probes.guard.held_model import HeldModel, hold
from wack_lens.errors import WackError
from wack_lens.generation import Generation, generate
from wack_lens.labels.selection import CLASSES
from wack_lens.models.hooks import attached
from wack_lens.protocol import Protocol
from wack_lens.workers import Workers


def answer_room(protocol: Protocol) -> int:
    """Returns the tokens that `ask` gives an answer. With no gold to say how long it is, that is generous."""
    return 2 * protocol.answer_tokens


class Prediction(dict[str, float]):
    """The probabilities of correct, hk_plus and hk_minus.

    Attributes
    ----------
    hk_plus_if_wrong
        The probability that the model knows the answer, given that what it says is wrong.
    familiar
        Whether the prompt resembles those that the probabilities were calibrated for.
    """

    def __init__(self, probabilities: Iterable[float], familiar: bool) -> None:
        *of_classes, self.hk_plus_if_wrong = map(float, probabilities)
        super().__init__(zip(CLASSES, of_classes, strict=True))
        self.familiar = familiar


class Detector:
    """Predicts whether a model's answer is correct, HK+ or HK-, before or after the model gives it.

    Get one from `Detector.load`. It needs no gold answer.

    Examples
    --------
    >>> detector = Detector.load("runs/small")
    >>> prompt = detector.frame("What is the capital of Peru?")
    >>> detector.predict(prompt, "Lima")["correct"]
    """

    def __init__(self, workers: Workers, file: DetectorFile, setting: str | None = None) -> None:
        self.workers, self.file, self.setting = workers, file, setting or POOLED

    def __repr__(self) -> str:
        prompts = "all prompts" if self.setting == POOLED else self.setting
        model, n_layers = self.file.model["name"], len(self.file.hook_names)
        return f"<Detector for {model}, {prompts}, reading {n_layers} layers>"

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

        Returns
        -------
        Detector
            It holds the model, which is loaded if you gave none.
        """
        file = read_detector(Path(run), calibrated=not setting)
        if setting and setting not in file.settings:
            others = ", ".join(file.settings) or "no setting"
            raise WackError(f"{run} has no detector for {setting}, only for {others} and for all prompts.")
        return cls(hold(model, file.model, f"The detector in {run}"), file, setting)

    def frame(self, question: str) -> Any:
        """Puts a bare question as the run asked its own.

        Parameters
        ----------
        question
            The question's text.

        Returns
        -------
        str or list of messages
            The question behind the run's shots, or as a chat run's messages.
        """
        prompt = self.file.builder.prompt(question)
        return [turn.as_dict() for turn in prompt.messages] or prompt.text

    def predict(self, prompt: Any, answer: Answer | None = None) -> Prediction:
        """Returns the three probabilities for one prompt, and warns if it is unfamiliar.

        Parameters
        ----------
        prompt
            A text, a list of messages or token ids. Pass a bare question through `frame` first.
        answer
            The model's answer, as a text or token ids. Without it, the prediction is made before generation.

        Returns
        -------
        Prediction
            A dict of the probabilities of `correct`, `hk_plus` and `hk_minus`. Its attribute
            `hk_plus_if_wrong` is the probability that the model knows the answer if what it says is wrong,
            and `familiar` says whether the prompt resembles those that the detector was calibrated on.
        """
        return self._predict([prompt], None if answer is None else [answer], warn=True)[0]

    def predict_many(
        self,
        prompts: Sequence[Any],
        answers: Sequence[Answer] | None = None,
        *,
        familiar: bool = False,
        if_wrong: bool = False,
    ) -> pd.DataFrame:
        """Does what `predict` does, for many prompts at once.

        Parameters
        ----------
        prompts
            Each is as in `predict`.
        answers
            One for each prompt. Without them, the predictions are made before generation.
        familiar
            Adds a column of that name, in place of the warning.
        if_wrong
            Adds the column `hk_plus_if_wrong`.

        Returns
        -------
        DataFrame
            A row for each prompt, and a column for each probability.
        """
        mismatched = answers is not None and (isinstance(answers, str) or len(answers) != len(prompts))
        if isinstance(prompts, str | Mapping) or mismatched:
            raise WackError("predict_many takes a list of prompts and, if any, one answer for each.")
        predictions = self._predict(list(prompts), answers, warn=not familiar)
        table = pd.DataFrame(predictions, columns=CLASSES, dtype=float)
        if if_wrong:
            table["hk_plus_if_wrong"] = [found.hk_plus_if_wrong for found in predictions]
        return table.assign(familiar=[found.familiar for found in predictions]) if familiar else table

    @contextmanager
    def watching(self) -> Iterator[Watch]:
        """Reads the passes of your own `generate` on the detector's model, and makes none of its own.

        Afterwards the watch's `before` and `after` hold a prediction for each prompt of the last call.

        Yields
        ------
        Watch
            It holds the predictions.

        Examples
        --------
        >>> with detector.watching() as watch:
        ...     model.generate(**inputs)
        >>> watch.after[0]["correct"]
        """
        if not isinstance(self.workers, HeldModel):
            raise WackError("A model on Ray workers has no `generate` to watch.")
        model, is_chat = self.workers.model, self.file.builder.chat is not None
        watch = Watch(model, self.workers.verified().tokens, is_chat, self.predict_from)
        hooks = [(name, partial(watch.on_state, name)) for name in self.file.hook_names]
        with attached(model, hooks, watch.tracking):
            yield watch

    def answer(self, prompts: Sequence, edits: Sequence = ()) -> tuple[list[Generation], list[Features]]:
        """Generates the answers that `ask` would get, and reads the model while it does.

        Parameters
        ----------
        prompts
            As `generate` takes them.
        edits
            `generate`'s interventions.

        Returns
        -------
        tuple[list[Generation], list[Features]]
            The answers, and what `predict_from` needs of each.
        """
        room = answer_room(self.file.builder.protocol)
        names, pick = self.file.hook_names, pick_question if self.file.reads_question else None
        answers = generate(self.workers, prompts, room, interventions=edits, read=names, pick=pick)
        return answers, [Features.of_generation(said, names) for said in answers]

    def predict_from(self, features: Sequence[Features], position: str) -> list[Prediction]:
        """Predicts from features that have been read already.

        Parameters
        ----------
        features
            From `answer`.
        position
            "pre" predicts before the answer, and "post" after it.

        Returns
        -------
        list[Prediction]
            One for each of the features.
        """
        familiar = self.file.familiarity.is_familiar(features).tolist() if features else []
        return list(map(Prediction, self.file.predict(features, position, self.setting), familiar))

    def _predict(self, prompts: list, answers: Sequence[Answer] | None, warn: bool) -> list[Prediction]:
        job = partial(read_features, is_chat=bool(self.file.builder.chat), hook_names=self.file.hook_names)
        pairs = list(zip(prompts, [""] * len(prompts) if answers is None else answers, strict=True))
        predictions = self.predict_from(self.workers.each(job, pairs), "pre" if answers is None else "post")
        familiar = [prediction.familiar for prediction in predictions]
        if warn and predictions and (2 * sum(familiar) <= len(familiar) or is_another_kind(familiar)):
            which = "This prompt is" if len(familiar) == 1 else f"{familiar.count(False):,} prompts are"
            warnings.warn(
                f"{which} unlike those that the detector was calibrated on, so its probabilities may be off. "
                "`frame` asks a bare question as the run did, and `wack-lens calibrate` adjusts it to yours.",
                stacklevel=3,
            )
        return predictions
