"""Turns a task's scores into lines of the results table: curves, the chosen probe, and what it adds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from probes.stats import auroc, interval, resample_weights, resampled_mean, sign_flip_p
from probes.sweeps.added_value import JOINT, FittedControls, Outputs, gains, reported, with_probe
from probes.sweeps.tasks import Scores, Task, Trial
from wack_lens.balance import balancing_weights
from wack_lens.protocol import Protocol

Series = tuple[str, int | None]  # the hook and the layer of a line
Line = tuple[str, int | None, int | None, str, float]  # hook, layer, seed, metric, value
BySeed = dict[str, list[np.ndarray]]  # for each thing that is averaged, each seed's values on its test rows

MIN_RELATION_ROWS = 5  # of each class, for a relation to get a result of its own


class Outcome(NamedTuple):
    """What the probes and the controls of one trial say on the target's rows."""

    trial: Trial
    by_site: Float[np.ndarray, "site row class"]
    merits: Float[np.ndarray, " site"]
    chosen: list[int]  # for each fold, the site whose accuracy is reported
    best: Outputs  # of those sites
    shuffled: Float[np.ndarray, "permutation row class"]  # there, after shuffling the training labels
    judged: Scores  # the probe that the verdict is about, which no test row helped to choose
    controls: FittedControls


def hits(task: Task, trial: Trial, scores: np.ndarray) -> Float[np.ndarray, "... tested"]:
    """Returns each test row's part in the score. Their weighted mean is the accuracy, or R² for a number."""
    said, y = scores[..., trial.test, :], task.target.y[trial.test]
    found = said.argmax(-1) == y if task.target.classes else 1 - (said[..., 0] - y) ** 2 / (y.var() or 1.0)
    return found.astype(np.float32)


def weighted_mean(task: Task, values: Sequence[Float[np.ndarray, "... tested"]]) -> Float[np.ndarray, "..."]:
    """Returns the mean over seeds of the weighted mean of each seed's `values` on its test rows."""
    return resampled_mean(values, [trial.test_weights[None] for trial in task.trials])[..., 0]


def task_lines(
    task: Task, sites: Sequence[Series], outcomes: Sequence[Outcome], protocol: Protocol
) -> Iterator[Line]:
    """Yields all of a task's lines: each seed's, and then those of all seeds."""
    target, metric = task.target, "accuracy" if task.target.classes else "r2"
    by_seed: BySeed = defaultdict(list)
    for outcome in outcomes:
        trial, controls = outcome.trial, reported(outcome.controls)
        alone, both = (
            outcome.controls[JOINT].tested,
            with_probe(task, trial, outcome.controls, outcome.judged),
        )
        by_seed["added_value"].append(gains(alone, both, target.y)[trial.test])
        by_seed["joint_accuracy"].append(hits(task, trial, alone))
        by_seed["added_accuracy"].append(hits(task, trial, both) - hits(task, trial, alone))
        by_seed["accuracy"].append(hits(task, trial, outcome.best))
        # The sites, the chosen one and the controls are all scored alike, as one stack.
        names = ["best", *(f"control:{name}" for name in (*controls, "shuffled", "chance"))]
        series = [*sites, *((name, None) for name in names)]
        stack = np.concatenate([outcome.by_site, [outcome.best, *controls.values()]])
        y, weights, shuffled = target.y[trial.test], trial.test_weights, hits(task, trial, outcome.shuffled)
        chance = np.bincount(y, weights).max() / weights.sum() if target.classes else 0.0
        every_hit = np.vstack([hits(task, trial, stack), shuffled.mean(0), np.full(len(y), chance)])
        by_seed["hits"].append(every_hit)
        by_seed["shuffled"].append(shuffled)
        metrics = _ranking(task, outcome, stack, protocol)
        for name, values in ((metric, np.average(every_hit, -1, weights).round(12)), *metrics.items()):
            yield from ((*key, trial.seed, name, value) for key, value in zip(series, values, strict=False))
        for site, folds in Counter(outcome.chosen).most_common():
            yield (*sites[site], trial.seed, "selected", folds / len(outcome.chosen))
        if "auroc" in metrics:
            said = outcome.best[trial.test].argmax(-1)
            for (i, true), (j, guess) in product(enumerate(target.classes), repeat=2):
                yield "best", None, trial.seed, f"confusion:{true}>{guess}", np.sum((y == i) & (said == j))
    draws = resample_weights(list(target.groups), task.trials[0].seed)
    drawn = [draws[:, trial.test] * trial.test_weights for trial in task.trials]
    yield from _over_seeds(task, series, by_seed, drawn, metric, protocol)
    for relation in () if target.relations is None or not protocol.folds else np.unique(target.relations):
        found = _of_relation(task, relation, outcomes, by_seed, draws)
        yield from (
            ("best", None, None, f"relation_{name}:{relation}", value) for name, value in found.items()
        )


