"""Scores a detector on some questions: its ranking, its probabilities, and how much the router can answer."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit, logit

from probes.guard.detection.files import DetectorFile
from probes.guard.detection.scorer import POOLED, Mask
from probes.guard.detection.training import FOLDS, Observation, fit_rescaling
from probes.guard.routing import Outcomes, choose_threshold
from probes.plots.style import COLOURS, MARKERS, new_figure
from probes.splits import cross_validation
from probes.stats import binary_auroc, interval, resample_weights, share

ERROR_RATES = (0.1, 0.2, 0.3, 0.5)
BINS = 10
AFTER, BEFORE, LOGPROB = "detector after the answer", "detector before the answer", "log-probability"

Estimate = dict[str, Any]  # a row of a table: method, measure, value, its interval's low and high, and rows
Trust = Float[np.ndarray, " row"]  # any signal that is higher where an answer is likelier to be right
Signals = dict[str, Trust]  # by name


def estimate(method: str, measure: str, value: float, limits: Iterable[float], rows: int) -> Estimate:
    figures = dict(zip(("value", "low", "high"), map(float, (value, *limits)), strict=True))
    return {"method": method, "measure": measure, **figures, "rows": rows}


def share_estimate(method: str, measure: str, hits: int, total: int) -> Estimate:
    found = share(hits, total)
    return estimate(method, measure, found["share"], (found["share_low"], found["share_high"]), int(total))


def signals_of(detector: DetectorFile, observations: Sequence[Observation], setting: str = POOLED) -> Signals:
    """Returns the detector's probabilities of correct, and the model's own signals of confidence, by name."""
    features = [seen.features for seen in observations]
    return {
        AFTER: detector.predict(features, "post", setting)[:, 0],
        BEFORE: detector.predict(features, "pre", setting)[:, 0],
        LOGPROB: np.array([row.logprob if row.after else -np.inf for row in features]),
        "first token's log-probability": np.array([row.top_logprob for row in features]),
        "entropy": np.array([-row.entropy for row in features]),
    }


def auroc_estimates(signals: Signals, right: Mask, ids: Sequence[str], seed: int) -> Iterator[Estimate]:
    """Yields each signal's AUROC, and its paired lead over the log-probability's."""
    weights = np.vstack([np.ones(len(right)), resample_weights(ids, seed)])
    areas = {name: binary_auroc(trust, right, weights) for name, trust in signals.items()}
    for name, area in areas.items():
        leads = {} if name == LOGPROB else {"AUROC lead": area - areas[LOGPROB]}
        for measure, values in {"AUROC": area, **leads}.items():
            limits = (np.nan, np.nan) if np.isnan(values).all() else interval(values[1:])
            yield estimate(name, measure, values[0], limits, len(right))


def calibration_error(trust: Trust, right: Mask, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns the mean gap between probability and frequency, over bins of equal width.

    Sampling noise alone adds to it. With `resample_weights`, there is a value for each resample.
    """
    weights = np.ones(len(trust)) if weights is None else weights
    in_bin = (trust * BINS).astype(int).clip(max=BINS - 1)[:, None] == np.arange(BINS)
    return np.abs(weights @ (in_bin * (right - trust)[:, None])).sum(-1) / weights.sum(-1)


def calibration_estimates(
    detector: DetectorFile, observations: Sequence[Observation], is_ordering: Mask, is_familiar: Mask
) -> Iterator[Estimate]:
    """Yields the table that `calibrate` prints. `detector` is not yet calibrated on the observations."""
    signals, right = signals_of(detector, observations), np.array([seen.right for seen in observations])
    ids, seed = [seen.row.id for seen in observations], detector.builder.seed
    yield share_estimate("the model", "answers right", right.sum(), len(right))
    yield from auroc_estimates(signals, right, ids, seed)
    for name, trust in _before_and_after(signals[AFTER], right, ids, seed).items():
        value = calibration_error(trust, right)
        resampled = calibration_error(trust, right, resample_weights(ids, seed))
        # Resampling adds noise, and so error. The interval is therefore its spread, moved to the value.
        limits = (interval(resampled) - np.median(resampled) + value).clip(min=0)
        yield estimate(name, "calibration error", float(value), limits, len(ids))
    for rate in ERROR_RATES:
        for name in (AFTER, LOGPROB):
            outcomes = Outcomes(signals[name], ~right)
            threshold = choose_threshold(outcomes[is_ordering], outcomes[~is_ordering & is_familiar], rate)
            n_answered = (is_familiar & (signals[name] >= threshold)).sum()
            yield share_estimate(name, f"answered at {rate:.0%} errors", n_answered, len(ids))


def _before_and_after(trust: Trust, right: Mask, ids: Sequence[str], seed: int) -> Signals:
    """Returns the probabilities as they were, and calibrated, each by a fit on the other folds."""
    log_odds, calibrated = logit(trust.clip(1e-9, 1 - 1e-9)), trust.copy()
    for fitted, held_out in cross_validation(ids, FOLDS, seed):
        scale, shift = fit_rescaling(log_odds[fitted], right[fitted])
        calibrated[held_out] = expit(scale * log_odds[held_out] + shift)
    return {"as it was": trust, "calibrated, out of fold": calibrated}


def draw_reliability(detector: DetectorFile, observations: Sequence[Observation], path: Path) -> None:
    """Draws the share of right answers against their probability, in equal bins with 95% intervals."""
    signals, right = signals_of(detector, observations), np.array([seen.right for seen in observations])
    ids, n_bins = [seen.row.id for seen in observations], int(np.clip(len(right) // 30, 3, BINS))
    with new_figure(7.4, 3.9, path) as figure:
        for axis, signal in zip(figure.subplots(1, 2, sharey=True), (BEFORE, AFTER), strict=True):
            axis.plot([0, 1], [0, 1], color="0.7", linewidth=1)
            scales = _before_and_after(signals[signal], right, ids, detector.builder.seed)
            for number, (name, trust) in enumerate(scales.items()):
                bins = np.array_split(trust.argsort(), n_bins)
                shares = pd.DataFrame(share(right[rows].sum(), len(rows)) for rows in bins)
                errors = shares[["share_low", "share_high"]].sub(shares["share"], axis=0).abs().T
                label = f"{name} (error {calibration_error(trust, right):.2f})"
                style = {"color": COLOURS[1 - number], "marker": MARKERS[number], "ms": 4, "lw": 1}
                means = [trust[rows].mean() for rows in bins]
                axis.errorbar(means, shares["share"], errors, label=label, **style)
            axis.set(title=signal, xlabel="probability of correct", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
            axis.legend(loc="upper left")
        figure.axes[0].set_ylabel(f"share of answers right ({len(right):,} questions)")
