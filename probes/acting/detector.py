"""`Detector`: the probabilities of correct, HK+ and HK- for a prompt, with no gold."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jaxtyping import Float
from torch import Tensor

from probes.acting.calibration import POOLED
from probes.fitting.files import read_probes, write_probes
from probes.fitting.probe import Probe
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.labels.selection import CLASSES
from wack_lens.models.identity import check_same_model, load_same_model, where_now
from wack_lens.prompts.prompt import Prompt
from wack_lens.workers import Workers, as_workers

FILE = "detector.safetensors"
_KIND = "a detector"

Answer = str | Sequence[int]


class Detector:
    """Get one from `Detector.load`. Its public members are `load`, `predict` and `predict_many`."""

    def __init__(self, workers: Workers, probes: Mapping[str, Probe], chat: bool) -> None:
        self.workers, self.probes, self.chat = workers, probes, chat

    @classmethod
    def load(cls, run: str | os.PathLike[str], model: Any = None, *, setting: str | None = None) -> Detector:
        """The detector that `probe-sweep` left in the folder `run`: of one setting, or of all together.

        Loads the run's model, unless `model` is that one already. Any other model is refused.
        """
        probes, info = read_detectors(Path(run))
        name = setting or POOLED
        if f"{name}/pre" not in probes:
            held = ", ".join(settings_of(probes)) or "none: no setting had enough rows of all three classes"
            raise WackError(f"{run} has no detector for {setting or 'any setting'}; it has {held}.")
        workers = as_workers(load_same_model(info["model"]) if model is None else model)
        check_same_model(info["model"], workers.identity, f"The detector in {run}")
        return cls(workers, {at: probes[f"{name}/{at}"] for at in ("pre", "post")}, info["chat"])

    def predict(self, prompt: str, answer: Answer | None = None) -> dict[str, float]:
        """Before generation; or after it, given the model's answer as text or as its token ids."""
        return self.predict_many([prompt], None if answer is None else [answer]).iloc[0].to_dict()

    def predict_many(self, prompts: Sequence[str], answers: Sequence[Answer] | None = None) -> pd.DataFrame:
        """A row for each prompt, and the columns correct, hk_plus and hk_minus."""
        mismatched = answers is not None and (isinstance(answers, str) or len(answers) != len(prompts))
        if isinstance(prompts, str) or mismatched:
            raise WackError("predict_many takes a list of prompts and, if any, one answer for each.")
        probe = self.probes["pre" if answers is None else "post"]
        pairs = list(zip(prompts, [()] * len(prompts) if answers is None else answers, strict=True))
        return pd.DataFrame(
            self.workers.each(partial(_predict, probe=probe, chat=self.chat), pairs), columns=CLASSES
        )


def probabilities(probe: Probe, states: Float[Tensor, "row ..."]) -> Float[Tensor, "row class"]:
    if not states.isfinite().all():
        raise WackError(f"{probe.hook_name} is NaN or infinite; load the model in bfloat16 or float32.")
    return probe.scores(states).softmax(-1)


def _predict(engine: Engine, pairs: list[tuple[str, Answer]], probe: Probe, chat: bool) -> list[list[float]]:
    prompts = [Prompt(given, one_turn=chat) if isinstance(given, str) else given for given, _ in pairs]
    sequences = engine.tokens.encode(prompts)
    for sequence, prompt, (_, answer) in zip(sequences, prompts, pairs, strict=True):
        if not isinstance(answer, str):
            sequence += map(int, answer)
        elif answer.strip():
            sequence += engine.tokens.continuations([prompt], [answer.strip()])[0]
    found = engine.capture(sequences, [[[len(own) - 1]] for own in sequences], [probe.hook_name])
    return probabilities(probe, found[probe.hook_name]).tolist()


def settings_of(probes: Mapping[str, Probe]) -> list[str]:
    return [key.removesuffix("/pre") for key in probes if key.endswith("/pre") and key != f"{POOLED}/pre"]


def save_detectors(folder: Path, probes: Mapping[str, Probe], info: Mapping[str, Any]) -> None:
    write_probes(folder / FILE, _KIND, probes, info)


def read_detectors(folder: Path) -> tuple[dict[str, Probe], dict[str, Any]]:
    if not (folder / FILE).exists():
        raise WackError(f"{folder} has no {FILE}; `wack-lens probe-sweep --out {folder}` makes it.")
    probes, info = read_probes(folder / FILE, _KIND)
    return probes, info | {"model": where_now(info["model"], folder)}
