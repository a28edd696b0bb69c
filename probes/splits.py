"""Splits rows into training, validation and test rows, and into folds.

Rows come in groups, such as all the rows of one question or of one source document. A group's side and
fold come from a hash of its name and the seed, and from nothing else. So no group is ever on two sides,
and none changes its side when other groups are added. In return, the sides have their shares only
roughly, and their classes are not equal: `wack_lens.balance.balancing_weights` evens those out.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from jaxtyping import Int

from wack_lens.hashing import uniform
from wack_lens.protocol import Protocol

Side = Literal["train", "validation", "test"]
Indices = Int[np.ndarray, " chosen"]


@dataclass(frozen=True)
class Split:
    """The indices of the rows on each side, and the seed that put them there."""

    seed: int
    train: Indices
    validation: Indices
    test: Indices


def side_of(group: str, protocol: Protocol, seed: int) -> Side:
    """Returns the side that a group is on. The test groups do not depend on the validation share."""
    place = uniform(seed, "split", group)
    if place < protocol.test_share:
        return "test"
    return "validation" if place < protocol.test_share + protocol.validation_share else "train"


def split_groups(groups: Iterable[str], protocol: Protocol, seed: int) -> Split:
    """Splits rows by their groups, in the protocol's shares. `groups` names each row's group."""
    sides = np.array([side_of(group, protocol, seed) for group in groups], dtype=str)
    return Split(seed, *(np.flatnonzero(sides == side) for side in get_args(Side)))


def fold_of(group: str, count: int, seed: int) -> int:
    """Returns a group's fold, from 0 to `count` - 1. It is independent of the group's side."""
    return int(count * uniform(seed, "fold", group))


def cross_validation(groups: Iterable[str], count: int, seed: int) -> Iterator[tuple[Indices, Indices]]:
    """Yields, for each of `count` folds, the rows to fit on and the rows to hold out.

    With few groups a fold can be empty, or hold every row. Such a fold is not yielded.
    """
    folds = np.array([fold_of(group, count, seed) for group in groups], dtype=int)
    for fold in np.unique(folds):
        if (folds != fold).any():
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
