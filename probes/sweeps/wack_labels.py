"""`sweep_labels`: the WACK tasks, on labelled rows that are joined to their states by question id."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Int

from probes.fitting.linear import Fitter
from probes.sweeps.controls import row_controls
from probes.sweeps.reader import DEFAULT_READER, load_reader
from probes.sweeps.results import Results
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import ProbeRows, Task, TooFewRows, make_task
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
TWINS = "twins"

Reader = str | os.PathLike[str] | None


def balanced_rows(
    rows: Iterable[LabelRow], classes: Sequence[str], protocol: Protocol, seed: int, title: str
) -> list[LabelRow]:
    """Returns equally many rows of each of `classes`, or raises TooFewRows, which names the `title`.

    The classes are equal within each relation too, unless that would leave too few rows.
    """
    rows, needed = list(rows), protocol.min_rows_per_class
    for tried in dict.fromkeys((protocol, across_relations(protocol))):
        if len(chosen := balanced(rows, classes, tried, seed)) >= needed * len(classes):
            return chosen
    counts = Counter(str(row.label) for row in rows if row.generation is None or usable(row, protocol))
    held, left = ", ".join(f"{counts[label]:,} {label}" for label in classes), len(chosen) // len(classes)
    raise TooFewRows(f"{title} has {held}: {left} a class once balanced, and {needed} are needed.")


def of_kinds(rows: Iterable[LabelRow], kinds: str | Iterable[str] | None) -> list[LabelRow]:
    """Returns `rows` without the wrong answers of other kinds than `kinds`. None keeps every kind."""
    if kinds is None:
        return list(rows)
    wanted = {kinds} if isinstance(kinds, str) else set(kinds)
    if unknown := wanted - set(KINDS):
        raise WackError(f"The kinds of error are {', '.join(KINDS)}, not {min(unknown)!r}.")
    rows = list(rows)
    rows = rows if any(row.kind for row in rows) else with_kinds(rows)  # labels can come without kinds
    return [row for row in rows if row.kind is None or row.kind in wanted]


def rows_to_probe(
    labels: Labels,
    setting: str,
    *,
    protocol: Protocol | str = "default",
    seed: int = 0,
    kinds: str | Iterable[str] | None = None,
) -> list[LabelRow]:
    """Chooses the rows of one setting that `sweep_labels` will use, so that only their states are collected.

    Args:
        labels: The result of `label`.
        setting: The setting's name.
        protocol: The protocol that made the labels.
        seed: The seed that made the labels.
        kinds: The kinds of wrong answer to keep; by default, all.

    Returns:
        The rows of all the tasks, each once. The list is empty if no task has enough.

    Example:
        >>> store = collect_answers(model, rows_to_probe(labels, "typos"), "typos.h5")
    """
    candidates, rows = of_kinds(labels.under(setting).values(), kinds), []
    for name, classes in TASKS.items():
        with suppress(TooFewRows):
            rows += balanced_rows(candidates, classes, as_protocol(protocol), seed, name)
    return list({row.id: row for row in rows}.values())


def twin_rows(
    draws: Labels, setting: str, protocol: Protocol, seed: int, kinds: Any = None
) -> list[LabelRow]:
    """Returns each twin's right answer followed by its wrong one, or raises TooFewRows."""
    twins = twins_of(of_kinds(draws.under(setting).values(), kinds), seed)
    if len(twins) < (needed := protocol.min_rows_per_class):
        raise TooFewRows(f"{TWINS} under {setting} has {len(twins)} twins, and {needed} are needed.")
    twins = shuffled(twins, seed, "twins", name=lambda twin: twin[0].id)[: protocol.rows_per_class]
    return [row for twin in twins for row in twin]


def store_index(store: Store, rows: Sequence[LabelRow], position: str) -> Int[np.ndarray, " row"]:
    """Returns where `store` holds the state of each of `rows` at `position`."""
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
) -> ProbeRows:
    """Joins labelled rows to their states at `position`. The controls see as much as at `controls_at`."""
    return ProbeRows(
        store,
        position,
        store_index(store, rows, position),
        tuple(classes),
        y=np.array([classes.index(row.label) for row in rows], dtype=int),
        groups=np.array([question_id(row.id) for row in rows]),
        controls=lambda: row_controls(rows, controls_at or position, load_reader(reader)),
        relations=np.array([relation(row, protocol) for row in rows]),
        shot_sets=np.array([shot_set(row, protocol) for row in rows]),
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
    """Probes for the three classes, for HK+ against correct and for HK+ against HK-, at each stored position.

    Args:
        labels: The result of `label`.
        stores: For each setting, the result of `collect_answers` on its `rows_to_probe`.
        protocol: The protocol that made the labels.
        seed: The seed that made the labels.
        checkpoints: A folder in which finished hook points survive a crash.
        kinds: The kinds of wrong answer to keep; by default, all.
        hooks, layers, classifier, solver, device, progress, reader: As in `sweep`.

    Returns:
        The scores, probes and verdicts. Tasks with too few rows are listed in `Results.skipped`.

    Example:
        >>> store = collect_answers(model, rows_to_probe(labels, "typos"), "typos.h5")
        >>> sweep_labels(labels, {"typos": store}).best()
    """
    protocol = as_protocol(protocol)
    fitter = Fitter(classifier, solver, protocol.C)
    tasks, skipped = label_tasks(labels, stores, protocol, seed, reader, kinds)
    names = tasks[0].target.store.chosen_hooks(hooks, layers) if tasks else []
    return replace(run_tasks(tasks, names, fitter, protocol, device, progress, checkpoints), skipped=skipped)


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
    """Returns the tasks of each setting and position, and a sentence for each that has too few rows."""
    tasks, skipped = [], []
    for setting in settings or dict.fromkeys([*labels.settings, *stores]):
        candidates, store = of_kinds(labels.under(setting).values(), kinds), stores.get(setting)
        stored = set(store.ids if store else ())
        for name, classes in TASKS.items():
            choice = classes, protocol, seed, f"{name} under {setting}"
            try:
                rows = balanced_rows(candidates, *choice)
                if store is None:
                    continue
                if 0 < (absent := sum(row.id not in stored for row in rows)) < len(rows):
                    note = f"{store.path} lacks {absent:,} of the rows of {name}"
                    warnings.warn(f"{note}, so they are chosen again among those that it has.", stacklevel=3)
                    rows = balanced_rows([row for row in candidates if row.id in stored], *choice)
                for position in positions or store.positions:
                    readable = [row for row in rows if row.subject or position != "subject"]
                    here = rows if len(readable) == len(rows) else balanced_rows(readable, *choice)
                    target = stored_rows(here, store, position, classes, protocol, reader)
                    tasks.append(make_task(name, setting, target, protocol, seed))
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
    """Returns a task for each position, from the result of `twin_rows`.

    Twins are not chosen to be equal within each set of shots, so the shots are left to their control.
    """
    tasks = []
    for position in positions:
        here = [row for row in rows if row.subject or position != "subject"]
        target = stored_rows(here, store, position, BINARY, protocol, reader)
        paired = replace(target, paired=True, shot_sets=None)
        with suppress(TooFewRows):
            tasks.append(make_task(TWINS, rows[0].setting, paired, protocol, seed))
    return tasks
