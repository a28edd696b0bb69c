"""From a task's scores to rows of the tidy table: curves, the chosen probe, and its margin."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
from jaxtyping import Float

from probes.sweeps.metrics import auroc, interval, resample_weights, resampled_accuracy
from probes.sweeps.tasks import Task
from wack_lens.models.hook_names import split_name
from wack_lens.protocol import Protocol

PerSeed = Sequence[Float[np.ndarray, "... row class"]]  # each seed's scores on all the target's rows
Line = tuple[str, int | None, int | None, str, float]  # hook, layer, seed, metric, value


def choose(task: Task, scores: PerSeed) -> list[int]:
    """Each seed's hook point.

    A seed chooses on its own validation rows alone, since another seed's include its test rows.
    Without validation rows, the paper's way: the best mean test accuracy.
    """
    y = task.target.y
    if not len(task.splits[0].validation):
        mean = np.mean([right.mean(-1) for right in _right(task, scores)], axis=0)
        return [int(mean.argmax())] * len(task.splits)
    rows = [split.validation for split in task.splits]
    return [int(auroc(own[:, held], y[held]).argmax()) for own, held in zip(scores, rows, strict=True)]


def _right(task: Task, scores: PerSeed) -> list[Float[np.ndarray, "... tested"]]:
    return [
        (own[..., split.test, :].argmax(-1) == task.target.y[split.test]).astype(np.float32)
        for own, split in zip(scores, task.splits, strict=True)
    ]


def table_lines(
    task: Task,
    names: Sequence[str],
    scores: PerSeed,
    chosen: Sequence[int],
    controls: Mapping[str, PerSeed],
    protocol: Protocol,
) -> Iterator[Line]:
    y, tested = task.target.y, [split.test for split in task.splits]
    # Hook points, the chosen one and the controls are all scored alike, as one stack.
    series = [*map(split_name, names), ("best", None), *((f"control:{name}", None) for name in controls)]
    stacks = [
        np.concatenate([own, [own[pick], *(control[at] for control in controls.values())]])
        for at, (own, pick) in enumerate(zip(scores, chosen, strict=True))
    ]
    best = len(names)
    series.append(("control:chance", None))
    right = [
        np.vstack([own, np.full(len(rows), np.bincount(y[rows]).max() / len(rows))])
        for own, rows in zip(_right(task, stacks), tested, strict=True)
    ]
    accuracy = np.array([own.mean(-1) for own in right])

    def each(seed: int | None, metric: str, values: np.ndarray) -> Iterator[Line]:
        return ((*key, seed, metric, float(value)) for key, value in zip(series, values, strict=False))

    for split, stack, own, pick in zip(task.splits, stacks, accuracy, chosen, strict=True):
        yield from each(split.seed, "accuracy", own)
        yield (*series[pick], split.seed, "selected", 1.0)
        if len(split.validation):
            held = split.validation
            yield from each(split.seed, "validation_auroc", auroc(stack[:best, held], y[held]))
        if protocol.full_metrics:
            yield from each(split.seed, "auroc", np.append(auroc(stack[:, split.test], y[split.test]), 0.5))
            said = stack[best, split.test].argmax(-1)
            for (i, true), (j, predicted) in product(enumerate(task.classes), repeat=2):
                count = np.sum((y[split.test] == i) & (said == j))
                yield "best", None, split.seed, f"confusion:{true}>{predicted}", float(count)

    weights = resample_weights(task.target.groups, task.splits[0].seed)
    resampled = resampled_accuracy(right, tested, weights)
    if protocol.full_metrics:
        for metric, values in zip(("accuracy_low", "accuracy_high"), interval(resampled), strict=True):
            yield from each(None, metric, values)
    mean = accuracy.mean(0)
    rival = best + 1 + int(mean[best + 1 :].argmax())
    low, high = interval(resampled[best] - resampled[rival])
    totals = {"margin": mean[best] - mean[rival], "margin_low": low, "margin_high": high}
    for metric, value in {**totals, "rows_per_class": np.bincount(y).min()}.items():
        yield "best", None, None, metric, float(value)
