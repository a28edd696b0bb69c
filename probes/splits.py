"""Training, validation and test rows. No group, such as a question, is ever on two sides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from jaxtyping import Int

from wack_lens.hashing import shuffled, uniform
from wack_lens.protocol import Protocol


@dataclass(frozen=True)
class Split:
    seed: int
    train: Int[np.ndarray, " train"]
    validation: Int[np.ndarray, " validation"]
    test: Int[np.ndarray, " test"]


def split_rows(
    y: Sequence[int], groups: Sequence[str], strata: Sequence[str], protocol: Protocol, seed: int
) -> Split:
    """Every class is shared out by the same pattern, stratum after stratum.

    So classes that are balanced within each stratum stay so within each side.
    """
    members: dict[str, list[int]] = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    by_class: dict[int, list[str]] = defaultdict(list)
    for group in sorted(shuffled(members, seed, "split"), key=lambda group: strata[members[group][0]]):
        by_class[y[members[group][0]]].append(group)

    sides: list[list[int]] = [[], [], []]
    offset = uniform(seed, "offset")
    for of_class in by_class.values():
        rest, test = _set_apart(of_class, protocol.test_share, offset)
        train, validation = _set_apart(rest, protocol.validation_share / (1 - protocol.test_share), offset)
        for side, chosen in zip(sides, (train, validation, test), strict=True):
            side += [row for group in chosen for row in members[group]]
    return Split(seed, *(np.array(sorted(side), dtype=np.int64) for side in sides))


def _set_apart(groups: list[str], share: float, offset: float) -> tuple[list[str], list[str]]:
    """The rest, and an evenly spaced `share` of the groups."""
    taken = np.diff(np.floor(np.arange(len(groups) + 1) * share + offset)) > 0
    return list(compress(groups, ~taken)), list(compress(groups, taken))


def folds_of(y: Sequence[int], groups: Sequence[str], count: int, seed: int) -> Int[np.ndarray, " row"]:
    """Each row's fold. Groups stay whole, and each class is spread evenly."""
    first_class = dict(zip(groups[::-1], y[::-1], strict=True))
    ordered = sorted(shuffled(first_class, seed, "fold"), key=first_class.__getitem__)
    fold = {group: place % count for place, group in enumerate(ordered)}
    return np.array([fold[group] for group in groups])
