"""The scores of each method's held-out spans, with intervals over source documents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple

import numpy as np
import pandas as pd

from probes.spans.evaluation.predictions import DETECTOR, Predictions
from probes.spans.readings import Reading, group_of
from probes.stats import interval, resample_weights
from taxonomy import score

LEVELS = ("example", "span", "typed")


def score_methods(readings: Sequence[Reading], found: Predictions, seed: int) -> pd.DataFrame:
    """A row per group, method and level. `gap_low` to `gap_high` is the detector's paired lead in F1."""
    counts = {
        method: {n: astuple(score([readings[n].sample], [spans])) for n, spans in by_reading.items()}
        for method, by_reading in found.items()
    }
    rows = []
    for key, members in _groups(readings, found[DETECTOR]):
        weights = resample_weights([readings[n].source for n in members], seed)
        resampled = {}
        for method, by_reading in counts.items():
            if not by_reading.keys() >= set(members):
                continue
            table = np.array([by_reading[n] for n in members], dtype=float)  # sample, level, count
            overlap, predicted, gold = table.sum(0).T
            drawn = np.tensordot(weights, table, 1).T
            resampled[method] = 2 * drawn[0] / (drawn[1] + drawn[2]).clip(1)
            columns = {
                "level": LEVELS,
                "precision": overlap / predicted.clip(1),
                "recall": overlap / gold.clip(1),
                "f1": 2 * overlap / (predicted + gold).clip(1),
            }
            columns["f1_low"], columns["f1_high"] = interval(resampled[method])
            columns["gap_low"], columns["gap_high"] = interval(resampled[DETECTOR] - resampled[method])
            rows.append(pd.DataFrame({**key, "samples": len(members), "method": method, **columns}))
    return pd.concat(rows, ignore_index=True)


def _groups(readings: Sequence[Reading], tested: Iterable[int]) -> Iterator[tuple[dict, list[int]]]:
    """Each modality and each of its tasks. Synthetic samples are never pooled with real ones."""
    groups: dict[tuple[bool, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number in sorted(tested):
        sample = readings[number].sample
        groups[group_of(sample)][sample.task_type].append(number)
    for (synthetic, modality), tasks in sorted(groups.items()):
        key = {"synthetic": synthetic, "modality": modality}
        yield {**key, "task": "all"}, [number for numbers in tasks.values() for number in numbers]
        if len(tasks) > 1:
            yield from (({**key, "task": task}, tasks[task]) for task in sorted(tasks))
