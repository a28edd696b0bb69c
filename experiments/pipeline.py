"""`probe_sweep`: the main job, from questions to pictures."""

import os
from typing import Any

from experiments.report.page import write_report
from experiments.runs.compute import Compute
from experiments.runs.run import Run
from probes.plots import plot_layers
from probes.sweeps.results import Results


def probe_sweep(out: str | os.PathLike[str], *, compute: Compute | None = None, **options: Any) -> Results:
    """What `wack-lens probe-sweep` does, with its options as keywords; see `Run`."""
    with Run(out, compute=compute, **options) as run:
        return finish(run)


def finish(run: Run, figure: str = "png") -> Results:
    results = run.results
    run.detectors  # noqa: B018 (made and saved here)
    if len(results.table):
        plot_layers(
            results, run.folder / f"layers.{figure}", title=f"{run.title}, {run.protocol.name} protocol"
        )
    write_report(run.folder / "report.html", run.title, [run], swept=True)
    return results
