"""Opens the run that `ask`, `calibrate` or `train_repair` was pointed at."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from experiments.runs.compute import Compute
from experiments.runs.run import Run
from probes.guard.held_model import hold
from wack_lens.errors import WackError
from wack_lens.run_files import MANIFEST


@contextmanager
def opened_run(folder: Path, model: Any, compute: Compute | None) -> Iterator[Run]:
    """Yields the run. `model` is None, the run's own model if it is loaded already, or where that has moved to."""
    if not (folder / MANIFEST).exists():
        raise WackError(f"{folder} is not a run; `wack-lens probe-sweep --out {folder}` makes one.")
    has_moved = isinstance(model, str | os.PathLike)
    with Run(folder, compute=compute, model=model if has_moved else None) as run:
        if model is not None and not has_moved:
            run.use_model(hold(model, run.manifest.data["model"], f"The run {folder}"))
        yield run
