"""`probe_sweep`: the main job, from questions to pictures."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Unpack

from experiments.guard.guard import update_guard
from experiments.report.page import write_report
from experiments.runs.compute import Compute
from experiments.runs.config import RunConfig
from experiments.runs.run import Run
from probes.plots.layers import plot_layers, plot_panel
from probes.plots.maps import plot_map
from probes.plots.summary import plot_added_value
from probes.sweeps.results import Results


def probe_sweep(
    out: str | os.PathLike[str], *, compute: Compute | None = None, **options: Unpack[RunConfig]
) -> Results:
    """Labels questions, collects states, probes them and draws the result, as `wack-lens probe-sweep` does.

    Parameters
    ----------
    out
        The run's folder. The same call again resumes, and a changed option grows the run.
    compute
        Where the model runs. By default that is this process, on a GPU if there is one.
    **options
        The command line's options, as `RunConfig` lists them.

    Returns
    -------
    Results
        The scores of every probe and every control.

    Examples
    --------
    >>> probe_sweep("runs/small", limit=500, settings=["suggestion"]).best()
    """
    with Run(out, compute=compute, **options) as run:
        run.wants_todays_judge = not run.is_read_only
        return finish(run)


def finish(run: Run, figure: str = "png", panels: bool = False, reprobe: bool = False) -> Results:
    """Takes a run through every stage, and writes its pictures and its report."""
    results = run.probe(reprobe)
    for setting in filter(run.probed_rows, run.label().settings):
        run.store(setting)
    if run.is_read_only:
        return results
    update_guard(run)
    pictures = _pictures(run, results, figure, panels) if len(results.table) else {}
    # Pictures of the same results stay, such as those in another file format. Any others are removed.
    inputs = {"results": run.stamps["results"].files}
    earlier = run.stamps["pictures"].files if run.stamps.is_current("pictures", **inputs) else {}
    with run.stamps.making("pictures", {**earlier, **pictures}, **inputs):
        for name, draw in pictures.items():
            draw(run.folder / name)
    write_report(run.folder / "report.html", run.title, [run], with_sweeps=True)
    return results


def _pictures(run: Run, results: Results, suffix: str, panels: bool) -> dict[str, Callable[[Path], object]]:
    """Returns the file name of each picture that these results have, and the function that draws it."""
    title, curves = f"{run.title}, {run.protocol.name} protocol", results.curves().dropna(subset="layer")
    pictures: dict[str, Callable[[Path], object]] = {"layers": partial(plot_layers, results, title=title)}
    if results.best()["added_value"].notna().any():
        pictures["added_value"] = partial(plot_added_value, results)
    if curves["head"].notna().any():
        pictures["heads"] = partial(plot_map, results, by="head", title=title)
    if run.options["positions"]:
        store = next(map(run.store, filter(run.probed_rows, run.label().settings)), None)
        pictures["positions"] = partial(plot_map, results, by="position", store=store, title=title)
    if panels:
        shown = curves.loc[curves["head"].isna(), ["task", "setting", "hook"]].drop_duplicates()
        for task, setting, hook in shown.values:
            draw = partial(plot_panel, results, task=task, setting=setting, hook=hook)
            pictures[f"panels/{task}-{setting}-{hook}"] = draw
    return {f"{name}.{suffix}": draw for name, draw in pictures.items()}
