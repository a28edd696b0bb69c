"""From a task's scores to rows of the tidy table: curves, the chosen probe, and what it adds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from probes.stats import auroc, interval, resample_weights, resampled_mean, sign_flip_p
from probes.sweeps.evidence import Evidence, quality
from probes.sweeps.results import head_series
from probes.sweeps.tasks import Task
from wack_lens.models.hook_names import split_name
from wack_lens.protocol import Protocol

PerSeed = Sequence[Float[np.ndarray, "... row class"]]  # each seed's scores on all the target's rows
Line = tuple[str, int | None, int | None, str, float]  # hook, layer, seed, metric, value


class Site(NamedTuple):
    """Where a probe reads: a hook point, or one of its heads."""

    hook_name: str
    head: int | None = None

    @property
    def series(self) -> tuple[str, int | None]:
        hook, layer = split_name(self.hook_name)
        return hook if self.head is None else head_series(hook, self.head), layer


def choose(task: Task, sites: Sequence[Site], scores: PerSeed) -> list[int]:
    """Each seed's site, by its own validation rows alone, since another seed's include its test rows.

    Without validation rows, the paper's way: the best mean test accuracy.
    """
    if not len(task.splits[0].validation):
        mean = np.mean([hits.mean(-1) for hits in _hits(task, scores)], axis=0)
        return [best_site(sites, mean)] * len(task.splits)
    held = [split.validation for split in task.splits]
    return [
        best_site(sites, quality(found[:, rows], task.target.y[rows]))
        for found, rows in zip(scores, held, strict=True)
    ]


def best_site(sites: Sequence[Site], merits: Float[np.ndarray, " site"]) -> int:
    """Where a hook point's heads are scored, one of those stands for it."""
    by_head = {site.hook_name for site in sites if site.head is not None}
    barred = np.array([np.inf if site.head is None and site.hook_name in by_head else 0 for site in sites])
    return int((merits - barred).argmax())


def _hits(task: Task, scores: PerSeed) -> list[Float[np.ndarray, "... tested"]]:
    """Each test row's share in the score: their mean is the accuracy, or R² for a continuous target."""
    found = []
    for on_target, split in zip(scores, task.splits, strict=True):
        said, y = on_target[..., split.test, :], task.target.y[split.test]
        hits = said.argmax(-1) == y if task.classes else 1 - (said[..., 0] - y) ** 2 / (y.var() or 1.0)
        found.append(hits.astype(np.float32))
    return found


@dataclass(frozen=True)
class Outcome:
    """All that was fitted for one task, by seed."""

    task: Task
    sites: Sequence[Site]
    scores: PerSeed  # [site, row, class]
    chosen: Sequence[int]
    shuffled: PerSeed  # [permutation, row, class]
    evidence: Sequence[Evidence]

    def lines(self, protocol: Protocol) -> Iterator[Line]:
        task, best, y = self.task, len(self.sites), self.task.target.y
        metric = "accuracy" if task.classes else "r2"
        # Sites, the chosen one and the controls are all scored alike, as one stack.
        controls = [*self.evidence[0].controls, "shuffled", "chance"]
        series = [
            *(s.series for s in self.sites),
            ("best", None),
            *((f"control:{n}", None) for n in controls),
        ]
        stacks = [
            np.concatenate([found, [found[pick], *evidence.controls.values()]])
            for found, pick, evidence in zip(self.scores, self.chosen, self.evidence, strict=True)
        ]
        tested, shuffled = [split.test for split in task.splits], _hits(task, self.shuffled)
        hits = [
            np.vstack([found, mixed.mean(0), np.full(len(rows), self._chance(y[rows]))])
            for found, mixed, rows in zip(_hits(task, stacks), shuffled, tested, strict=True)
        ]

        def each(seed: int | None, name: str, values: np.ndarray) -> Iterator[Line]:
            return ((*key, seed, name, float(value)) for key, value in zip(series, values, strict=False))

        for at, (split, stack) in enumerate(zip(task.splits, stacks, strict=True)):
            yield from each(split.seed, metric, hits[at].mean(-1))
            yield (*series[self.chosen[at]], split.seed, "selected", 1.0)
            if task.target.paired:
                lean = stack[:, split.test, 1] - stack[:, split.test, 0]
                yield from each(
                    split.seed, "pair_accuracy", (np.sign(lean[:, 1::2] - lean[:, ::2]).mean(-1) + 1) / 2
                )
            if task.classes and len(held := split.validation):
                yield from each(split.seed, "validation_auroc", auroc(stack[:best, held], y[held]))
            if task.classes and (protocol.full_metrics or task.target.paired):
                mixed = auroc(self.shuffled[at][:, split.test], y[split.test]).mean()
                yield from each(
                    split.seed, "auroc", np.append(auroc(stack[:, split.test], y[split.test]), [mixed, 0.5])
                )
                said = stack[best, split.test].argmax(-1)
                for (i, true), (j, predicted) in product(enumerate(task.classes), repeat=2):
                    count = np.sum((y[split.test] == i) & (said == j))
                    yield "best", None, split.seed, f"confusion:{true}>{predicted}", float(count)

        weights = resample_weights(task.target.groups, task.splits[0].seed)
        resampled = resampled_mean(hits, tested, weights)
        mean = np.mean([found.mean(-1) for found in hits], axis=0)
        bounds = interval(resampled)
        # What matters of the shuffled control is how far one permutation can stray.
        spread = 1.96 * np.mean([mixed.mean(-1) for mixed in shuffled], axis=0).std(ddof=1)
        bounds[:, -2] = min(bounds[0, -2], mean[-2] - spread), max(bounds[1, -2], mean[-2] + spread)
        for line in (*each(None, f"{metric}_low", bounds[0]), *each(None, f"{metric}_high", bounds[1])):
            if protocol.full_metrics or line[0] == "control:shuffled":
                yield line
        rival = best + 1 + int(mean[best + 1 :].argmax())
        low, high = interval(resampled[best] - resampled[rival])
        totals = {"margin": mean[best] - mean[rival], "margin_low": low, "margin_high": high}
        totals |= {"rows_per_class": np.bincount(y).min() if task.classes else len(y), **self._added(weights)}
        yield from (("best", None, None, name, float(value)) for name, value in totals.items())

    def _chance(self, y: np.ndarray) -> float:
        return np.bincount(y).max() / len(y) if self.task.classes else 0.0

    def _added(self, weights: np.ndarray) -> dict[str, float]:
        """The controls and the probe together, against the controls alone, on the same test questions."""
        task, tested = self.task, [split.test for split in self.task.splits]
        gains = [found.gains(task.target.y, rows) for found, rows in zip(self.evidence, tested, strict=True)]
        both = _hits(task, [np.stack([found.alone, found.with_probe]) for found in self.evidence])
        added: dict[str, float] = {}
        for name, values in (
            ("added_value", gains),
            ("added_accuracy", [hits[1] - hits[0] for hits in both]),
        ):
            low, high = interval(resampled_mean(values, tested, weights))
            added |= {name: np.mean([v.mean() for v in values]), f"{name}_low": low, f"{name}_high": high}
        groups = [task.target.groups[row] for row in np.concatenate(tested)]
        return added | {"p_uncorrected": sign_flip_p(np.concatenate(gains), groups, task.splits[0].seed)}
