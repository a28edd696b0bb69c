"""The WACK tasks: labelled rows joined to their states by question id."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from jaxtyping import Int

from probes.fitting.linear import Fitter
from probes.sweeps.controls import controls_for
from probes.sweeps.own_labels import chosen_hooks
from probes.sweeps.results import Results
from probes.sweeps.running import run_tasks
from probes.sweeps.tasks import Rows, Task, TooFewRows, make_task
from wack_lens.errors import WackError
from wack_lens.labels.rows import LabelRow, Labels
from wack_lens.labels.selection import CLASSES, balanced, stratum, usable
from wack_lens.protocol import Protocol, as_protocol
from wack_lens.store.reader import Store

TASKS = {"three_way": CLASSES, "hk_plus_vs_correct": CLASSES[:2]}
POSITIONS = ("pre", "post")


def enough(
    rows: Iterable[LabelRow], classes: Sequence[str], protocol: Protocol, seed: int, what: str
) -> list[LabelRow]:
    """The balanced rows for `classes`, or TooFewRows with the counts."""
    rows = list(rows)
    chosen = balanced(rows, classes, protocol, seed)
    if len(chosen) < protocol.min_rows_per_class * len(classes):
        counts: Counter[str] = Counter(
            row.label for row in rows if row.generation is None or usable(row, protocol)
        )
        held = ", ".join(f"{counts[label]:,} {label}" for label in classes)
        raise TooFewRows(
            f"{what} has {held}: {len(chosen) // len(classes)} a class once balanced, and "
            f"{protocol.min_rows_per_class} are needed."
        )
    return chosen


def rows_to_probe(
    labels: Labels, setting: str, *, protocol: Protocol | str = "default", seed: int = 0
) -> list[LabelRow]:
    """The rows of one setting that `sweep_labels` will use; none if no task has enough."""
    rows: dict[str, LabelRow] = {}
    for classes in TASKS.values():
        with suppress(TooFewRows):
            chosen = enough(labels.under(setting).values(), classes, as_protocol(protocol), seed, setting)
            rows.update((row.id, row) for row in chosen)
    return list(rows.values())


def store_index(store: Store, rows: Sequence[LabelRow], position: str) -> Int[np.ndarray, " row"]:
    held = store.rows[store.rows["position"] == position]
    where = dict(zip(held["id"], held.index, strict=True))
    if absent := [row for row in rows if row.id not in where]:
        raise WackError(
            f"{store.path} has no {position} state for {len(absent):,} of the rows to probe, such as "
            f"{absent[0].question!r}; if the labels were edited, remove the store and collect again."
        )
    return np.array([where[row.id] for row in rows], dtype=np.int64)


def stored_rows(
    rows: Sequence[LabelRow],
    store: Store,
    position: str,
    classes: Sequence[str],
    protocol: Protocol,
    controls_at: str | None = None,
) -> Rows:
    return Rows(
        store,
        position,
        store_index(store, rows, position),
        np.array([classes.index(row.label) for row in rows]),
        [row.id.partition("/")[0] for row in rows],  # "id/..." is another example of the same question
        [stratum(row, protocol) for row in rows],
        controls_for(rows, controls_at or position),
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
) -> Results:
    """The three-way task and HK+ against correct, at `pre` and `post`, beside all the controls.

    `stores` maps a setting to `collect_answers` of its `rows_to_probe`. Tasks with too few rows are
    listed in `Results.skipped`. Give the protocol and seed that made the labels. `checkpoints` is a
    folder, for this one sweep, in which finished hook points survive a crash.
    """
    protocol = as_protocol(protocol)
    fitter = Fitter(classifier, solver, protocol.C)
    tasks: list[Task] = []
    skipped = []
    for setting in dict.fromkeys([*labels.settings, *stores]):
        for name, classes in TASKS.items():
            try:
                rows = enough(
                    labels.under(setting).values(), classes, protocol, seed, f"{name} under {setting}"
                )
                for position in POSITIONS if setting in stores else ():
                    target = stored_rows(rows, stores[setting], position, classes, protocol)
                    tasks.append(make_task(name, setting, classes, target, protocol, seed))
            except TooFewRows as reason:
                skipped.append(str(reason))
    names = chosen_hooks(tasks[0].target.store, hooks, layers) if tasks else []
    results = run_tasks(tasks, names, fitter, protocol, device, progress, checkpoints)
    results.skipped += skipped
    return results
