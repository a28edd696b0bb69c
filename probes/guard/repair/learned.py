"""`Repair`: a learned low-rank edit that keeps a user's mistakes from changing the model's answer."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from probes.fitting.files import load_tensors, save_tensors
from probes.guard.attempts import Change
from probes.guard.repair.distillation import edited
from probes.guard.repair.gate import editing
from wack_lens.engine.edits import Edit
from wack_lens.errors import DamagedFile, WackError

FILE = "repair.safetensors"
_KIND = "a repair"
_PARTS = ("down", "bias", "up")


class Repair:
    """Get one from `Repair.load`. Its public members are `load`, `applied` and `info`.

    `info["helps"]` says whether it gained on held-out questions, `info["gate"]` behind which detector it
    did best there (None, "pre" or "post"), and `info["results"]` what it did to the test questions.
    """

    def __init__(self, edits: Sequence[Edit], info: Mapping[str, Any]) -> None:
        self.change, self.info = Change(tuple(edits), everywhere=True), info

    @classmethod
    def load(cls, run: str | os.PathLike[str]) -> Repair:
        """What `wack-lens repair` trained in the folder `run`."""
        return read_repair(Path(run) / FILE, Path(run))

    @contextmanager
    def applied(self, model: Any, *, gate: Any = None, answer: Any = None) -> Iterator[None]:
        """Edits every token of every forward pass in the block, so it needs no pass of its own.

        `gate` and `answer` are as in `Steering.applied`.
        """
        editors = {edit.hook_name: partial(edited, edit) for edit in self.change.edits}
        with editing(model, editors, self.info, "This repair", gate, answer):
            yield


def save_repair(path: Path, repair: Repair) -> None:
    parts = {
        f"{edit.hook_name}/{part}": getattr(edit, part) for edit in repair.change.edits for part in _PARTS
    }
    info = {name: value for name, value in repair.info.items() if name != "run"}
    save_tensors(path, _KIND, parts, info)


def read_repair(path: Path, run: Path) -> Repair:
    remedy = f"`wack-lens repair --run {run}` trains one"
    if not path.exists():
        raise WackError(f"{run} has no repair; {remedy}.")
    try:
        tensors, info = load_tensors(path, _KIND)
    except DamagedFile as error:
        raise DamagedFile(f"{str(error).rstrip('.')}; {remedy} again.") from error
    names = sorted({key.rpartition("/")[0] for key in tensors})
    edits = [Edit(name, **{part: tensors[f"{name}/{part}"] for part in _PARTS}) for name in names]  # type: ignore[arg-type]
    return Repair(edits, {**info, "run": os.fspath(run)})
