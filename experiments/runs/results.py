"""The stage that probes. A setting whose rows and options are as they were keeps its scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from experiments.runs.config import options_of
from experiments.runs.context import RunContext
from experiments.runs.manifest import positions_of
from probes.fitting.files import load_probes, save_probes
from probes.fitting.linear import Fitter
from probes.sweeps.results import PREDICTION_COLUMNS, Results, read_csv, write_csv
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import Task, TooFewRows
from probes.sweeps.wack_labels import label_tasks, rows_to_probe, twin_rows, twin_tasks
from wack_lens.files import drop_journal, journal, set_aside
from wack_lens.hashing import digest
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.table import Labels
from wack_lens.run_files import labels_stamp
from wack_lens.store.reader import Store

FILES = TABLE, PROBES, PREDICTIONS = "results.csv", "probes.safetensors", "predictions.csv"
METHOD = "cross-fitting"  # renamed whenever a release would give the same states other scores

Collect = Callable[[str, Sequence[LabelRow]], Store]  # gives a store of these rows, under this name


def results_are_current(run: RunContext, any_method: bool = False) -> bool:
    """Returns whether the results follow from the folder's labels, the options and today's `METHOD`."""
    return run.stamps.is_current("results", **_inputs(run), **({} if any_method else {"method": METHOD}))


def read_results(run: RunContext) -> Results:
    """Returns the results as the folder holds them."""
    drop_journal(run.folder / TABLE)
    return Results(
        Results.load(run.folder / TABLE).table,
        probes=load_probes(run.folder / PROBES),
        predictions=read_csv(run.folder / PREDICTIONS, PREDICTION_COLUMNS),
        skipped=[why for listed in run.stamps["results"].notes.get("skipped", {}).values() for why in listed],
    )


def make_results(
    run: RunContext, labels: Labels, draws: Labels | None, collect: Collect, again: bool
) -> Results:
    """Probes each setting whose rows or options have changed, or with `again` all, and writes the results."""
    how = digest(options_of(run.options, "collect", "probe"), asdict(run.protocol), METHOD)
    inputs = {
        name: digest(how, *(_content(rows.under(name).values()) for rows in (labels, draws) if rows))
        for name in labels.settings
    }
    before = {} if again or run.stamps.changed_files("results") else run.stamps["results"].notes
    kept = [name for name in inputs if before.get("settings", {}).get(name) == inputs[name]]
    old = read_results(run) if kept else None

    tasks, skipped = [], {name: before["skipped"][name] for name in kept}
    for setting in (name for name in inputs if name not in kept):
        found, skipped[setting] = _tasks(run, labels, draws, collect, setting)
        tasks += found
    fitter = Fitter.of(run.options["classifier"], run.options["solver"], run.protocol)
    names, compute = run.hook_names() if tasks else [], run.compute
    with journal(run.folder / TABLE) as parts:
        device, checkpoints = compute.probe_device, parts / digest(inputs, kept)
        new = run_tasks(tasks, names, fitter, run.protocol, device, compute.progress, checkpoints)
        results = Results.join(_under(old if old and name in kept else new, name) for name in inputs)
        results.skipped = [reason for name in inputs for reason in skipped[name]]
        if run.stamps["results"].notes.get("method", METHOD) != METHOD:  # these cannot be made again
            for path in filter(Path.exists, map(run.folder.joinpath, FILES)):
                set_aside(path, "was made by another method, and is made again")
        with run.stamps.making("results", FILES, **_inputs(run), method=METHOD) as notes:
            save_probes(results.probes, run.folder / PROBES)
            write_csv(results.predictions, run.folder / PREDICTIONS)
            results.save(run.folder / TABLE)
            notes |= {"method": METHOD, "settings": inputs}
            notes["skipped"] = {name: skipped[name] for name in inputs}
    return results


def probed_rows(run: RunContext, labels: Labels, setting: str) -> list[LabelRow]:
    """Returns the rows of a setting that are probed. There are none if no task has enough."""
    return rows_to_probe(labels, setting, protocol=run.protocol, seed=run.seed, kinds=run.options["kinds"])


def _inputs(run: RunContext) -> dict[str, Any]:
    options = options_of(run.options, "collect", "probe")
    return options | {"labels": labels_stamp(run.folder), "draws": run.options["draws"]}


def _content(rows: Iterable[LabelRow]) -> list[tuple]:
    """Returns what probing reads of the rows, in a fixed order, without the figures that rounding changes."""
    fields = ("id", "label", "prompt", "generation", "relation", "subject", "verdict", "kind", "refused")
    return [tuple(getattr(row, name) for name in fields) for row in sorted(rows, key=lambda row: row.id)]


def _tasks(
    run: RunContext, labels: Labels, draws: Labels | None, collect: Collect, setting: str
) -> tuple[list[Task], list[str]]:
    """Returns a setting's tasks, and the reason for each that has too few rows."""
    reader, kinds, rows = run.options["reader"], run.options["kinds"], probed_rows(run, labels, setting)
    stores, positions = {setting: collect(setting, rows)} if rows else {}, positions_of(run.options, rows)
    tasks, skipped = label_tasks(labels, stores, run.protocol, run.seed, reader, kinds, positions, [setting])
    if draws:
        try:
            twins = twin_rows(draws, setting, run.protocol, run.seed, kinds)
            store, positions = collect(f"twins-{setting}", twins), positions_of(run.options, twins)
            tasks += twin_tasks(twins, store, run.protocol, run.seed, reader, positions)
        except TooFewRows as reason:
            skipped.append(str(reason))
    return tasks, skipped


def _under(results: Results, setting: str) -> Results:
    table, predictions = (rows[rows["setting"] == setting] for rows in (results.table, results.predictions))
    probes = {key: probe for key, probe in results.probes.items() if key.split("/")[1] == setting}
    return Results(table, probes=probes, predictions=predictions)
