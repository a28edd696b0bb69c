"""AUROC, and a bootstrap that resamples questions."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import rankdata

RESAMPLES = 2000


def auroc(scores: Float[np.ndarray, "... row class"], y: Int[np.ndarray, " row"]) -> Float[np.ndarray, "..."]:
    """The mean over classes of one against the rest; with two classes, the usual AUROC."""
    member = y[:, None] == np.arange(scores.shape[-1])
    size = member.sum(0)
    wins = (rankdata(scores, axis=-2) * member).sum(-2) - size * (size + 1) / 2
    return (wins / (size * (len(y) - size))).mean(-1)


def resample_weights(groups: Sequence[str], seed: int) -> Float[np.ndarray, "resample row"]:
    """How often each row is drawn when whole groups are drawn with replacement."""
    names, group_of = np.unique(groups, return_inverse=True)
    draws = np.random.default_rng(abs(seed)).multinomial(
        len(names), np.full(len(names), 1 / len(names)), RESAMPLES
    )
    return draws.astype(np.float32)[:, group_of]


def resampled_accuracy(
    right: Sequence[Float[np.ndarray, "... tested"]],
    tested: Sequence[Int[np.ndarray, " tested"]],
    weights: Float[np.ndarray, "resample row"],
) -> Float[np.ndarray, "... resample"]:
    """The mean over seeds. One draw weighs a question alike in every seed that tests it.

    Two classifiers under the same `weights` are paired, so their difference has an interval too.
    """
    drawn = [weights[:, rows] for rows in tested]
    with np.errstate(invalid="ignore"):  # a draw can miss a tiny test set altogether
        return np.mean([own @ w.T / w.sum(1) for own, w in zip(right, drawn, strict=True)], axis=0)


def interval(resampled: Float[np.ndarray, "... resample"]) -> Float[np.ndarray, "2 ..."]:
    return np.nanquantile(resampled, [0.025, 0.975], axis=-1)
