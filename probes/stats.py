"""The one AUROC, bootstrap, interval, test and correction."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import binomtest, rankdata

RESAMPLES = 2000
ALPHA = 0.05


def auroc(scores: Float[np.ndarray, "... row class"], y: Int[np.ndarray, " row"]) -> Float[np.ndarray, "..."]:
    """The mean over classes of one against the rest; with two classes, the usual AUROC."""
    return np.mean([binary_auroc(scores[..., k], y == k) for k in range(scores.shape[-1])], axis=0)


def binary_auroc(
    scores: Float[np.ndarray, "... row"],
    positive: Bool[np.ndarray, " row"],
    weights: Float[np.ndarray, "... row"] | None = None,
) -> Float[np.ndarray, "..."]:
    """How often a positive row scores above a negative one. With `resample_weights`, for each resample."""
    order = scores.argsort(-1)
    below, up_to = (rankdata(scores, how, axis=-1).astype(int) for how in ("min", "max"))
    order, below, up_to, counts = np.broadcast_arrays(
        order, below - 1, up_to, 1.0 if weights is None else weights
    )
    negatives = np.take_along_axis(counts * ~positive, order, -1).cumsum(-1, dtype=float)
    negatives = np.concatenate([np.zeros_like(negatives[..., :1]), negatives], -1)
    beaten = (np.take_along_axis(negatives, below, -1) + np.take_along_axis(negatives, up_to, -1)) / 2
    with np.errstate(invalid="ignore"):  # a resample can miss a class
        return (counts * positive * beaten).sum(-1) / ((counts * positive).sum(-1) * negatives[..., -1])


def resample_weights(groups: Sequence[str], seed: int) -> Float[np.ndarray, "resample row"]:
    """How often each row is drawn when whole groups are drawn with replacement."""
    names, group_of = np.unique(groups, return_inverse=True)
    draws = np.random.default_rng(abs(seed)).multinomial(
        len(names), np.full(len(names), 1 / len(names)), RESAMPLES
    )
    return draws.astype(np.float32)[:, group_of]


def resampled_mean(
    values: Sequence[Float[np.ndarray, "... tested"]],
    tested: Sequence[Int[np.ndarray, " tested"]],
    weights: Float[np.ndarray, "resample row"],
) -> Float[np.ndarray, "... resample"]:
    """The mean over seeds. One draw weighs a question alike in every seed that tests it.

    Two classifiers under the same `weights` are paired, so their difference has an interval too.
    """
    drawn = [weights[:, rows] for rows in tested]
    with np.errstate(invalid="ignore"):  # a draw can miss a tiny test set altogether
        return np.mean([v @ w.T / w.sum(1) for v, w in zip(values, drawn, strict=True)], axis=0)


def interval(resampled: Float[np.ndarray, "... resample"]) -> Float[np.ndarray, "2 ..."]:
    return np.nanquantile(resampled, [0.025, 0.975], axis=-1)


def mean_interval(
    values: Float[np.ndarray, " row"], groups: Sequence[str], seed: int
) -> tuple[float, float, float]:
    """The mean, and its 95% interval from resampling whole groups."""
    resampled = resampled_mean([values], [np.arange(len(values))], resample_weights(groups, seed))
    low, high = interval(resampled)
    return float(np.mean(values)), float(low), float(high)


def share(hits: int, total: int) -> dict[str, float]:
    """A share with its 95% Wilson interval."""
    low, high = binomtest(int(hits), int(total)).proportion_ci(method="wilson") if total else (np.nan, np.nan)
    return {"share": hits / total if total else np.nan, "share_low": low, "share_high": high, "rows": total}


def share_text(found: dict[str, float]) -> str:
    if not found["rows"]:
        return "none of 0"
    return (
        f"{found['share']:.0%} ({found['share_low']:.0%} to {found['share_high']:.0%}) of {found['rows']:,}"
    )


def points(gap: float, low: float, high: float) -> str:
    return f"{100 * gap:+.1f} points, 95% interval {100 * low:+.1f} to {100 * high:+.1f}"


def sign_flip_p(differences: Float[np.ndarray, " row"], groups: Sequence[str], seed: int) -> float:
    """The one-sided p-value that the differences, summed within each group, lie above 0."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], differences)
    if sums.sum() <= 0:
        return 1.0
    signs = np.random.default_rng(abs(seed)).integers(0, 2, (RESAMPLES * 2, len(sums)), dtype=np.int8) * 2 - 1
    sampled = (1 + np.sum(signs @ sums >= sums.sum() * (1 - 1e-12))) / (1 + len(signs))
    # Hoeffding's bound is never below the exact value, and reaches further down than sampling can.
    return float(min(sampled, np.exp(-(sums.sum() ** 2) / (2 * sums @ sums))))


def holm(p_values: Sequence[float]) -> Float[np.ndarray, " test"]:
    """Corrected for their number. A NaN is no test."""
    corrected = np.array(p_values, dtype=float)
    order = np.argsort(corrected)[: np.sum(~np.isnan(corrected))]
    corrected[order] = np.maximum.accumulate(corrected[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
