"""Weights that make classes equal within strata, so that a row's stratum says nothing about its class.

A stratum is a kind of row, such as one relation or one set of shots.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

_RAKING_ROUNDS = 10


def balancing_weights(
    y: Int[np.ndarray, " row"], n_classes: int, strata: Sequence[np.ndarray] = ()
) -> Float[np.ndarray, " row"]:
    """Returns a weight for each row, under which the classes weigh the same within each stratum.

    Each array in `strata` names every row's stratum of one kind. The kinds are balanced in turn, again and
    again (raking), so the last is met exactly and the others nearly. Without any, the classes weigh the
    same overall. Rows that are already balanced get the weight 1, and the rows of a stratum that lacks a
    class get 0. The weights add up to about the number of equally weighted rows that would be worth as much.
    """
    kinds = [np.unique(kind, return_inverse=True)[1] for kind in strata or [np.zeros_like(y)]]
    weights = np.ones(len(y))
    for stratum in kinds * (_RAKING_ROUNDS if len(kinds) > 1 else 1):
        totals = np.zeros((stratum.max(initial=0) + 1, n_classes))
        np.add.at(totals, (stratum, y), weights)
        with np.errstate(divide="ignore"):  # the harmonic mean is 0 where a class is lacking
            harmonic = 1 / (1 / totals).mean(1)
        weights *= harmonic[stratum] / totals[stratum, y].clip(min=1e-12)
    return weights
