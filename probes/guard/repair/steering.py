"""`Steering`: a direction from HK+ towards correct, added while the model decodes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from jaxtyping import Float
from torch import Tensor

from probes.fitting.files import load_tensors, save_tensors
from probes.guard.detection.files import FILE, LABELS, read_usable_detector
from probes.guard.held_model import hold
from probes.guard.repair.gate import editing
from probes.guard.repair.steering_choice import choose_steering
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import locked, set_aside
from wack_lens.labels.table import Labels
from wack_lens.models.identity import load_same_model

_KIND = "a steering"


@dataclass(frozen=True)
class Steering:
    """Adds `strength` times its direction at each hook point. Load a run's, or give your own directions."""

    directions: Mapping[str, Float[Tensor, " d_model"]] = field(repr=False)
    strength: float = 1.0
    info: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)

    @classmethod
    def load(cls, run: str | os.PathLike[str], *, setting: str | None = None, model: Any = None) -> Steering:
        """A setting's mean direction; by default, of those that the run has, the one that gained most.

        If the run has none yet, it is fitted and saved now, for which `model` spares loading the run's.
        `info["helps"]` says whether it beat 20 random directions on held-out questions, and `info["gate"]`
        behind which detector it did best: None, "pre" or "post".
        """
        folder = Path(run)
        names = [setting] if setting else _saved_settings(folder)
        saved = {name: _read(folder, name) for name in names}
        missing = [name for name, steering in saved.items() if steering is None]
        fitted = _fit(folder, missing, model) if missing or not names else []
        return best_of([*filter(None, saved.values()), *fitted])

    @contextmanager
    def applied(
        self, model: Any, *, strength: float | None = None, gate: Any = None, answer: Any = None
    ) -> Iterator[None]:
        """Steers the last position of every forward pass in the block, so pad batches on the left.

        `gate` is the prompt that you will generate from, or the batch's prompts in order: only those for
        which the run's detector fires are steered. With `answer`, what the model said to each unsteered,
        the detector after the answer decides. Your own hooks stay, and ours go however the block ends.
        """
        scale = self.strength if strength is None else strength
        editors = {
            name: partial(_add, name, scale * direction) for name, direction in self.directions.items()
        }
        with editing(model, editors, self.info, "This steering", gate, answer):
            yield


def _add(name: str, shift: Tensor, value: Float[Tensor, "batch pos ..."]) -> Float[Tensor, "batch pos ..."]:
    if shift.numel() == value[0, -1].numel():  # a plain model's heads lie side by side
        shift = shift.reshape(value.shape[2:])
    elif shift.shape != value.shape[value.ndim - shift.ndim :]:
        raise WackError(
            f"{name} holds {tuple(value.shape[2:])} a token, and its direction {tuple(shift.shape)}."
        )
    value = value.clone()
    value[:, -1] += shift.to(value)
    return value


def best_of(steerings: Iterable[Steering]) -> Steering:
    return max(steerings, key=lambda steering: (steering.info["helps"], steering.info["gain"]))


def steering_file(setting: str) -> str:
    return f"steering-{setting}.safetensors"


def saved_steerings(run: Path) -> list[Steering]:
    return list(filter(None, (_read(run, setting) for setting in _saved_settings(run))))


def _saved_settings(run: Path) -> list[str]:
    return sorted(path.stem.removeprefix("steering-") for path in run.glob(steering_file("*")))


def _read(run: Path, setting: str) -> Steering | None:
    """If it is whole, and was chosen for the detector that the run has now. Another is set aside."""
    path = run / steering_file(setting)
    if not path.exists():
        return None
    try:
        directions, info = load_tensors(path, _KIND)
    except DamagedFile:
        set_aside(path, "is damaged, and is fitted again when it is needed")
        return None
    if _is_stale(run, info):
        set_aside(path, "was fitted to labels that have changed, and is fitted again when it is needed")
        return None
    return Steering(directions, info["strength"], info={**info, "run": os.fspath(run)})


def _is_stale(run: Path, info: Mapping[str, Any]) -> bool:
    try:
        _, detector = load_tensors(run / FILE, "a detector")
    except DamagedFile:
        return False  # only a gate needs it, and will say so
    return info["inputs"] != detector["inputs"] if "inputs" in info else detector["format_version"] > 1


def _fit(run: Path, settings: list[str], model: Any) -> list[Steering]:
    """Without `settings`, for each that has a detector."""
    detector = read_usable_detector(run)
    if lacking := set(settings) - set(detector.settings):
        raise WackError(
            f"{run} has no steering for {min(lacking)}, under which its model misses too little of what it "
            f"knows; the settings that can have one are: {', '.join(detector.settings) or 'none'}."
        )
    if not detector.settings:
        raise WackError(
            f"{run} has no steering: under no setting does the model miss enough of what it knows."
        )
    if not (run / LABELS).exists():
        raise WackError(f"{run} has no steering, and no {LABELS} to fit one to.")
    labels = Labels.load(run / LABELS)
    workers = hold(
        load_same_model(detector.model) if model is None else model, detector.model, f"The run {run}"
    )
    found = []
    for name in settings or detector.settings:
        with locked(run / steering_file(name)):
            directions, info = choose_steering(run, labels, detector, workers, name)
            save_tensors(run / steering_file(name), _KIND, directions, info)
        found.append(Steering(directions, info["strength"], info={**info, "run": os.fspath(run)}))
    return found
