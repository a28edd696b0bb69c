"""The WACK tasks: labelled rows joined to their states by question id."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Int

from probes.fitting.linear import Fitter
from probes.sweeps.controls import row_controls
from probes.sweeps.reader import DEFAULT_READER, load_reader
from probes.sweeps.results import Results
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import Rows, Task, TooFewRows, make_task
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.judge.kinds import KINDS
from wack_lens.labels.grader import with_kinds
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.selection import CLASSES, across_relations, balanced, relation, shot_set, usable
from wack_lens.labels.table import Labels
from wack_lens.labels.twins import twins_of
from wack_lens.protocol import Protocol, as_protocol
from wack_lens.store.reader import Store

BINARY = CLASSES[:2]
TASKS = {"three_way": CLASSES, "hk_plus_vs_correct": BINARY, "hk_plus_vs_hk_minus": CLASSES[1:]}
FORMAT_1_TASKS = ("three_way", "hk_plus_vs_correct")
TWINS = "twins"

Reader = str | os.PathLike[str] | None


def enough(
    rows: Iterable[LabelRow], classes: Sequence[str], protocol: Protocol, seed: int, what: str
) -> list[LabelRow]:
    """The balanced rows for `classes`, or TooFewRows with the counts.

    Where balancing within relations leaves too few, the relations are left to their control.
    """
    rows = list(rows)
    for tried in dict.fromkeys((protocol, across_relations(protocol))):
        chosen = balanced(rows, classes, tried, seed)
        if len(chosen) >= protocol.min_rows_per_class * len(classes):
            return chosen
    counts: Counter[str] = Counter(
        row.label for row in rows if row.generation is None or usable(row, protocol)
    )
    held = ", ".join(f"{counts[label]:,} {label}" for label in classes)
    raise TooFewRows(
        f"{what} has {held}: {len(chosen) // len(classes)} a class once balanced, and "
        f"{protocol.min_rows_per_class} are needed."
    )


def of_kinds(rows: Iterable[LabelRow], kinds: str | Iterable[str] | None) -> list[LabelRow]:
    """Without the wrong answers of other kinds."""
    rows = list(rows)
    if kinds is None:
        return rows
    wanted = {kinds} if isinstance(kinds, str) else set(kinds)
    if unknown := wanted - set(KINDS):
        raise WackError(f"The kinds of error are {', '.join(KINDS)}, not {min(unknown)!r}.")
    rows = rows if any(row.kind for row in rows) else with_kinds(rows)  # format 1 has none
    return [row for row in rows if row.kind is None or row.kind in wanted]


def rows_to_probe(
    labels: Labels,
    setting: str,
    *,
    protocol: Protocol | str = "default",
    seed: int = 0,
    kinds: str | Iterable[str] | None = None,
) -> list[LabelRow]:
    """The rows of one setting that `sweep_labels` will use; none if no task has enough."""
    return task_rows(of_kinds(labels.under(setting).values(), kinds), TASKS, as_protocol(protocol), seed)


def task_rows(
    candidates: Sequence[LabelRow], tasks: Iterable[str], protocol: Protocol, seed: int
) -> list[LabelRow]:
    rows: dict[str, LabelRow] = {}
    for name in tasks:
        with suppress(TooFewRows):
            rows |= {row.id: row for row in enough(candidates, TASKS[name], protocol, seed, name)}
    return list(rows.values())


def twin_rows(
    draws: Labels, setting: str, protocol: Protocol, seed: int, kinds: Any = None
) -> list[LabelRow]:
    """Each twin's right answer and then its wrong one, or TooFewRows."""
    twins = twins_of(of_kinds(draws.under(setting).values(), kinds), seed)
    if len(twins) < protocol.min_rows_per_class:
        raise TooFewRows(
            f"{TWINS} under {setting} has {len(twins)} twins, and {protocol.min_rows_per_class} are needed."
        )
    twins = shuffled(twins, seed, "twins", name=lambda twin: twin[0].id)[: protocol.rows_per_class]
    return [row for twin in twins for row in twin]


def store_index(store: Store, rows: Sequence[LabelRow], position: str) -> Int[np.ndarray, " row"]:
    held = store.rows[store.rows["position"] == position]
    where = dict(zip(held["id"], held.index, strict=True))
    if absent := [row for row in rows if row.id not in where]:
        raise WackError(
            f"{store.path} has no {position} state for {len(absent):,} of the rows to probe, such as "
            f"{absent[0].question!r}; collect the rows that `rows_to_probe` gives."
        )
    return np.array([where[row.id] for row in rows], dtype=np.int64)