def _over_seeds(
    task: Task,
    series: list[Series],
    by_seed: BySeed,
    drawn: list[np.ndarray],
    metric: str,
    protocol: Protocol,
) -> Iterator[Line]:
    """Yields the lines that have no seed: the intervals, and what the chosen probe adds to its controls."""
    target, trials, best = task.target, task.trials, series.index(("best", None))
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
    totals = {"rows_per_class": target.counts(target.scored(np.arange(len(target.y)))).min()}
    totals["unbalanced_relations"] = not all(trial.within_relations for trial in trials)
    totals |= {} if task.is_main is None else {"main": task.is_main}
    for name in ("margin", "added_value", "added_accuracy"):
        low, high = interval(resampled_mean(by_seed[name], drawn))
        totals |= {name: weighted_mean(task, by_seed[name]), f"{name}_low": low, f"{name}_high": high}
    tested = np.concatenate([trial.test for trial in trials])
    weighted = np.concatenate(by_seed["added_value"]) * np.concatenate([t.test_weights for t in trials])
    totals["p_uncorrected"] = sign_flip_p(weighted, list(target.groups[tested]), trials[0].seed)
    yield from (("best", None, None, name, float(value)) for name, value in totals.items())


def _of_relation(
    task: Task, relation: str, outcomes: Sequence[Outcome], by_seed: BySeed, draws: np.ndarray
) -> dict[str, float]:
    """Returns the chosen probe's scores on one relation's rows, or nothing if those are too few.

    It needs cross-fitting, under which every seed tests the same rows.
    """
    target, test = task.target, task.trials[0].test
    inside = np.flatnonzero(np.asarray(target.relations)[test] == relation)
    rows, size = test[inside], target.counts(test[inside]).min()
    if size < MIN_RELATION_ROWS:
        return {}
    weights, found = balancing_weights(target.y[rows], len(target.classes)), {"rows_per_class": float(size)}
    means = {
        name: np.mean(by_seed[name], 0)[inside] for name in ("accuracy", "joint_accuracy", "added_value")
    }
    found |= {name: np.average(values, weights=weights) for name, values in means.items()}
    found["low"], found["high"] = interval(resampled_mean([means["accuracy"]], [draws[:, rows] * weights]))
    return found | {"auroc": auroc(np.array([said.best[rows] for said in outcomes]), target.y[rows]).mean()}


def _ranking(task: Task, outcome: Outcome, stack: np.ndarray, protocol: Protocol) -> dict[str, np.ndarray]:
    """Returns one seed's metrics of ranking, each with a value for as many series as it applies to."""
    target, trial, found = task.target, outcome.trial, {}
    tested = stack[:, trial.test]
    if target.paired:
        lean = tested[..., 1] - tested[..., 0]
        found["pair_accuracy"] = (np.sign(lean[:, 1::2] - lean[:, ::2]).mean(-1) + 1) / 2
    if target.classes and not task.chooses_by_test:
        found["validation_auroc"] = outcome.merits
    if target.classes and (protocol.full_metrics or target.paired):
        labels = target.y[trial.test], trial.test_weights
        shuffled = auroc(outcome.shuffled[:, trial.test], *labels).mean()
        found["auroc"] = np.append(auroc(tested, *labels), [shuffled, 0.5])
    return found
