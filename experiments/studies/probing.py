"""What the probing experiments share: a run's rows, tasks across them, and paired comparisons."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.study import Study, kept, named
from probes.fitting.linear import Fitter
from probes.plots import plot_layers
from probes.stats import interval, resample_weights, resampled_mean
from probes.sweeps.results import COLUMNS, PREDICTION_COLUMNS, Results, points
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import Rows, Task, TooFewRows, make_task
from probes.sweeps.wack_labels import TASKS, enough, stored_rows
from wack_lens.labels.rows import LabelRow

BINARY = TASKS["hk_plus_vs_correct"]


def probed(run: Run, setting: str, classes: Sequence[str] = BINARY) -> list[LabelRow]:
    return enough(run.answered().under(setting).values(), classes, run.protocol, run.seed, setting)


def probed_settings(run: Run, finding: Finding | None = None, classes: Sequence[str] = BINARY) -> list[str]:
    """The settings with enough rows. `finding` is told about the others."""
    settings, lacking = [], []
    for setting in run.labels.settings:
        try:
            probed(run, setting, classes)
            settings.append(setting)
        except TooFewRows:
            lacking.append(setting)
    if finding and lacking:
        finding.sentences.append(f"{run.title}: too few rows to tell under {', '.join(lacking)}.")
    return settings


def states(run: Run, setting: str, position: str, controls_at: str | None = None) -> Rows:
    """A setting's correct and HK+ rows, the same that the run's own sweep uses."""
    return stored_rows(probed(run, setting), run.store(setting), position, BINARY, run.protocol, controls_at)


def across(run: Run, name: str, setting: str, source: Rows | None, target: Rows) -> Callable[[], Task]:
    """HK+ against correct, trained on `source` without any question that `target` holds out."""
    return partial(make_task, name, setting, BINARY, target, run.protocol, run.seed, source)


def own_sweep(
    run: Run, task: str, position: str, setting: str | None = None, name: str | None = None
) -> Results:
    """Part of the sweep that the run already has, under another task name."""

    def part(table: pd.DataFrame) -> pd.DataFrame:
        chosen = (table["task"] == task) & (table["position"] == position)
        return table[chosen & (table["setting"] == (setting or table["setting"]))].assign(task=name or task)

    return Results(part(run.results.table), predictions=part(run.results.predictions))


def swept(run: Run, makers: Iterable[Callable[[], Task]], hook_names: Sequence[str] | None = None) -> Results:
    """Runs each task once, ever."""
    options, parts = run.sweep_options, []
    fitter = Fitter(options["classifier"], options["solver"], run.protocol.C)

    def compute(task: Task, names: Sequence[str]) -> list[list]:
        found = run_tasks([task], names, fitter, run.protocol, options["device"], options["progress"])
        return [
            own.astype(object).where(own.notna(), None).to_numpy().tolist()
            for own in (found.table, found.predictions)
        ]

    for make in makers:
        try:
            task = make()
        except TooFewRows as reason:
            parts.append(Results.join([]))
            parts[-1].skipped.append(str(reason))
            continue
        names = [name for name in hook_names or task.target.store.hook_names if name in task.source.store]
        sides = [
            (r.store.info["content"], r.position, r.index.tolist(), r.y.tolist())
            for r in (task.source, task.target)
        ]
        inputs = [task.name, task.setting, sides, names, options["classifier"], options["solver"]]
        table, predictions = kept(run, "probes", inputs, partial(compute, task, names))
        predicted = pd.DataFrame(predictions, columns=PREDICTION_COLUMNS)
        parts.append(Results(pd.DataFrame(table, columns=COLUMNS), predictions=predicted))
    return Results.join(parts)


def gap(results: Results, setting: str, first: str, second: str) -> tuple[float, float, float]:
    """How much more accurate one task's chosen probes are than another's, on the same test rows."""
    own = results.predictions[results.predictions["setting"] == setting]
    right = own.assign(right=(own["label"] == own["predicted"]).astype(float))
    table = right.pivot(index=["seed", "id"], columns="task", values="right")
    difference = (table[first] - table[second]).reset_index(name="gap")
    ids, difference["row"] = np.unique(difference["id"], return_inverse=True)
    seeds = [rows for _, rows in difference.groupby("seed")]
    gaps, rows = ([own[column].to_numpy() for own in seeds] for column in ("gap", "row"))
    low, high = interval(resampled_mean(gaps, rows, resample_weights(ids.tolist(), 0)))
    return float(np.mean([own.mean() for own in gaps])), low, high


def compare(finding: Finding, run: Run, results: Results, setting: str, first: str, second: str) -> None:
    with suppress(KeyError):  # one of the two had too few rows, which `record` reports
        found = gap(results, setting, first, second)
        verb = "beats" if found[1] > 0 else "loses to" if found[2] < 0 else "cannot be told from"
        finding.sentences.append(f'{run.title}, {setting}: "{first}" {verb} "{second}" ({points(*found)}).')


def record(finding: Finding, study: Study, run: Run, results: Results, lines: str = "task") -> None:
    """Adds a run's sweep to the finding's table, report and figures."""
    finding.sentences += [f"{run.title}: too few rows to tell; {reason}" for reason in results.skipped]
    if results.table.empty:
        return
    names = named(run)
    table = results.table.assign(**names)[[*names, *COLUMNS]]
    finding.table = pd.concat([finding.table, table], ignore_index=True) if len(finding.table) else table
    finding.sweeps.append((run.title, results, lines))
    path = study.folder / f"{finding.name}-{names['model']}-{names['dataset']}-layers.png"
    plot_layers(results, path, lines=lines, title=f"{finding.name}: {run.title}")
    finding.figures.append(path)
