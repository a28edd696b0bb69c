"""`probe_sweep`: the main job, from questions to pictures."""

import os
from typing import Any

from experiments.guard.detectors import make_detectors
from experiments.report.page import write_report
from experiments.runs.compute import Compute
from experiments.runs.run import Run
from probes.plots.layers import plot_layers, plot_panel
from probes.plots.maps import plot_map
from probes.plots.summary import plot_added_value
from probes.sweeps.results import Results


def probe_sweep(out: str | os.PathLike[str], *, compute: Compute | None = None, **options: Any) -> Results:
    """What `wack-lens probe-sweep` does, with its options as keywords; see `Run`."""
    with Run(out, compute=compute, **options) as run:
        return finish(run)


def finish(run: Run, figure: str = "png", panels: bool = False, reprobe: bool = False) -> Results:
    for setting in run.answered().settings:
        if run.probed_rows(setting):
            run.store(setting)
    results = run.probe(reprobe)
    make_detectors(run)
    if len(results.table):
        _draw(run, results, figure, panels)
    write_report(run.folder / "report.html", run.title, [run], with_sweeps=True)
    return results


def _draw(run: Run, results: Results, suffix: str, panels: bool) -> None:
    title, curves = f"{run.title}, {run.protocol.name} protocol", results.curves().dropna(subset="layer")
    plot_layers(results, run.folder / f"layers.{suffix}", title=title)
    if results.best()["added_value"].notna().any():
        plot_added_value(results, run.folder / f"added_value.{suffix}")
    if curves["head"].notna().any():
        plot_map(results, run.folder / f"heads.{suffix}", by="head", title=title)
    if run.options["positions"]:
        first = next(name for name in run.label().settings if run.probed_rows(name) or run.options["draws"])
        store = run.store(first) if run.probed_rows(first) else None
        plot_map(results, run.folder / f"positions.{suffix}", by="position", store=store, title=title)
    if panels:
        (run.folder / "panels").mkdir(exist_ok=True)
        for task, setting, hook in (
            curves.loc[curves["head"].isna(), ["task", "setting", "hook"]].drop_duplicates().values
        ):
            path = run.folder / "panels" / f"{task}-{setting}-{hook}.{suffix}"
            plot_panel(results, path, task=task, setting=setting, hook=hook)
