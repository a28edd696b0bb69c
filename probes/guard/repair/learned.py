"""`Repair`: a learned low-rank edit that keeps a user's mistakes from changing the model's answer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from probes.fitting.files import save_tensors
from probes.guard.provenance import load_current
from probes.guard.repair.gate import Block, editing
from wack_lens.engine.edits import Intervention

FILE = "repair.safetensors"
_KIND = "a repair"
_PARTS = ("down", "bias", "up")


@dataclass(frozen=True)
class Repair:
    """A low-rank edit of the residual stream, which `wack-lens repair` trains.

    Attributes
    ----------
    interventions
        The edit at each of its layers.
    info
        `info["helps"]` says whether it gained on held-out questions, `info["gate"]` behind which detector it
        did best there (None, "pre" or "post"), and `info["results"]` what it did to the test questions.

    Examples
    --------
    >>> with Repair.load("runs/small").applied(model, gate=prompt):
    ...     model.generate(**inputs)
    """

    interventions: Sequence[Intervention]
    info: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"<Repair at {len(self.interventions)} layers, helps={self.info.get('helps')}>"

    @classmethod
    def load(cls, run: str | os.PathLike[str]) -> Self:
        """Reads a run's repair. It is refused if the run's labels have changed since it was trained.

        Parameters
        ----------
        run
            The run's folder.

        Returns
        -------
        Repair
            The repair, with the record of how it did.
        """
        remedy = f"`wack-lens repair --run {run}` trains one"
        tensors, info = load_current(Path(run), "repair", Path(run) / FILE, _KIND, remedy)
        names = sorted({key.rpartition("/")[0] for key in tensors})
        values = {name: tuple(tensors[f"{name}/{part}"] for part in _PARTS) for name in names}
        return cls([Intervention("low_rank", name, value=value) for name, value in values.items()], info)

    def applied(self, model: Any, *, gate: Any = None, answer: Any = None, force: bool = False) -> Block:
        """Edits every token of each pass in a `with` block.

        Parameters
        ----------
        model
            A Hugging Face or TransformerLens model.
        gate
            The prompt that you will generate from, or the batch's prompts in order. Only those for which the
            run's detector expects HK+ are edited.
        answer
            What the unedited model said to each prompt. The detector then decides after that answer.
        force
            Edits every prompt, even if the repair did best behind a gate or was not shown to help.

        Returns
        -------
        context manager
            The edit lasts until its `with` block ends.
        """
        return editing(model, self.interventions, self.info, gate, answer, force)

    def save(self, path: Path) -> None:
        """Writes the repair as a safetensors file.

        Parameters
        ----------
        path
            The file.
        """
        values = {edit.hook: edit.value for edit in self.interventions}
        tensors = {f"{name}/{part}": values[name][n] for name in values for n, part in enumerate(_PARTS)}
        save_tensors(path, _KIND, tensors, self.info)