def stored_rows(
    rows: Sequence[LabelRow],
    store: Store,
    position: str,
    classes: Sequence[str],
    protocol: Protocol,
    reader: Reader = None,
    controls_at: str | None = None,
) -> Rows:
    return Rows(
        store,
        position,
        store_index(store, rows, position),
        np.array([classes.index(row.label) for row in rows], dtype=int),
        [question_id(row.id) for row in rows],
        [f"{relation(row, protocol)}|{shot_set(row, protocol)}" for row in rows],
        lambda: row_controls(rows, controls_at or position, load_reader(reader)),
    )


def sweep_labels(
    labels: Labels,
    stores: Mapping[str, Store],
    *,
    hooks: str | Iterable[str] | None = None,
    layers: int | Iterable[int] | None = None,
    classifier: Any = "svm",
    solver: str = "torch",
    protocol: Protocol | str = "default",
    seed: int = 0,
    device: str | torch.device | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: bool = False,
    kinds: str | Iterable[str] | None = None,
    reader: Reader = DEFAULT_READER,
) -> Results:
    """The three-way task, HK+ against correct and HK+ against HK-, at each stored position.

    `stores` maps a setting to `collect_answers` of its `rows_to_probe`. Tasks with too few rows are
    listed in `Results.skipped`. Give the protocol and seed that made the labels. `kinds` keeps only those
    kinds of wrong answer. `checkpoints` is a folder, for this one sweep, in which finished hook points
    survive a crash.
    """
    protocol = as_protocol(protocol)
    fitter = Fitter(classifier, solver, protocol.C)
    tasks, skipped = label_tasks(labels, stores, protocol, seed, reader, kinds)
    names = tasks[0].target.store.chosen_hooks(hooks, layers) if tasks else []
    results = run_tasks(tasks, names, fitter, protocol, device, progress, checkpoints)
    results.skipped += skipped
    return results


def label_tasks(
    labels: Labels,
    stores: Mapping[str, Store],
    protocol: Protocol,
    seed: int,
    reader: Reader,
    kinds: Any = None,
    positions: Sequence[str] | None = None,
    settings: Sequence[str] | None = None,
) -> tuple[list[Task], list[str]]:
    """The tasks, and why the others have too few rows."""
    tasks, skipped = [], []
    for setting in settings or dict.fromkeys([*labels.settings, *stores]):
        candidates = of_kinds(labels.under(setting).values(), kinds)
        for name, classes in TASKS.items():
            select = partial(
                enough, classes=classes, protocol=protocol, seed=seed, what=f"{name} under {setting}"
            )
            try:
                rows = select(candidates)
                # Format 1 had no task of HK+ against HK-, and balanced no relations, so it stored other rows.
                if setting in stores and (name not in FORMAT_1_TASKS or stores[setting].format_version == 1):
                    stored = set(stores[setting].ids)
                    if not stored.issuperset(row.id for row in rows):
                        rows = select([row for row in candidates if row.id in stored])
                if setting in stores and len(balanced(rows, classes, protocol, seed)) < len(rows):
                    warnings.warn(
                        f"{name} under {setting} has too few rows to balance within each relation, so its "
                        "accuracy partly reflects the relation. The verdict allows for that.",
                        stacklevel=2,
                    )
                for position in (positions or stores[setting].positions) if setting in stores else ():
                    named = [row for row in rows if row.subject] if position == "subject" else rows
                    here = rows if len(named) == len(rows) else select(named)
                    target = stored_rows(here, stores[setting], position, classes, protocol, reader)
                    tasks.append(make_task(name, setting, classes, target, protocol, seed))
            except TooFewRows as reason:
                skipped.append(str(reason))
    return tasks, skipped


def twin_tasks(
    rows: Sequence[LabelRow],
    store: Store,
    protocol: Protocol,
    seed: int,
    reader: Reader,
    positions: Sequence[str],
) -> list[Task]:
    """`rows` are `twin_rows`."""
    tasks = []
    for position in positions:
        here = [row for row in rows if row.subject or position != "subject"]
        target = replace(stored_rows(here, store, position, BINARY, protocol, reader), paired=True)
        with suppress(TooFewRows):
            tasks.append(make_task(TWINS, rows[0].setting, BINARY, target, protocol, seed))
    return tasks
