"""A task: which stored rows a probe is trained on, which it is tested on, and what each row weighs.

The classes are seldom equal in number. Weights make them so:
- A score weighs the classes alike within each relation, so knowing the relation alone scores exactly chance.
- A fit weighs them alike within each set of shots too, so it has no reason to learn either.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from probes.fitting.linear import Problem
from probes.splits import Indices, cross_validation, split_groups
from probes.sweeps.controls import Controls
from wack_lens.balance import balancing_weights
from wack_lens.errors import WackError
from wack_lens.hashing import digest, shuffled
from wack_lens.protocol import Protocol
from wack_lens.store.reader import Store

INNER_FOLDS = 4  # of the training rows of a single split
# Weights drop the strata that lack a class. Below this share of the rows' worth, too little would be left.
LEAST_KEPT = 0.4
_MAX_DRAWS = 100  # of the folds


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
    only_trains: Bool[np.ndarray, " row"] | None = None  # rows that help to fit, and are never scored
    only_tests: Bool[np.ndarray, " row"] | None = None  # the test rows, where the user has named them

    def counts(self, rows: Indices) -> Int[np.ndarray, " class"]:
        """Returns how many of `rows` each class has. A continuous target counts as one class."""
        classes = self.y[rows] if self.classes else np.zeros_like(rows)
        return np.bincount(classes, minlength=len(self.classes) or 1)

    def scored(self, rows: Indices) -> Indices:
        """Returns those of `rows` on which a classifier is scored."""
        return rows if self.only_trains is None else rows[~self.only_trains[rows]]

    def weights(self, rows: Indices, to_fit: bool = False) -> tuple[Float[np.ndarray, " chosen"], bool]:
        """Returns weights that make the classes of `rows` equal, and whether that holds within relations.

        Those `to_fit` with make them equal within each set of shots too. If too little would be left, the
        sets of shots are given up first, and then the relations.
        """
        if not (self.weighted and self.classes):
            return np.ones(len(rows)), True
        strata = [
            kind[rows] for kind in (self.shot_sets if to_fit else None, self.relations) if kind is not None
        ]
        overall = balancing_weights(self.y[rows], len(self.classes))
        for start in range(len(strata)):
            weights = balancing_weights(self.y[rows], len(self.classes), strata[start:])
            if weights.sum() >= LEAST_KEPT * overall.sum():
                return weights, True
        return overall, self.relations is None

    def problem(self, rows: Indices) -> Problem:
        """Returns the weighted fit to `rows`."""
        weights, _ = self.weights(rows, to_fit=True)
        return Problem(rows[weights > 0], self.y[rows[weights > 0]], len(self.classes), weights[weights > 0])


class Scores(NamedTuple):
    """What one kind of classifier says in a trial. Every score is by a fit that never saw that row."""

    tested: Float[np.ndarray, "row class"]  # on the target's rows; 0 on those that no fold tests
    inner: Float[np.ndarray, "fold row class"]  # on each fold's training rows of the source; 0 on the others


@dataclass(frozen=True)
class Fold:
    """Some test rows, and all that is fitted without them. A fit is a number among the trial's problems."""

    test: Indices  # of the target
    training: Problem  # on all the fold's training rows, which index the source
    fits: list[int]  # the mean of their scores is the fold's classifier
    inner: list[tuple[int, Indices]]  # a fit, and the training rows that it leaves out
    weights: Float[np.ndarray, " row"]  # of the rows that `inner` leaves out; 0 for the source's others
    choosing: Float[np.ndarray, " row"]  # the same, for those of them that choose among classifiers


@dataclass(frozen=True)
class Trial:
    """One seed's folds. Under cross-fitting they test every row once, and a single split has just one.

    Cross-fitting with five folds needs only ten fits, each of which leaves out two folds. The four that
    leave out a fold score its training rows out of fold, and together they score its test rows.
    """

    seed: int
    problems: list[Problem]
    folds: list[Fold]
    whole: Problem  # on every training row of any fold, for the probe that the user is given
    test: Indices
    test_weights: Float[np.ndarray, " test"]
    within_relations: bool  # whether `test_weights` make the classes equal within each relation

    def scores(
        self, on_source: Float[np.ndarray, "fit row class"], on_target: Float[np.ndarray, "fit row class"]
    ) -> Scores:
        """Returns the scores that count, from what each of the `problems`' fits says on all the rows."""
        tested = np.zeros_like(on_target[0])
        inner = np.zeros((len(self.folds), *on_source.shape[1:]), on_source.dtype)
        for fold, of_fold in zip(self.folds, inner, strict=True):
            tested[fold.test] = on_target[fold.fits][:, fold.test].mean(0)
            for fit, left_out in fold.inner:
                of_fold[left_out] = on_source[fit, left_out]
        return Scores(tested, inner)

    def stitched(
        self, by_fold: list[Float[np.ndarray, "... row class"]]
    ) -> Float[np.ndarray, "... row class"]:
        """Returns scores on the target's rows, in which each row has those of the fold that tests it."""
        tested = np.zeros_like(by_fold[0])
        for fold, scores in zip(self.folds, by_fold, strict=True):
            tested[..., fold.test, :] = scores[..., fold.test, :]
        return tested

    def picked(self, by_fold: list[Scores]) -> Scores:
        """Returns the scores of a classifier that each fold has chosen for itself."""
        inner = np.array([scores.inner[number] for number, scores in enumerate(by_fold)])
        return Scores(self.stitched([scores.tested for scores in by_fold]), inner)


