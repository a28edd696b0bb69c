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
from probes.sweeps.results import ERRED, KNEW, Results
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import ProbeRows, Task, TooFewRows, make_task
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.judge.kinds import KINDS
from wack_lens.labels.grader import with_kinds
from wack_lens.labels.places import BEFORE_ANSWER, QUESTION_POSITION
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.selection import CLASSES, selected, usable
from wack_lens.labels.table import Labels
from wack_lens.labels.twins import twins_of
from wack_lens.protocol import Protocol, as_protocol
from wack_lens.store.reader import Store

BINARY = CLASSES[:2]
TASKS = {KNEW: CLASSES[1:], ERRED: BINARY, "three_way": CLASSES}
TWINS = "twins"
# The verdicts that a run is about: for each of these tasks, the first of these positions that it has.
MAIN = {KNEW: ("subject", QUESTION_POSITION, "pre"), ERRED: ("pre",)}

Reader = str | os.PathLike[str] | None


def task_rows(
    rows: Iterable[LabelRow], classes: Sequence[str], protocol: Protocol, seed: int, title: str
) -> list[LabelRow]:
    """Returns the rows on which `classes` are told apart, or raises TooFewRows, which names the `title`."""
    rows, needed = list(rows), protocol.min_rows_per_class
    by_class = selected(rows, classes, protocol, seed)
    if min(map(len, by_class)) < needed:
        counts = Counter(str(row.label) for row in rows if row.generation is None or usable(row, protocol))
        scarce = min(classes, key=lambda label: (counts[label], label != "hk_plus"))
        raise TooFewRows(f"{title} has only {counts[scarce]:,} {scarce} rows, and a class needs {needed}.")
    return [row for members in by_class for row in members]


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

    Parameters
    ----------
    labels
        The result of `label`.
    setting
        The setting's name.
    protocol, seed
        Those that made the labels.
    kinds
        The kinds of wrong answer to keep; by default, all.

    Returns
    -------
    list[LabelRow]
        The rows of all the tasks, each once. The list is empty if no task has enough.

    Examples
    --------
    >>> store = collect_answers(model, rows_to_probe(labels, "typos"), "typos.h5")
    """
    protocol, candidates, rows = as_protocol(protocol), of_kinds(labels.under(setting).values(), kinds), []
    for name, classes in TASKS.items():
        with suppress(TooFewRows):
            rows += task_rows(candidates, classes, protocol, seed, name)
            rows += _also_known(candidates, name, protocol, seed)
    return list({row.id: row for row in rows}.values())


def _also_known(rows: Sequence[LabelRow], task: str, protocol: Protocol, seed: int) -> list[LabelRow]:
    """Returns the correct rows, if the task can train on them.

    Before the answer, HK+ against HK- asks whether the model knows, and a correct row shows that too.
    """
    return selected(rows, ["correct"], protocol, seed)[0] if task == KNEW and protocol.every_row else []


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
    """Joins labelled rows to their states at `position`. The controls see as much as at `controls_at`.

    A row whose label is none of the `classes` joins the first of them, and only helps to train.
    """
    surprisal = store.surprisal if protocol.reads_question else None
    relations, shot_sets = np.array([row.relation or "" for row in rows]), [str(row.shots) for row in rows]
    return ProbeRows(
        store,
        position,
        store_index(store, rows, position),
        tuple(classes),
        y=np.array([classes.index(row.label) if row.label in classes else 0 for row in rows], dtype=int),
        groups=np.array([question_id(row.id) for row in rows]),
        controls=lambda: row_controls(rows, controls_at or position, load_reader(reader), surprisal),
        relations=relations if protocol.balance_relations and len(set(relations)) > 1 else None,
        shot_sets=np.array(shot_sets) if protocol.shot_sets else None,
        only_trains=np.array([row.label not in classes for row in rows]),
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
    """Probes for HK+ against HK-, for HK+ against correct and for all three, at each stored position.

    Parameters
    ----------
    labels
        The result of `label`.
    stores
        For each setting, the result of `collect_answers` on its `rows_to_probe`.
    hooks, layers, classifier, solver, device, progress, reader
        As in `sweep`.
    protocol, seed
        Those that made the labels.
    checkpoints
        A folder in which finished hook points survive a crash.
    kinds
        The kinds of wrong answer to keep; by default, all.

    Returns
    -------
    Results
        The scores, probes and verdicts. Tasks with too few rows are listed in `Results.skipped`.

    Examples
    --------
    >>> store = collect_answers(model, rows_to_probe(labels, "typos"), "typos.h5")
    >>> sweep_labels(labels, {"typos": store}).best()
    """
    protocol = as_protocol(protocol)
    fitter = Fitter.of(classifier, solver, protocol)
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
    """Returns the tasks of each setting and position, and a sentence for each lack of rows."""
    tasks, skipped = [], []
    for setting in settings or dict.fromkeys([*labels.settings, *stores]):
        candidates, store = of_kinds(labels.under(setting).values(), kinds), stores.get(setting)
        stored = set(store.ids if store else ())
        for name, classes in TASKS.items():
            choice = classes, protocol, seed, setting
            try:
                rows = task_rows(candidates, *choice)
                if store is None:
                    continue
                if 0 < sum(row.id not in stored for row in rows) < len(rows):
                    note = f"{store.path} lacks some of the rows to probe"
                    warnings.warn(f"{note}, so they are chosen again among those that it has.", stacklevel=3)
                    rows = task_rows([row for row in candidates if row.id in stored], *choice)
                helping = [row for row in _also_known(candidates, name, protocol, seed) if row.id in stored]
                found = _by_position(name, classes, rows, helping, store, protocol, seed, reader, positions)
                tasks += _with_main(found) if protocol.reads_question else found
            except TooFewRows as reason:
                skipped.append(str(reason))
    return tasks, list(dict.fromkeys(skipped))  # one scarce class is the reason for several tasks


def twin_tasks(
    rows: Sequence[LabelRow],
    store: Store,
    protocol: Protocol,
    seed: int,
    reader: Reader,
    positions: Sequence[str],
) -> list[Task]:
    """Returns a task for each position, from the result of `twin_rows`."""
    tasks = _by_position(TWINS, BINARY, rows, [], store, protocol, seed, reader, positions)
    return _with_main(tasks) if protocol.reads_question else tasks


def _by_position(
    name: str,
    classes: Sequence[str],
    rows: Sequence[LabelRow],
    helping: Sequence[LabelRow],
    store: Store,
    protocol: Protocol,
    seed: int,
    reader: Reader,
    positions: Sequence[str] | None,
) -> list[Task]:
    """Returns a task for each of the `positions` that the store has. `helping` rows train before the answer.

    `subject` takes only the rows that have one, and is left out if those are too few.
    """
    tasks: list[Task] = []
    made: dict[tuple[bool, int], Task] = {}  # positions with the same rows and controls share their folds
    for position in (held for held in store.positions if held in (positions or store.positions)):
        is_before = position in BEFORE_ANSWER
        here = [
            row for row in (*rows, *(helping if is_before else ())) if row.subject or position != "subject"
        ]
        if min(sum(row.label == label for row in here) for label in classes) < protocol.min_rows_per_class:
            continue
        if (is_before, len(here)) not in made:
            target = stored_rows(here, store, position, classes, protocol, reader)
            if name == TWINS:  # a twin's two sides have other shots, which are left to their control
                target = replace(target, paired=True, shot_sets=None)
            made[is_before, len(here)] = make_task(name, rows[0].setting, target, protocol, seed)
        tasks.append(made[is_before, len(here)].at(position, store_index(store, here, position)))
    return tasks


def _with_main(tasks: Sequence[Task]) -> list[Task]:
    """Marks the one of a task's positions that `MAIN` names. It must have at least half of the rows."""
    sizes = {task.target.position: len(task.target.y) for task in tasks}
    named = (position for task in tasks[:1] for position in MAIN.get(task.name, ()))
    main = next((position for position in named if 2 * sizes.get(position, 0) >= max(sizes.values())), None)
    return [replace(task, is_main=task.target.position == main) for task in tasks]
