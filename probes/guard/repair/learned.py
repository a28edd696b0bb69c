"""`Repair`: a learned low-rank edit that keeps a user's mistakes from changing the model's answer."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probes.fitting.files import load_tensors, save_tensors
from probes.guard.provenance import check_current
from probes.guard.repair.gate import editing
from wack_lens.engine.edits import Intervention
from wack_lens.errors import DamagedFile, WackError

FILE = "repair.safetensors"
_KIND = "a repair"
_PARTS = ("down", "bias", "up")


@dataclass(frozen=True)
class Repair:
    """A low-rank edit of the residual stream, which `wack-lens repair` trains.

    Its public members are `load`, `applied` and `info`. `info["helps"]` says whether it gained on held-out
    questions, `info["gate"]` behind which detector it did best there (None, "pre" or "post"), and
    `info["results"]` what it did to the test questions.

    Examples
    --------
    >>> with Repair.load("runs/small").applied(model, gate=prompt):
    ...     model.generate(**inputs)
    """

    interventions: Sequence[Intervention] = field(repr=False)
    info: Mapping[str, Any] = field(repr=False)

    @classmethod
    def load(cls, run: str | os.PathLike[str]) -> Repair:
        """Returns the repair in the folder `run`. It is refused if the run's labels have changed since."""
        path, remedy = Path(run) / FILE, f"`wack-lens repair --run {run}` trains one"
        if not path.exists():
            raise WackError(f"{run} has no repair; {remedy}.")
        check_current(Path(run), "repair", remedy)
        try:
            tensors, info = load_tensors(path, _KIND)
        except DamagedFile as error:
            raise DamagedFile(f"{str(error).rstrip('.')}; {remedy} again.") from error
        interventions = [
            Intervention("low_rank", name, value=tuple(tensors[f"{name}/{part}"] for part in _PARTS))
            for name in sorted({key.rpartition("/")[0] for key in tensors})
        ]
        return cls(interventions, {**info, "run": os.fspath(run)})

    def applied(
        self, model: Any, *, gate: Any = None, answer: Any = None, force: bool = False
    ) -> AbstractContextManager[None]:
        """Edits every token of each forward pass in a `with` block. The arguments are `Steering.applied`'s."""
        return editing(model, self.interventions, self.info, "This repair", gate, answer, force)


def save_repair(path: Path, repair: Repair) -> None:
    tensors = {
        f"{edit.hook}/{part}": tensor
        for edit in repair.interventions
        for part, tensor in zip(_PARTS, edit.value, strict=True)
    }
    save_tensors(path, _KIND, tensors, repair.info)
