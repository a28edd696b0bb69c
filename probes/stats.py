"""The statistics that every score uses: AUROC, bootstrap intervals, a paired test and its correction."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import binomtest

RESAMPLES = 2000
ALPHA = 0.05


def auroc(
    scores: Float[np.ndarray, "... row class"], y: Int[np.ndarray, " row"], weights: np.ndarray | None = None
) -> Float[np.ndarray, "..."]:
    """Returns the mean AUROC of each class against the rest. With two classes, that is the usual AUROC."""
    classes = [1] if scores.shape[-1] == 2 else range(scores.shape[-1])
    return np.mean([binary_auroc(scores[..., k], y == k, weights) for k in classes], axis=0)


def binary_auroc(
    scores: Float[np.ndarray, "... row"],
    positive: Bool[np.ndarray, " row"],
    weights: Float[np.ndarray, "... row"] | None = None,
) -> Float[np.ndarray, "..."]:
    """Returns how often a positive row scores above a negative one, counting a tie as half.

    Unlike scikit-learn's, it takes many rows of `scores` or of `weights` at once. With the result of
    `resample_weights`, it gives an AUROC for each resample.
    """
    order = scores.argsort(-1)
    ranked, positive = np.take_along_axis(scores, order, -1), positive[order]
    order, counts = np.broadcast_arrays(order, 1.0 if weights is None else weights)
    counts = np.take_along_axis(counts, order, -1)
    up_to = (counts * ~positive).cumsum(-1, dtype=float)  # the weight of the negatives so far
    # Among equal scores, each row takes the count before the first of them and the count after the last.
    is_first = (ranked != np.roll(ranked, 1, -1)) | (np.arange(ranked.shape[-1]) == 0)
    below = np.maximum.accumulate(np.where(is_first, up_to - counts * ~positive, 0), -1)
    after = np.where(np.roll(is_first, -1, -1), up_to, np.inf)
    beaten = (below + np.minimum.accumulate(after[..., ::-1], -1)[..., ::-1]) / 2
    with np.errstate(invalid="ignore"):  # a resample can miss a class
        return (counts * positive * beaten).sum(-1) / ((counts * positive).sum(-1) * up_to[..., -1])


def resample_weights(groups: Sequence[str], seed: int) -> Float[np.ndarray, "resample row"]:
    """Returns how often each row is drawn in each bootstrap resample, which draws whole groups."""
    names, group_of = np.unique(groups, return_inverse=True)
    chances = np.full(len(names), 1 / len(names))
    draws = np.random.default_rng(abs(seed)).multinomial(len(names), chances, RESAMPLES)
    return draws.astype(np.float32)[:, group_of]


def resampled_mean(
    values: Sequence[Float[np.ndarray, "... tested"]],
    drawn: Sequence[Float[np.ndarray, "resample tested"]],
) -> Float[np.ndarray, "... resample"]:
    """Returns, for each resample, the mean over seeds of the weighted mean of each seed's `values`.

    `drawn` holds each seed's columns of one result of `resample_weights`, so a resample weighs a question
    alike in every seed that tests it. Two classifiers under the same `drawn` are paired, so their
    difference has an interval too.
    """
    with np.errstate(invalid="ignore"):  # a draw can miss a tiny test set altogether
        return np.mean([v @ w.T / w.sum(1) for v, w in zip(values, drawn, strict=True)], axis=0)


def interval(resampled: Float[np.ndarray, "... resample"]) -> Float[np.ndarray, "2 ..."]:
    """Returns the two ends of the 95% interval."""
    return np.nanquantile(resampled, [0.025, 0.975], axis=-1)


def mean_interval(
    values: Float[np.ndarray, " row"], groups: Sequence[str], seed: int
) -> tuple[float, float, float]:
    """Returns the mean, and its 95% interval from resampling whole groups."""
    low, high = interval(resampled_mean([values], [resample_weights(groups, seed)]))
    return float(np.mean(values)), float(low), float(high)


def share(hits: int, total: int) -> dict[str, float]:
    """Returns `hits / total` with its 95% Wilson interval, and the total as `rows`."""
    low, high = binomtest(int(hits), int(total)).proportion_ci(method="wilson") if total else (np.nan, np.nan)
    return {"share": hits / total if total else np.nan, "share_low": low, "share_high": high, "rows": total}


def share_text(found: dict[str, float]) -> str:
    """Returns the result of `share` as text, such as "40% (31% to 50%) of 100"."""
    if not found["rows"]:
        return "none of 0"
    return "{share:.0%} ({share_low:.0%} to {share_high:.0%}) of {rows:,}".format_map(found)


def points(gap: float, low: float, high: float) -> str:
    """Returns a difference between two shares, and its interval, as text in percentage points."""
    return f"{100 * gap:+.1f} points, 95% interval {100 * low:+.1f} to {100 * high:+.1f}"


def sign_flip_p(differences: Float[np.ndarray, " row"], groups: Sequence[str], seed: int) -> float:
    """Returns the one-sided p-value that paired differences, summed within each group, lie above 0."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], differences)
    if sums.sum() <= 0:
        return 1.0
    signs = np.random.default_rng(abs(seed)).integers(0, 2, (RESAMPLES * 2, len(sums)), dtype=np.int8) * 2 - 1
    sampled = (1 + np.sum(signs @ sums >= sums.sum() * (1 - 1e-12))) / (1 + len(signs))
    # Hoeffding's bound is never below the exact value, and reaches further down than sampling can.
    return float(min(sampled, np.exp(-(sums.sum() ** 2) / (2 * sums @ sums))))


def holm(p_values: Sequence[float]) -> Float[np.ndarray, " test"]:
    """Returns the p-values, corrected for their number by Holm's method. A NaN does not count as a test."""
    corrected = np.array(p_values, dtype=float)
    order = corrected.argsort()[: np.count_nonzero(~np.isnan(corrected))]
    corrected[order] = np.maximum.accumulate(corrected[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
