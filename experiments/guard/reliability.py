"""A detector on some questions: its ranking, its probabilities, and what the router can answer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.figure import Figure
from scipy.special import expit, logit

from probes.guard.detection.files import DetectorFile
from probes.guard.detection.training import FOLDS, POOLED, Example, fit_rescaling
from probes.guard.routing import Outcomes, choose_threshold
from probes.plots.style import COLOURS, MARKERS, house_style, save_figure
from probes.splits import folds_of
from probes.stats import binary_auroc, interval, resample_weights, share

ERROR_RATES = (0.1, 0.2, 0.3, 0.5)
BINS = 10
AFTER, BEFORE, LOGPROB = "detector after the answer", "detector before the answer", "log-probability"

Record = dict[str, Any]  # method, measure, value, low, high and rows
Trust = Float[np.ndarray, " row"]
Right = Bool[np.ndarray, " row"]


def record(method: str, measure: str, value: float, limits: Iterable[float], rows: int) -> Record:
    low, high = map(float, limits)
    return {
        "method": method,
        "measure": measure,
        "value": float(value),
        "low": low,
        "high": high,
        "rows": rows,
    }


def share_record(method: str, measure: str, hits: int, total: int) -> Record:
    found = share(hits, total)
    return record(method, measure, found["share"], (found["share_low"], found["share_high"]), int(total))


def signals_of(
    detector: DetectorFile, examples: Sequence[Example], setting: str = POOLED
) -> dict[str, Trust]:
    readings = [example.reading for example in examples]
    return {
        AFTER: detector.scorers[f"{setting}/post"].probabilities(readings)[:, 0],
        BEFORE: detector.scorers[f"{setting}/pre"].probabilities(readings)[:, 0],
        LOGPROB: np.array([reading.logprob if reading.mean else -np.inf for reading in readings]),
        "first token's log-probability": np.array([reading.top_logprob for reading in readings]),
        "entropy": np.array([-reading.entropy for reading in readings]),
    }


def auroc_records(
    signals: Mapping[str, Trust], right: Right, ids: Sequence[str], seed: int
) -> Iterator[Record]:
    """Each signal's AUROC, and its paired lead over the log-probability's."""
    weights = np.vstack([np.ones(len(right)), resample_weights(ids, seed)])
    areas = {name: binary_auroc(trust, right, weights) for name, trust in signals.items()}
    for name, area in areas.items():
        leads = {} if name == LOGPROB else {"AUROC lead": area - areas[LOGPROB]}
        for measure, values in {"AUROC": area, **leads}.items():
            limits = (np.nan, np.nan) if np.isnan(values).all() else interval(values[1:])
            yield record(name, measure, values[0], limits, len(right))


def calibration_error(
    trust: Trust, right: Right, weights: Float[np.ndarray, "... row"] | None = None
) -> Float[np.ndarray, "..."]:
    """The mean gap between probability and frequency, over bins of equal width. Noise alone adds to it."""
    weights = np.ones(len(trust)) if weights is None else weights
    in_bin = (trust * BINS).astype(int).clip(max=BINS - 1)[:, None] == np.arange(BINS)
    return np.abs(weights @ (in_bin * (right - trust)[:, None])).sum(-1) / weights.sum(-1)


def recalibrated_out_of_fold(trust: Trust, right: Right, ids: Sequence[str], seed: int) -> Trust:
    folds, log_odds = folds_of([0] * len(ids), ids, FOLDS, seed), logit(trust.clip(1e-9, 1 - 1e-9))
    found = np.empty(len(ids))
    for fold in np.unique(folds):
        scale, shift = fit_rescaling(log_odds[folds != fold], right[folds != fold])
        found[folds == fold] = expit(scale * log_odds[folds == fold] + shift)
    return found


def calibration_records(
    detector: DetectorFile, examples: Sequence[Example], is_ordering: Right
) -> Iterator[Record]:
    """`detector` is not yet calibrated on the examples."""
    signals, right = signals_of(detector, examples), np.array([example.right for example in examples])
    ids, seed = [example.question for example in examples], detector.seed
    yield share_record("the model", "answers right", right.sum(), len(right))
    yield from auroc_records(signals, right, ids, seed)
    for name, trust in _both_scales(signals[AFTER], right, ids, seed).items():
        # Resampling adds noise, and so error: the interval is the spread about the value itself.
        value, resampled = (
            calibration_error(trust, right),
            calibration_error(trust, right, resample_weights(ids, seed)),
        )
        limits = (interval(resampled) - np.median(resampled) + value).clip(min=0)
        yield record(name, "calibration error", float(value), limits, len(ids))
    for rate in ERROR_RATES:
        for name in (AFTER, LOGPROB):
            outcomes = Outcomes(signals[name], ~right)
            threshold = choose_threshold(outcomes.at(is_ordering), outcomes.at(~is_ordering), rate)
            yield share_record(
                name, f"answered at {rate:.0%} errors", (signals[name] >= threshold).sum(), len(ids)
            )


def _both_scales(trust: Trust, right: Right, ids: Sequence[str], seed: int) -> dict[str, Trust]:
    return {"as it was": trust, "calibrated, out of fold": recalibrated_out_of_fold(trust, right, ids, seed)}


def draw_reliability(detector: DetectorFile, examples: Sequence[Example], path: Path) -> None:
    """Bins of equally many answers, with 95% intervals."""
    signals, right = signals_of(detector, examples), np.array([example.right for example in examples])
    ids, n_bins = [example.question for example in examples], int(np.clip(len(examples) // 30, 3, BINS))
    with house_style():
        figure = Figure(figsize=(7.4, 3.9), layout="constrained")
        for axis, signal in zip(figure.subplots(1, 2, sharey=True), (BEFORE, AFTER), strict=True):
            axis.plot([0, 1], [0, 1], color="0.7", linewidth=1)
            for number, (name, trust) in enumerate(
                _both_scales(signals[signal], right, ids, detector.seed).items()
            ):
                bins = np.array_split(trust.argsort(), n_bins)
                shares = [share(right[rows].sum(), len(rows)) for rows in bins]
                middle, low, high = (
                    np.array([s[f"share{end}"] for s in shares]) for end in ("", "_low", "_high")
                )
                axis.errorbar(
                    [trust[rows].mean() for rows in bins],
                    middle,
                    np.abs([middle - low, high - middle]),
                    label=f"{name} (error {calibration_error(trust, right):.2f})",
                    color=COLOURS[1 - number],
                    marker=MARKERS[number],
                    markersize=4,
                    linewidth=1,
                )
            axis.set(title=signal, xlabel="probability of correct", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
            axis.legend(loc="upper left")
        figure.axes[0].set_ylabel(f"share of answers right ({len(examples):,} questions)")
    save_figure(figure, path)
