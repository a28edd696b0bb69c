"""A task: which stored rows a probe is trained on, which it is tested on, and what each row weighs.

A question's side comes from its hash, so the classes on a side are not equal. Weights even them out:
- A fit weighs the classes alike within each set of shots, so it has no reason to learn the shots.
- A score weighs them alike within each relation, so knowing the relation alone scores exactly chance.
Without these, both would score below chance. The rows are chosen to be equal within each stratum, so a
stratum that leans to one class among the training rows leans away from it among the test rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from probes.fitting.linear import Problem
from probes.splits import Indices, Split, cross_validation, split_groups
from probes.sweeps.controls import Controls
from wack_lens.balance import balancing_weights
from wack_lens.errors import WackError
from wack_lens.hashing import digest, shuffled
from wack_lens.protocol import Protocol
from wack_lens.store.reader import Store

FOLDS = 4
# Weights drop the strata that lack a class. Below this share of the rows' worth, too little would be left.
LEAST_KEPT = 0.4


class TooFewRows(WackError):
    """A class is too small to probe. Callers with several tasks report it and go on."""


@dataclass(frozen=True)
class ProbeRows:
    """Rows of a store at one position, with their labels and what else is known about them."""

    store: Store
    position: str
    index: Int[np.ndarray, " row"]  # into store.rows
    classes: tuple[str, ...]  # none for a continuous target
    y: np.ndarray  # each row's class, or its value if the target is continuous
    groups: np.ndarray  # each row's group, such as its question. A group is never on two sides of a split
    controls: Callable[[], Controls] = dict  # makes the controls' features, if the task is ever run
    weighted: bool = True  # if not, every row weighs 1
    relations: np.ndarray | None = None
    shot_sets: np.ndarray | None = None
    paired: bool = False  # rows 2n and 2n + 1 are twins, of the first class and of the second

    def counts(self, rows: Indices) -> Int[np.ndarray, " class"]:
        """Returns how many of `rows` each class has. A continuous target counts as one class."""
        classes = self.y[rows] if self.classes else np.zeros_like(rows)
        return np.bincount(classes, minlength=len(self.classes) or 1)

    def weights(self, rows: Indices, strata: np.ndarray | None) -> tuple[Float[np.ndarray, " chosen"], bool]:
        """Returns weights that make the classes of `rows` equal, and whether that holds within `strata`."""
        if not (self.weighted and self.classes):
            return np.ones(len(rows)), True
        within = balancing_weights(self.y[rows], len(self.classes), None if strata is None else strata[rows])
        if strata is None or within.sum() >= LEAST_KEPT * len(rows):
            return within, True
        return self.weights(rows, None)[0], len(set(strata)) == 1

    def problem(self, rows: Indices) -> Problem:
        """Returns the weighted fit to `rows`."""
        weights, _ = self.weights(rows, self.shot_sets)
        return Problem(rows[weights > 0], self.y[rows[weights > 0]], len(self.classes), weights[weights > 0])


@dataclass(frozen=True)
class WeightedSplit(Split):
    """One seed's split, ready to be fitted. Training rows index a task's source, and the rest its target."""

    training: Problem
    folds: list[tuple[Problem, Indices]]  # of the training rows: a fit, and the rows that it leaves out
    train_weights: Float[np.ndarray, " train"]  # for scoring the training rows out of fold
    test_weights: Float[np.ndarray, " test"]
    within_relations: bool  # whether `test_weights` make the classes equal within each relation


@dataclass(frozen=True)
class Task:
    """Probes are trained on rows of `source` and tested on rows of `target`. Mostly the two are one."""

    name: str
    setting: str
    source: ProbeRows
    target: ProbeRows
    splits: list[WeightedSplit]

    def fingerprint(self) -> str:
        """Returns a digest of the task's states, labels and splits."""
        sides = self.source, self.target
        stores = [[rows.store.info.get(name) for name in ("model", "dtype", "content")] for rows in sides]
        labelled = [(rows.position, rows.index.tolist(), rows.y.tolist()) for rows in sides]
        splits = [(split.train.tolist(), split.test.tolist()) for split in self.splits]
        return digest(self.name, self.setting, stores, labelled, splits)


def make_task(
    name: str,
    setting: str,
    target: ProbeRows,
    protocol: Protocol,
    seed: int,
    source: ProbeRows | None = None,
    split: Callable[[Sequence[str], Protocol, int], Split] = split_groups,
) -> Task:
    """Returns a task with a split for each of the protocol's seeds, or raises TooFewRows.

    It is trained on `target`'s own rows, or on as many rows of `source`. `split` makes a seed's split
    from the target's groups.
    """
    splits = [split(list(target.groups), protocol, seed + number) for number in range(protocol.n_seeds)]
    if source:
        splits = [replace(sides, train=_training_rows_from(source, target, sides)) for sides in splits]
    source = source or target
    for sides in splits:
        if lack := missing_rows(source, target, sides, protocol):
            title = f"{name} under {setting}" if setting else name
            raise TooFewRows(f"{title} would have {lack}, and a group is never on two sides of a split.")
    return Task(name, setting, source, target, [weigh_split(source, target, sides) for sides in splits])


def weigh_split(source: ProbeRows, target: ProbeRows, split: Split) -> WeightedSplit:
    """Adds the weights and the folds to a split. A fold whose fit would lack a class is dropped."""
    train = split.train
    folds = [
        (source.problem(train[fitted]), train[left_out])
        for fitted, left_out in cross_validation(source.groups[train], FOLDS, split.seed)
        if source.counts(train[fitted]).all()
    ]
    weights = source.weights(train, source.relations)[0], *target.weights(split.test, target.relations)
    sides = split.seed, train, split.validation, split.test
    return WeightedSplit(*sides, source.problem(train), folds, *weights)


def missing_rows(source: ProbeRows, target: ProbeRows, split: Split, protocol: Protocol) -> str | None:
    """Describes the first side of the split that has too few rows of a class, if there is one."""
    for side, rows, chosen, needed in (
        ("training", source, split.train, max(2, protocol.min_rows_per_class // 6)),
        ("test", target, split.test, 1),
        ("validation", target, split.validation, 1 if protocol.validation_share else 0),
    ):
        if (counts := rows.counts(chosen)).min() < needed:
            of_class = f" of the class {rows.classes[counts.argmin()]!r}" if rows.classes else ""
            return f"only {counts.min()} {side} rows{of_class}: its rows form {len(set(rows.groups))} groups"
    return None


def _training_rows_from(source: ProbeRows, target: ProbeRows, split: Split) -> Indices:
    """Returns as many rows of `source` as the split trains on, without any group that it holds out."""
    held_out = target.groups[np.concatenate([split.validation, split.test])]
    free = np.flatnonzero(~np.isin(source.groups, held_out))
    order = shuffled(free, split.seed, "borrow", name=source.groups.item)
    return np.sort(np.array(order, dtype=int)[: len(split.train)])
