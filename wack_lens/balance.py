"""Makes classes equal within strata, so that a row's stratum says nothing about its class.

A stratum is a kind of row, such as one relation or one set of shots. `balance` chooses equally many rows
of each class. A random part of those rows, such as the test rows, is uneven again, and
`balancing_weights` evens it out.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import count

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.stats import hmean

from wack_lens.hashing import uniform


def balancing_weights(
    y: Int[np.ndarray, " row"], n_classes: int, strata: np.ndarray | None = None
) -> Float[np.ndarray, " row"]:
    """Returns a weight for each row, under which the classes weigh the same within each stratum.

    Without `strata`, the classes weigh the same overall. Rows that are already balanced get the weight 1,
    and the rows of a stratum that lacks a class get 0. The weights add up to the number of equally
    weighted rows that would give as precise a mean.
    """
    names, stratum = np.unique(np.zeros_like(y) if strata is None else strata, return_inverse=True)
    counts = np.zeros((len(names), n_classes))
    np.add.at(counts, (stratum, y), 1)
    return hmean(counts, axis=1)[stratum] / counts[stratum, y]


def balance(
    y: Sequence[int],
    n_classes: int,
    per_class: int,
    strata: Sequence[str] | None = None,
    crossed: Sequence[str] | None = None,
) -> list[int]:
    """Returns the indices of at most `per_class` rows a class, with the classes equal within each stratum.

    Earlier rows are preferred, so shuffle them first. `crossed` is a second kind of stratum, within each
    of which the classes are equal too.
    """
    strata = strata or [""] * len(y)
    if crossed and len(set(crossed)) > 1 and len(set(strata)) > 1:
        return _balance_both(y, n_classes, per_class, strata, crossed)
    cells: dict[str, list[list[int]]] = defaultdict(lambda: [[] for _ in range(n_classes)])
    for row, stratum in enumerate(crossed if crossed and len(set(crossed)) > 1 else strata):
        cells[stratum][y[row]].append(row)
    # One row of each class from the same stratum. Taking by rank cuts every stratum's tail first.
    matched = sorted(
        (rank, name, group)
        for name, cell in cells.items()
        for rank, group in enumerate(zip(*cell, strict=False))
    )
    return [row for *_, group in matched[:per_class] for row in group]


def _balance_both(
    y: Sequence[int], n_classes: int, per_class: int, strata: Sequence[str], crossed: Sequence[str]
) -> list[int]:
    """Does the work of `balance` for two kinds of strata.

    Matching within each pair of strata would leave few rows, so the classes are made equal only within
    each stratum of either kind. How many rows to take from each pair is then a small integer program.
    """
    cells: dict[tuple[int, str, str], list[int]] = defaultdict(list)
    for row, key in enumerate(zip(y, strata, crossed, strict=True)):
        cells[key].append(row)
    keys = sorted(cells)
    equation: dict[Hashable, int] = defaultdict(count().__next__)
    # Each other class's count in a stratum, less the first class's, is 0.
    terms = [
        (equation[margin, name, other], cell, 1 if label else -1)
        for cell, (label, *names) in enumerate(keys)
        for margin, name in enumerate(names)
        for other in ([label] if label else range(1, n_classes))
    ]
    equations, columns, signs = zip(*terms, strict=True)
    equal = LinearConstraint(sparse.coo_array((signs, (equations, columns))), 0, 0)
    first_class = np.array([label == 0 for label, *_ in keys], dtype=float)
    found = milp(
        # A little noise makes the best choice a single one, whichever solver finds it.
        [-1 - 1e-3 * uniform(*key) for key in keys],
        constraints=[equal, LinearConstraint(first_class, 0, per_class)],
        integrality=np.ones(len(keys)),
        bounds=(0, [len(cells[key]) for key in keys]),
        options={"mip_rel_gap": 0, "node_limit": 200},
    )
    counts = np.zeros(len(keys)) if found.x is None else found.x
    return sorted(row for key, size in zip(keys, counts, strict=True) for row in cells[key][: round(size)])
