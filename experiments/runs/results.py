"""The stage that probes. A setting whose rows and options are as they were keeps its scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from experiments.runs.labels import RunContext, fingerprint
from experiments.runs.manifest import Manifest
from experiments.runs.options import positions_of, protocol_of
from experiments.runs.stores import hook_names
from probes.fitting.files import load_probes, save_probes
from probes.fitting.linear import Fitter
from probes.sweeps.results import PREDICTION_COLUMNS, Results, read_csv, write_csv
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import Task, TooFewRows
from probes.sweeps.wack_labels import (
    FORMAT_1_TASKS,
    TASKS,
    label_tasks,
    of_kinds,
    task_rows,
    twin_rows,
    twin_tasks,
)
from wack_lens.errors import WackError
from wack_lens.files import drop_journal, journal, set_aside
from wack_lens.hashing import digest
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.table import Labels
from wack_lens.store.reader import Store

FILES = TABLE, PROBES, PREDICTIONS = "results.csv", "probes.safetensors", "predictions.csv"
_OPTIONS = ("hooks", "layers", "positions", "store_dtype", "classifier", "solver", "kinds", "reader", "draws")


@dataclass(frozen=True)
class Evidence:
    """What there is to probe. `collect` gives a store of the rows under a name."""

    labels: Labels
    draws: Labels | None
    collect: Callable[[str, Sequence[LabelRow]], Store]


def probed_rows(record: Manifest, labels: Labels, setting: str) -> list[LabelRow]:
    """The rows that a setting's store holds; none if no task has enough."""
    candidates = of_kinds(labels.under(setting).values(), record.options["kinds"])
    return task_rows(
        candidates, FORMAT_1_TASKS if record.began_in_format_1 else TASKS, record.protocol, record.seed
    )


def make_results(record: Manifest, evidence: Evidence, means: RunContext, again: bool = False) -> Results:
    labels, draws, table = evidence.labels, evidence.draws, record.folder / TABLE
    if not again and (old := _format_1_results(record, labels)):
        return old
    how = _how(record.options)
    inputs = {
        name: digest(how, *(fingerprint(rows.under(name).values()) for rows in (labels, draws) if rows))
        for name in labels.settings
    }
    stamp = record.stamp("results")
    usable = {} if again or record.changed_files("results") else stamp.get("inputs") or {}
    unchanged = [name for name in inputs if usable.get(name) == inputs[name]]
    old = (
        _read(record, [reason for name in unchanged for reason in stamp["skipped"][name]])
        if unchanged
        else None
    )
    if old and usable == inputs:
        drop_journal(table)
        return old

    tasks, skipped = [], {name: stamp["skipped"][name] for name in unchanged}
    for setting in (name for name in inputs if name not in unchanged):
        found, skipped[setting] = _tasks(record, evidence, setting)
        tasks += found
    fitter = Fitter(record.options["classifier"], record.options["solver"], record.protocol.C)
    names = hook_names(record, means, tasks[0].target.store) if tasks else []
    with journal(table) as parts:
        checkpoints = parts / digest(inputs, unchanged)
        new = run_tasks(
            tasks, names, fitter, record.protocol, means.probe_device, means.progress, checkpoints
        )
        results = Results.join(_under(old if old and name in unchanged else new, name) for name in inputs)
        results.skipped = [reason for name in inputs for reason in skipped[name]]
        if record.data.pop("swept", None) and table.exists():
            set_aside(table, "held the scores of format 1, and is made again")
        record.begin("results")
        save_probes(results.probes, record.folder / PROBES)
        write_csv(results.predictions, record.folder / PREDICTIONS)
        results.save(table)
        record.finish("results", inputs, FILES, skipped=skipped)
    return results


def _how(options: Mapping[str, Any]) -> str:
    return digest([options[name] for name in _OPTIONS], asdict(protocol_of(options)))


def _tasks(record: Manifest, evidence: Evidence, setting: str) -> tuple[list[Task], list[str]]:
    options, positions = record.options, positions_of(record.options)
    common = record.protocol, record.seed
    rows = probed_rows(record, evidence.labels, setting)
    stores = {setting: evidence.collect(setting, rows)} if rows else {}
    tasks, skipped = label_tasks(
        evidence.labels, stores, *common, options["reader"], options["kinds"], positions, [setting]
    )
    if evidence.draws:
        try:
            twins = twin_rows(evidence.draws, setting, *common, options["kinds"])
            tasks += twin_tasks(
                twins, evidence.collect(f"twins-{setting}", twins), *common, options["reader"], positions
            )
        except TooFewRows as reason:
            skipped.append(str(reason))
    return tasks, skipped


def _under(results: Results, setting: str) -> Results:
    table, predictions = (rows[rows["setting"] == setting] for rows in (results.table, results.predictions))
    probes = {key: probe for key, probe in results.probes.items() if key.split("/")[1] == setting}
    return Results(table, probes=probes, predictions=predictions)


def _read(record: Manifest, skipped: list[str]) -> Results:
    return Results(
        Results.load(record.folder / TABLE).table,
        probes=load_probes(record.folder / PROBES),
        predictions=read_csv(record.folder / PREDICTIONS, PREDICTION_COLUMNS),
        skipped=skipped,
    )


def format_1_is_intact(record: Manifest, labels: Labels) -> bool:
    """Whether a run of format 1 still has the labels that its stores were made from."""
    if any(row.format_version > 1 for row in labels):
        return False
    if "swept" not in record.data:
        return "results" not in record.data.get("stages", {})
    original = Manifest(
        record.folder, record.data | {"options": record.data["format_1_options"]}, record.before
    )
    contents = {}
    try:
        for setting in (name for name in labels.settings if probed_rows(original, labels, name)):
            with Store.open(record.folder / f"{setting}.h5") as store:
                contents[setting] = store.info["content"]
    except WackError:
        return False
    return record.data["swept"]["inputs"] == digest(fingerprint(labels), contents)


def _format_1_results(record: Manifest, labels: Labels) -> Results | None:
    """They stand as they were published until something that they rest on changes."""
    if "swept" not in record.data or not all((record.folder / name).exists() for name in FILES):
        return None
    if _how(record.options) != _how(record.data["format_1_options"]) or not format_1_is_intact(
        record, labels
    ):
        return None
    found = _read(record, record.data["swept"]["skipped"])
    # Each task's lines end with its size, so a table that was cut has fewer of those than it has probes.
    finished = (found.table["metric"] == "rows_per_class").sum()
    return found if finished >= len({key.rpartition("/")[0] for key in found.probes}) else None
