"""Training, validation and test rows. No group, such as a question, is ever on two sides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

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
    """Every class is dealt out by the same pattern, stratum after stratum.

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
    for own in by_class.values():
        rest, test = _deal(own, protocol.test_share, offset)
        train, validation = _deal(rest, protocol.validation_share / (1 - protocol.test_share), offset)
        for side, dealt in zip(sides, (train, validation, test), strict=True):
            side += [row for group in dealt for row in members[group]]
    return Split(seed, *(np.array(sorted(side), dtype=np.int64) for side in sides))


def _deal(groups: list[str], share: float, offset: float) -> tuple[list[str], list[str]]:
    """The rest, and an evenly spaced `share` of the groups."""
    taken = np.diff(np.floor(np.arange(len(groups) + 1) * share + offset)) > 0
    dealt = list(zip(groups, taken, strict=True))
    return [group for group, out in dealt if not out], [group for group, out in dealt if out]


def even_out(
    rows: Sequence[int], y: Sequence[int], strata: Sequence[str], n_classes: int, per_class: int
) -> Int[np.ndarray, " kept"]:
    """The first of `rows` that leave the classes equal within each stratum, at most `per_class` each."""
    cells: dict[str, list[list[int]]] = defaultdict(lambda: [[] for _ in range(n_classes)])
    for row in rows:
        cells[strata[row]][y[row]].append(row)
    matched = [entry for cell in cells.values() for entry in enumerate(zip(*cell, strict=False))]
    matched.sort(key=lambda entry: entry[0])
    return np.array(sorted(row for _, group in matched[:per_class] for row in group), dtype=np.int64)
