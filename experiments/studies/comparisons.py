"""What the probing experiments share: a run's rows, tasks across them, and paired comparisons."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd

from experiments.finding import Finding
from experiments.runs.cache import cached
from experiments.runs.run import Run
from experiments.runs.stores import hook_names
from experiments.studies.study import Study, names_of
from probes.fitting.linear import Fitter
from probes.plots.layers import plot_layers
from probes.stats import interval, points, resample_weights, resampled_mean
from probes.sweeps.results import COLUMNS, PREDICTION_COLUMNS, Results
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import Rows, Task, TooFewRows, make_task
from probes.sweeps.wack_labels import BINARY, enough, of_kinds, stored_rows
from wack_lens.labels.rows import LabelRow
from wack_lens.store.reader import Store


def probed(run: Run, setting: str, classes: Sequence[str] = BINARY) -> list[LabelRow]:
    rows = of_kinds(run.answered().under(setting).values(), run.options["kinds"])
    return enough(rows, classes, run.protocol, run.seed, setting)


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


def rows_in(
    run: Run,
    rows: Sequence[LabelRow],
    store: Store,
    position: str,
    classes: Sequence[str] = BINARY,
    controls_at: str | None = None,
) -> Rows:
    return stored_rows(rows, store, position, classes, run.protocol, run.options["reader"], controls_at)


def states(run: Run, setting: str, position: str, controls_at: str | None = None) -> Rows:
    """A setting's correct and HK+ rows, the same that the run's own sweep uses."""
    return rows_in(run, probed(run, setting), run.store(setting), position, BINARY, controls_at)


def transfer_task(run: Run, name: str, setting: str, source: Rows | None, target: Rows) -> Callable[[], Task]:
    """HK+ against correct, trained on `source` without any question that `target` holds out."""
    return partial(make_task, name, setting, BINARY, target, run.protocol, run.seed, source)


def stored_sweep(
    run: Run, task: str, position: str, setting: str | None = None, name: str | None = None
) -> Results:
    """Part of the sweep that the run already has, under another task name."""

    def part(table: pd.DataFrame) -> pd.DataFrame:
        chosen = (table["task"] == task) & (table["position"] == position)
        return table[chosen & (table["setting"] == (setting or table["setting"]))].assign(task=name or task)

    return Results(part(run.probe().table), predictions=part(run.probe().predictions))


def sweep_tasks(run: Run, makers: Iterable[Callable[[], Task]], only: Sequence[str] | None = None) -> Results:
    """Runs each task once, ever: at the run's hook points, or `only` at those."""
    chosen, parts = [run.options[name] for name in ("classifier", "solver", "reader")], []
    fitter = Fitter(chosen[0], chosen[1], run.protocol.C)

    def compute(task: Task, names: Sequence[str]) -> list[list]:
        found = run_tasks([task], names, fitter, run.protocol, run.means.probe_device, run.means.progress)
        return [
            t.astype(object).where(t.notna(), None).to_numpy().tolist()
            for t in (found.table, found.predictions)
        ]

    for make in makers:
        try:
            task = make()
        except TooFewRows as reason:
            parts.append(Results.join([]))
            parts[-1].skipped.append(str(reason))
            continue
        names = [
            n for n in only or hook_names(run.record, run.means, task.target.store) if n in task.source.store
        ]
        sides = [
            (r.store.info["content"], r.position, r.index.tolist(), r.y.tolist())
            for r in (task.source, task.target)
        ]
        inputs = [task.name, task.setting, sides, names, chosen, asdict(run.protocol)]
        table, predictions = cached(run, "probes", inputs, partial(compute, task, names))
        predicted = pd.DataFrame(predictions, columns=PREDICTION_COLUMNS)
        parts.append(Results(pd.DataFrame(table, columns=COLUMNS), predictions=predicted))
    return Results.join(parts)


def gap(results: Results, setting: str, first: str, second: str) -> tuple[float, float, float]:
    """How much more accurate one task's chosen probes are than another's, on the same test rows."""
    said = results.predictions[results.predictions["setting"] == setting]
    right = said.assign(right=(said["label"] == said["predicted"]).astype(float))
    table = right.pivot(index=["seed", "id"], columns="task", values="right")
    difference = (table[first] - table[second]).reset_index(name="gap")
    ids, difference["row"] = np.unique(difference["id"], return_inverse=True)
    seeds = [rows for _, rows in difference.groupby("seed")]
    gaps, rows = ([seed[column].to_numpy() for seed in seeds] for column in ("gap", "row"))
    low, high = interval(resampled_mean(gaps, rows, resample_weights(ids.tolist(), 0)))
    return float(np.mean([values.mean() for values in gaps])), low, high


def compare(finding: Finding, run: Run, results: Results, setting: str, first: str, second: str) -> None:
    with suppress(KeyError):  # one of the two had too few rows, which `add_sweep` reports
        found = gap(results, setting, first, second)
        verb = "beats" if found[1] > 0 else "loses to" if found[2] < 0 else "cannot be told from"
        finding.sentences.append(f'{run.title}, {setting}: "{first}" {verb} "{second}" ({points(*found)}).')


def add_sweep(finding: Finding, study: Study, run: Run, results: Results, lines: str = "task") -> None:
    """Adds a run's sweep to the finding's table, report and figures."""
    finding.sentences += [f"{run.title}: too few rows to tell; {reason}" for reason in results.skipped]
    if results.table.empty:
        return
    names = names_of(run)
    table = results.table.assign(**names)[[*names, *COLUMNS]]
    finding.table = pd.concat([finding.table, table], ignore_index=True) if len(finding.table) else table
    finding.sweeps.append((run.title, results, lines))
    path = study.folder / f"{finding.name}-{names['model']}-{names['dataset']}-layers.png"
    plot_layers(results, path, lines=lines, title=f"{finding.name}: {run.title}")
    finding.figures.append(path)
