"""Training, validation and test rows. No group, such as a question, is ever on two sides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np
from jaxtyping import Int

from wack_lens.hashing import shuffled, uniform
from wack_lens.protocol import Protocol

_SWAP_ROUNDS = 3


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

    So classes that are balanced within each stratum stay so within each side. A stratum "A|B" is two
    crossed ones, such as a relation and a shot set.
    """
    side, offset = {}, uniform(seed, "offset")
    for of_class in _by_class(y, groups, strata, seed, "split"):
        rest, test = _set_apart(of_class, protocol.test_share, offset)
        train, validation = _set_apart(rest, protocol.validation_share / (1 - protocol.test_share), offset)
        side |= {group: number for number, chosen in enumerate((train, validation, test)) for group in chosen}
    sides = _evened(side, y, groups, strata)
    return Split(seed, *(np.flatnonzero(sides == number) for number in range(3)))


def folds_of(
    y: Sequence[int], groups: Sequence[str], count: int, seed: int, strata: Sequence[str] | None = None
) -> Int[np.ndarray, " row"]:
    """Each row's fold. Groups stay whole, and each class is spread evenly, within each stratum too."""
    strata = strata or [""] * len(y)
    by_class = _by_class(y, groups, strata, seed, "fold")
    ordered = by_class if any(strata) else [list(chain(*by_class))]
    return _evened({g: at % count for listed in ordered for at, g in enumerate(listed)}, y, groups, strata)


def _first_rows(groups: Sequence[str]) -> dict[str, int]:
    return {group: row for row, group in reversed(list(enumerate(groups)))}


def _by_class(
    y: Sequence[int], groups: Sequence[str], strata: Sequence[str], seed: int, purpose: str
) -> list[list[str]]:
    """Each class's groups, shuffled within their strata. A group counts as its first row."""
    first, by_class = _first_rows(groups), defaultdict(list)
    for group in sorted(shuffled(first, seed, purpose), key=lambda group: strata[first[group]]):
        by_class[y[first[group]]].append(group)
    return [by_class[label] for label in sorted(by_class)]


def _set_apart(groups: list[str], share: float, offset: float) -> tuple[list[str], list[str]]:
    """The rest, and an evenly spaced `share` of the groups."""
    taken = np.diff(np.floor(np.arange(len(groups) + 1) * share + offset)) > 0
    return list(compress(groups, ~taken)), list(compress(groups, taken))


def _evened(
    side_of: dict[str, int], y: Sequence[int], groups: Sequence[str], strata: Sequence[str]
) -> Int[np.ndarray, " row"]:
    """Swaps groups of one class between sides while that evens the classes out within both crossed strata.

    In balanced rows, a stratum that leans to one class on one side leans away from it on the other. Any
    classifier that can see the stratum then scores below chance.
    """
    first = _first_rows(groups)
    rows = [first[group] for group in side_of]
    kinds = [
        np.unique([strata[row].rpartition("|")[at] for row in rows], return_inverse=True)[1] for at in (0, 2)
    ]
    if rows and all(kind.any() for kind in kinds):
        side, label = np.array(list(side_of.values())), np.array(y)[rows]
        cell = np.stack([kinds[0], kinds[1] + kinds[0].max() + 1])
        unit = np.eye(label.max() + 1) - 1 / (label.max() + 1)
        lean = np.zeros((side.max() + 1, cell.max() + 1, len(unit)))  # counts, less their mean over classes
        np.add.at(lean, (side, cell), unit[label])
        for one in list(range(len(rows))) * _SWAP_ROUNDS:
            here, mine, of_class = side[one], cell[:, [one]], lean[..., label[one]]
            pull = of_class[here, cell] - of_class[here, mine] + of_class[side, mine] - of_class[side, cell]
            change = ((pull + 2 * unit[0, 0]) * (cell != mine)).sum(0)  # half of that in the summed squares
            change[(label != label[one]) | (side == here)] = 0
            if change[other := change.argmin()] < -1e-9:
                for moved, to in ((one, side[other]), (other, here)):
                    lean[side[moved], cell[:, moved]] -= unit[label[one]]
                    lean[to, cell[:, moved]] += unit[label[one]]
                    side[moved] = to
        side_of = dict(zip(side_of, side.tolist(), strict=True))
    return np.array([side_of[group] for group in groups], dtype=np.int64)
