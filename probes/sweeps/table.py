"""Turns a task's scores into lines of the results table: curves, the chosen probe, and what it adds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from probes.stats import auroc, interval, resample_weights, resampled_mean, sign_flip_p
from probes.sweeps.added_value import Scores, fit_controls, gains, joined, with_joint
from probes.sweeps.tasks import Task, WeightedSplit
from wack_lens.protocol import Protocol

Series = tuple[str, int | None]  # the hook and the layer of a line
Line = tuple[str, int | None, int | None, str, float]  # hook, layer, seed, metric, value


class SeedScores(NamedTuple):
    """What the probes of one seed say on all the target's rows."""

    by_site: Float[np.ndarray, "site row class"]
    chosen: int  # the site whose accuracy is reported
    shuffled: Float[np.ndarray, "permutation row class"]  # there, after shuffling the training labels
    judged: Scores  # the probe that the verdict is about, which no test row helped to choose


def hits(task: Task, split: WeightedSplit, scores: np.ndarray) -> Float[np.ndarray, "... tested"]:
    """Returns each test row's part in the score. Their weighted mean is the accuracy, or R² for a number."""
    said, y = scores[..., split.test, :], task.target.y[split.test]
    found = said.argmax(-1) == y if task.target.classes else 1 - (said[..., 0] - y) ** 2 / (y.var() or 1.0)
    return found.astype(np.float32)


def weighted_mean(task: Task, values: Sequence[Float[np.ndarray, "... tested"]]) -> Float[np.ndarray, "..."]:
    """Returns the mean over seeds of the weighted mean of each seed's `values` on its test rows."""
    return resampled_mean(values, [split.test_weights[None] for split in task.splits])[..., 0]


def task_lines(
    task: Task, sites: Sequence[Series], seeds: Sequence[SeedScores], protocol: Protocol
) -> Iterator[Line]:
    """Fits the task's controls, and yields all its lines: each seed's, and then those of all seeds."""
    target, metric = task.target, "accuracy" if task.target.classes else "r2"
    by_seed: dict[str, list[np.ndarray]] = defaultdict(list)  # each seed's values on its test rows
    for split, seed, fitted in zip(task.splits, seeds, fit_controls(task), strict=True):
        alone, with_probe = (joined(task, split, [*fitted.values(), *more]) for more in ([], [seed.judged]))
        by_seed["added_value"].append(gains(alone, with_probe, target.y)[split.test])
        by_seed["added_accuracy"].append(hits(task, split, with_probe) - hits(task, split, alone))
        # The sites, the chosen one and the controls are all scored alike, as one stack.
        controls = with_joint(fitted, alone)
        names = ["best", *(f"control:{name}" for name in (*controls, "shuffled", "chance"))]
        series = [*sites, *((name, None) for name in names)]
        stack = np.concatenate([seed.by_site, [seed.by_site[seed.chosen], *controls.values()]])
        y, weights, shuffled = target.y[split.test], split.test_weights, hits(task, split, seed.shuffled)
        chance = np.bincount(y, weights).max() / weights.sum() if target.classes else 0.0
        every_hit = np.vstack([hits(task, split, stack), shuffled.mean(0), np.full(len(y), chance)])
        by_seed["hits"].append(every_hit)
        by_seed["shuffled"].append(shuffled)
        metrics = _ranking(task, split, seed, stack, protocol)
        for name, values in ((metric, np.average(every_hit, -1, weights).round(12)), *metrics.items()):
            yield from ((*key, split.seed, name, value) for key, value in zip(series, values, strict=False))
        yield (*sites[seed.chosen], split.seed, "selected", 1.0)
        if "auroc" in metrics:
            said = seed.by_site[seed.chosen, split.test].argmax(-1)
            for (i, true), (j, guess) in product(enumerate(target.classes), repeat=2):
                yield "best", None, split.seed, f"confusion:{true}>{guess}", np.sum((y == i) & (said == j))
    yield from _over_seeds(task, series, by_seed, metric, protocol)


def _over_seeds(
    task: Task, series: list[Series], by_seed: dict[str, list[np.ndarray]], metric: str, protocol: Protocol
) -> Iterator[Line]:
    """Yields the lines that have no seed: the intervals, and what the chosen probe adds to its controls."""
    target, splits, best = task.target, task.splits, series.index(("best", None))
    draws = resample_weights(list(target.groups), splits[0].seed)
    drawn = [draws[:, split.test] * split.test_weights for split in splits]
    mean, bounds = weighted_mean(task, by_seed["hits"]), interval(resampled_mean(by_seed["hits"], drawn))
    # What matters of the shuffled control, the last series but one, is how far a permutation can stray.
    spread = 1.96 * weighted_mean(task, by_seed["shuffled"]).std(ddof=1)
    bounds[:, -2] = min(bounds[0, -2], mean[-2] - spread), max(bounds[1, -2], mean[-2] + spread)
    for (hook, layer), low, high in zip(series, *bounds, strict=True):
        if protocol.full_metrics or hook == "control:shuffled":
            yield hook, layer, None, f"{metric}_low", low
            yield hook, layer, None, f"{metric}_high", high

    rival = best + 1 + int(mean[best + 1 :].argmax())
    by_seed["margin"] = [found[best] - found[rival] for found in by_seed["hits"]]
    totals = {"rows_per_class": target.counts(np.arange(len(target.y))).min()}
    totals["unbalanced_relations"] = not all(split.within_relations for split in splits)
    for name in ("margin", "added_value", "added_accuracy"):
        low, high = interval(resampled_mean(by_seed[name], drawn))
        totals |= {name: weighted_mean(task, by_seed[name]), f"{name}_low": low, f"{name}_high": high}
    tested = np.concatenate([split.test for split in splits])
    weighted = np.concatenate(by_seed["added_value"]) * np.concatenate([s.test_weights for s in splits])
    totals["p_uncorrected"] = sign_flip_p(weighted, list(target.groups[tested]), splits[0].seed)
    yield from (("best", None, None, name, float(value)) for name, value in totals.items())


def _ranking(
    task: Task, split: WeightedSplit, seed: SeedScores, stack: np.ndarray, protocol: Protocol
) -> dict[str, np.ndarray]:
    """Returns one seed's metrics of ranking, each with a value for as many series as it applies to."""
    target, tested, found = task.target, stack[:, split.test], {}
    if target.paired:
        lean = tested[..., 1] - tested[..., 0]
        found["pair_accuracy"] = (np.sign(lean[:, 1::2] - lean[:, ::2]).mean(-1) + 1) / 2
    if target.classes and len(split.validation):
        found["validation_auroc"] = auroc(seed.by_site[:, split.validation], target.y[split.validation])
    if target.classes and (protocol.full_metrics or target.paired):
        labels = target.y[split.test], split.test_weights
        shuffled = auroc(seed.shuffled[:, split.test], *labels).mean()
        found["auroc"] = np.append(auroc(tested, *labels), [shuffled, 0.5])
    return found
