"""`Steering`: a direction from HK+ towards correct, added while the model decodes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from probes.acting.detector import Answer, Detector
from probes.fitting.files import load_tensors, save_tensors
from wack_lens.engine.edits import Edit
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter
from wack_lens.models.identity import check_same_model

_KIND = "a steering"


@dataclass(frozen=True)
class Steering:
    """Adds `strength` times its direction at each hook point. Load a run's, or give your own directions."""

    directions: Mapping[str, Float[Tensor, " d_model"]] = field(repr=False)
    strength: float = 1.0
    info: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)

    @classmethod
    def load(cls, run: str | os.PathLike[str], *, setting: str | None = None) -> Steering:
        """What `ask` or `experiment mitigation` chose for a setting; by default, the one that gained most.

        `info["helps"]` says whether it beat a random direction on held-out questions, and `info["gate"]`
        behind which detector it did best: None, "pre" or "post".
        """
        found = []
        for path in sorted(Path(run).glob(steering_file(setting or "*"))):
            tensors, info = load_tensors(path, _KIND)
            found.append(cls(tensors, info["strength"], info={**info, "run": os.fspath(run)}))
        if not found:
            raise WackError(
                f"{run} has no steering for {setting or 'any setting'}; "
                f"`wack-lens experiment mitigation --run {run}` chooses one."
            )
        return best_of(found)

    @contextmanager
    def applied(
        self,
        model: Any,
        *,
        strength: float | None = None,
        gate: str | Sequence[str] | None = None,
        answer: Answer | Sequence[Answer] | None = None,
    ) -> Iterator[None]:
        """Steers the last position of every forward pass in the block, so pad batches on the left.

        `gate` is the prompt that you will generate from, or the batch's prompts in order: only those for
        which the run's detector fires are steered. With `answer`, what the model said to each unsteered,
        the detector after the answer decides. Your own hooks stay, and ours go however the block ends.
        """
        adapter = Adapter(model)
        if "model" in self.info:
            check_same_model(self.info["model"], adapter.identity, "This steering")
        adapter.hook_names(list(self.directions), None)
        if gate is None and answer is not None:
            raise WackError("`answer` goes with `gate`, the prompt that it answers.")
        rows = None if gate is None else torch.from_numpy(self._fires(model, gate, answer))
        scale = self.strength if strength is None else strength
        with adapter.hooked(
            (name, partial(_add, scale * own, rows)) for name, own in self.directions.items()
        ):
            yield

    def _fires(self, model: Any, prompts: str | Sequence[str], answers: Any) -> Bool[np.ndarray, " prompt"]:
        if "run" not in self.info:
            raise WackError("A gate needs a run's detector, so it needs Steering.load.")
        detector = Detector.load(self.info["run"], model, setting=self.info["setting"])
        if isinstance(prompts, str):
            prompts, answers = [prompts], None if answers is None else [answers]
        return fires(detector.predict_many(prompts, answers).to_numpy())


def best_of(steerings: Iterable[Steering]) -> Steering:
    return max(steerings, key=lambda own: (own.info["helps"], own.info["gain"]))


def fires(chances: Float[np.ndarray, "row class"]) -> Bool[np.ndarray, " row"]:
    """Whether HK+ is likelier than correct."""
    return chances[:, 1] > chances[:, 0]


def _add(shift: Tensor, rows: Tensor | None, value: Float[Tensor, "batch pos ..."]) -> Tensor:
    if rows is not None and len(rows) not in (1, len(value)):
        raise WackError(f"The gate has {len(rows)} prompts, and the batch has {len(value)}.")
    share = 1 if rows is None else rows.to(value).view(-1, *[1] * shift.ndim)
    value = value.clone()
    value[:, -1] += share * shift.to(value)
    return value


def as_edits(steering: Steering) -> tuple[Edit, ...]:
    return tuple(Edit(name, shift=steering.strength * vector) for name, vector in steering.directions.items())


def steering_file(setting: str) -> str:
    return f"steering-{setting}.safetensors"


def save_steering(folder: Path, steering: Steering) -> None:
    info = {**steering.info, "strength": steering.strength}
    save_tensors(folder / steering_file(info["setting"]), _KIND, steering.directions, info)
