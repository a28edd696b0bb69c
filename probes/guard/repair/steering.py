"""`Steering`: a direction from HK+ towards correct, added to the state while the model answers."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probes.fitting.files import save_tensors
from probes.guard.detection.detector import Detector
from probes.guard.detection.files import read_detector
from probes.guard.held_model import hold
from probes.guard.provenance import load_current, stamp_inputs, use_judge
from probes.guard.repair.gate import Block, editing
from probes.guard.repair.steering_choice import Directions, as_interventions, choose_steering
from wack_lens.engine.edits import Intervention
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import locked
from wack_lens.labels.grader import read_grader
from wack_lens.run_files import LABELS
from wack_lens.stamps import Stamps

_KIND = "a steering"


@dataclass(frozen=True)
class Steering:
    """Adds a direction at each of some hook points, from the prompt's last token on.

    Parameters
    ----------
    directions
        A vector for each hook point, by its full name. `Steering.load` finds a run's instead.
    strength
        The factor by which they are multiplied.
    info
        For a run's steering, the record of how it was chosen and how it did.

    Examples
    --------
    >>> with Steering.load("runs/small", model=model).applied(model, gate=prompt):
    ...     model.generate(**inputs)
    """

    directions: Directions
    strength: float = 1.0
    info: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def __repr__(self) -> str:
        return f"<Steering at {len(self.directions)} hook points, strength {self.strength:g}>"

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        setting: str | None = None,
        model: Any = None,
        judge: Callable | None = None,
    ) -> Steering:
        """Returns a run's steering. If the run has none for its present labels, one is fitted and saved now.

        `info["helps"]` says whether it beat 20 random directions on held-out questions, and `info["gate"]`
        behind which detector it did best: None, "pre" or "post".

        Parameters
        ----------
        run
            The run's folder.
        setting
            The setting whose mistakes it mends. By default, the one under which it gained most.
        model, judge
            For fitting: the run's model if you have loaded it, and its judge if that is a function.

        Returns
        -------
        Steering
            The steering, with the record of how it did.
        """
        use_judge(Path(run), judge)
        if not saved_steerings(Path(run), setting):
            _fit(Path(run), setting, model)
        return saved_steerings(Path(run), setting)[0]

    @property
    def interventions(self) -> list[Intervention]:
        """The same edit, as `generate` and `collect_cache` take it."""
        return as_interventions(self.directions, self.strength)

    def applied(
        self,
        model: Any,
        *,
        strength: float | None = None,
        gate: Any = None,
        answer: Any = None,
        force: bool = False,
    ) -> Block:
        """Steers `model` in a `with` block. Your own hooks stay, and ours go however the block ends.

        Parameters
        ----------
        model
            A Hugging Face or TransformerLens model. Batches for its `generate` must be padded on the left.
        strength
            Replaces the steering's own.
        gate
            The prompt that you will generate from, or the batch's prompts in order. Only those for which the
            run's detector expects HK+ are edited.
        answer
            What the unedited model said to each prompt. The detector then decides after that answer.
        force
            Edits every prompt, even if the edit did best behind a gate or was not shown to help. Without
            `gate` or `force`, such an edit is refused.

        Returns
        -------
        context manager
            The edit lasts until its `with` block ends.
        """
        interventions = as_interventions(self.directions, self.strength if strength is None else strength)
        return editing(model, interventions, self.info, gate, answer, force)


def saved_steerings(run: Path, setting: str | None = None) -> list[Steering]:
    """Returns the run's steerings that are whole and were fitted to its present labels, the best first."""
    found = []
    for path in sorted(run.glob(f"steering-{setting or '*'}.safetensors")):
        with suppress(DamagedFile):
            directions, info = load_current(run, path.stem, path, _KIND, "it is fitted again")
            found.append(Steering(directions, info["strength"], info=info))
    return sorted(found, key=lambda steering: (steering.info["helps"], steering.info["gain"]), reverse=True)


def _fit(run: Path, setting: str | None, model: Any) -> None:
    """Fits and saves the steering of one setting, or else of each that has a detector."""
    if not (run / LABELS).exists():
        raise WackError(f"{run} has no such steering, and no {LABELS} to fit one to.")
    file, stamps, inputs = read_detector(run), Stamps(run), stamp_inputs(run)
    if stamps["detector"].changed_inputs(inputs):
        remedy = f"`wack-lens probe-sweep --out {run}` fits it again"
        raise WackError(f"The detector in {run} was trained on the questions that test a steering; {remedy}.")
    if not (settings := [name for name in file.settings if setting in (None, name)]):
        raise WackError(
            f"{run} has no steering for {setting or 'any setting'}: there, its model misses too little of "
            f"what it knows. The settings that can have one are: {', '.join(file.settings) or 'none'}."
        )
    grader, workers = read_grader(run), hold(model, file.model, f"The run {run}")
    for name in settings:
        path = run / f"steering-{name}.safetensors"
        with locked(path):
            directions, info = choose_steering(run, Detector(workers, file, name), grader)
            with stamps.making(path.stem, [path.name], **inputs):
                save_tensors(path, _KIND, directions, info)
