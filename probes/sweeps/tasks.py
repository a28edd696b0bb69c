"""A task: which stored rows a probe is trained on, and which it is tested on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Int

from probes.splits import Split, folds_of, split_rows
from probes.sweeps.controls import Controls
from wack_lens.balance import balance
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.protocol import Protocol
from wack_lens.store.reader import Store

FOLDS = 4


class TooFewRows(WackError):
    """A class is too small to probe. Callers with several tasks report it and go on."""


@dataclass(frozen=True)
class Rows:
    store: Store
    position: str
    index: Int[np.ndarray, " row"]  # into store.rows
    y: np.ndarray  # each row's class, or its value if the target is continuous
    groups: list[str]
    strata: list[str]
    controls: Callable[[], Controls] = field(default=dict)  # made only if the task is run
    paired: bool = False  # rows 2n and 2n + 1 are twins, of the first class and of the second


@dataclass(frozen=True)
class Task:
    name: str
    setting: str
    classes: tuple[str, ...]  # none for a continuous target
    source: Rows
    target: Rows
    splits: list[Split]  # training rows index the source, the others the target

    @cached_property
    def inner_splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Without validation rows: each seed's training rows, cut into those to fit and to score."""
        if len(self.splits[0].validation):
            return []
        found = []
        for split in self.splits:
            y, everyone = np.array(class_of(self.source, self.classes))[split.train], slice(None)
            usable = (fold for fold in training_folds(self, split) if set(y[fold[1]]) == set(y))
            fitted, scored = next(usable, (everyone, everyone))
            found.append((split.train[fitted], split.train[scored]))
        return found


def make_task(
    name: str,
    setting: str,
    classes: tuple[str, ...],
    target: Rows,
    protocol: Protocol,
    seed: int,
    source: Rows | None = None,
) -> Task:
    """Trained on `target`'s own rows, or on as many from `source`, less the groups that are held out."""
    splits = []
    for split_seed in range(seed, seed + protocol.n_seeds):
        split = split_rows(class_of(target, classes), target.groups, target.strata, protocol, split_seed)
        if source is not None:
            split = replace(split, train=_borrow(source, target, split, len(classes)))
        splits.append(split)
    return checked(Task(name, setting, classes, source or target, target, splits), protocol)


def class_of(rows: Rows, classes: tuple[str, ...]) -> list[int]:
    return rows.y.tolist() if classes else [0] * len(rows.y)


def training_folds(task: Task, split: Split) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices into the training rows, to fit and to score. A fit that would lack a class is dropped."""
    y, groups = (
        np.array(class_of(task.source, task.classes))[split.train],
        np.array(task.source.groups)[split.train],
    )
    fold = folds_of(
        y.tolist(), groups.tolist(), FOLDS, split.seed, [task.source.strata[r] for r in split.train]
    )
    for number in np.unique(fold):
        if len(set(y[fold != number])) == len(set(y)):
            yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)


def checked(task: Task, protocol: Protocol) -> Task:
    for split in task.splits:
        sides = {"training": (task.source, split.train), "test": (task.target, split.test)}
        if protocol.validation_share:
            sides["validation"] = task.target, split.validation
        for side, (rows, index) in sides.items():
            y = np.array(class_of(rows, task.classes), dtype=int)[index]
            counts = np.bincount(y, minlength=len(task.classes) or 1)
            if counts.min() < (protocol.min_rows_per_class // 3 if side == "training" else 1):
                of_class = f" of the class {task.classes[counts.argmin()]!r}" if task.classes else ""
                title = " under ".join(filter(None, (task.name, task.setting)))
                raise TooFewRows(
                    f"{title} would have only {counts.min()} "
                    f"{side} rows{of_class}: its rows form {len(set(rows.groups)):,} groups, and a group is "
                    "never split between training and testing."
                )
    return task


def _borrow(source: Rows, target: Rows, split: Split, n_classes: int) -> Int[np.ndarray, " train"]:
    held_out = {target.groups[row] for row in (*split.validation, *split.test)}
    free = [row for row, group in enumerate(source.groups) if group not in held_out]
    order = shuffled(free, split.seed, "borrow", name=source.groups.__getitem__)
    # A stratum is a relation and a shot set, and a borrowed set is too small to match on both.
    shot_sets = [source.strata[row].rpartition("|")[2] for row in order]
    chosen = balance(source.y[order].tolist(), n_classes, len(split.train) // n_classes, shot_sets)
    return np.sort(np.array(order, dtype=np.int64)[chosen])