@dataclass(frozen=True)
class Task:
    """Probes are trained on rows of `source` and tested on rows of `target`. Mostly the two are one."""

    name: str
    setting: str
    source: ProbeRows
    target: ProbeRows
    trials: list[Trial]
    chooses_by_test: (
        bool  # whether the test rows choose the hook point and tune the controls, as in the paper
    )
    is_main: bool | None = None  # whether its verdict was named in advance; None where none was

    def at(self, position: str, index: Indices) -> Task:
        """Returns the same rows, folds and controls, with the states of another position."""
        rows = replace(self.target, position=position, index=index)
        return replace(self, source=rows, target=rows)

    def fingerprint(self) -> str:
        """Returns a digest of the task's states, labels and folds."""
        sides = self.source, self.target
        stores = [[rows.store.info.get(name) for name in ("model", "dtype", "content")] for rows in sides]
        labelled = [(rows.position, rows.index.tolist(), rows.y.tolist()) for rows in sides]
        folds = [(f.training.rows.tolist(), f.test.tolist()) for trial in self.trials for f in trial.folds]
        return digest(self.name, self.setting, stores, labelled, folds)


def make_task(
    name: str, setting: str, target: ProbeRows, protocol: Protocol, seed: int, source: ProbeRows | None = None
) -> Task:
    """Returns a task with a trial for each of the protocol's seeds, or raises TooFewRows.

    It is trained on `target`'s own rows, or on as many rows of `source`. Groups can be few and large, so
    that a draw of the folds leaves one of them without a class. The folds are then drawn again.
    """
    source, trials = source or target, []
    for number in range(seed, seed + protocol.n_seeds):
        for draw in range(_MAX_DRAWS):
            made = _trial(source, target, protocol, number, salt="/" * draw)
            if isinstance(made, Trial):
                trials.append(made)
                break
        else:
            title, groups = f"{name} under {setting}" if setting else name, len(set(target.groups))
            raise TooFewRows(
                f"{title} would have {made}: its rows form {groups} groups, and a group is never on two "
                "sides of a split."
            )
    is_papers = not protocol.folds and target.only_tests is None
    return Task(name, setting, source, target, trials, chooses_by_test=is_papers)


def _trial(source: ProbeRows, target: ProbeRows, protocol: Protocol, seed: int, salt: str) -> Trial | str:
    """Returns one seed's trial, or else words for what it lacks. `salt` changes the draw of the folds."""
    numbers: dict[bytes, int] = {}
    problems: list[Problem] = []

    def fit_to(rows: Indices) -> int:
        if numbers.setdefault(rows.tobytes(), len(problems)) == len(problems):
            problems.append(source.problem(rows))
        return numbers[rows.tobytes()]

    def weights_of(rows: Indices) -> Float[np.ndarray, " row"]:
        return np.bincount(rows, source.weights(rows)[0], len(source.y))

    splits, folds = _splits(source, target, protocol, seed, salt), []
    for train, test in splits:
        inner = [
            (fit_to(train[fitted]), source.scored(train[left_out]))
            for fitted, left_out in cross_validation(
                np.char.add(source.groups[train], salt), protocol.folds or INNER_FOLDS, seed
            )
            if source.counts(train[fitted]).all()
        ]
        held = np.array([row for _, left_out in inner for row in left_out], dtype=int)
        needed = max(2, protocol.min_rows_per_class // 6)
        if lack := _lack(source, train, needed, "training") or _lack(source, held, 1, "validation"):
            return lack
        fits = [fit for fit, _ in inner] if len(splits) > 1 else [fit_to(train)]
        # The paper's protocol gives its verdict on the hook point that one inner fold has chosen.
        first = next((rows for _, rows in inner if source.counts(rows).all()), held)
        choosing = weights_of(held if protocol.folds else first)
        folds.append(Fold(test, source.problem(train), fits, inner, weights_of(held), choosing))
    trained, tested = (
        np.unique([row for split in splits for row in split[side]]).astype(int) for side in (0, 1)
    )
    lack = _lack(target, tested, 1, "test")
    return lack or Trial(seed, problems, folds, source.problem(trained), tested, *target.weights(tested))


def _splits(
    source: ProbeRows, target: ProbeRows, protocol: Protocol, seed: int, salt: str
) -> list[tuple[Indices, Indices]]:
    """Returns each fold's training rows, of the source, and its test rows, of the target."""
    groups, everything = np.char.add(target.groups, salt), np.arange(len(target.y))
    if target.only_tests is not None:
        tests = [everything[target.only_tests]]
    elif protocol.folds:
        tests = [left_out for _, left_out in cross_validation(groups, protocol.folds, seed)]
    else:
        tests = [split_groups(groups, protocol, seed).test]
    order = np.arange(len(source.y))
    if source is not target:
        order = np.array(shuffled(order, seed, "borrow", name=source.groups.item))
    free = (order[~np.isin(source.groups[order], target.groups[test])] for test in tests)
    return [
        (np.sort(rows[: len(everything) - len(test)]), target.scored(test))
        for rows, test in zip(free, tests, strict=True)
    ]


def _lack(rows: ProbeRows, chosen: Indices, needed: int, side: str) -> str:
    """Returns words for the smallest class of the `chosen` rows if it has fewer than `needed`, or else ""."""
    counts = rows.counts(chosen)
    of_class = f" of the class {rows.classes[counts.argmin()]!r}" if rows.classes else ""
    return f"only {counts.min()} {side} rows{of_class}" if counts.min() < needed else ""
