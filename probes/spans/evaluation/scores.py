"""Scores each method's held-out spans, with intervals over source documents."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
import pandas as pd

from probes.spans.answers import source_of
from probes.spans.evaluation.predictions import DETECTOR, Predictions
from probes.stats import interval, resample_weights
from taxonomy import Sample, score
from taxonomy.scores import ALL, LEVELS, score_groups


def score_methods(samples: Sequence[Sample], found: Predictions, seed: int) -> pd.DataFrame:
    """Returns a row per group, method and level. `gap_low` to `gap_high` is the detector's paired lead."""
    tested = np.array(sorted(found[DETECTOR]))
    groups = score_groups([samples[number] for number in tested])
    rows = []
    for (synthetic, modality, task), indices in groups.items():
        if modality == ALL or (task != ALL and indices == groups[synthetic, modality, ALL]):
            continue
        members = tested[indices].tolist()
        weights = resample_weights([source_of(samples[number]) for number in members], seed)
        about = {"synthetic": synthetic, "modality": modality, "task": task, "samples": len(members)}
        resampled = {}
        for method, spans in found.items():
            if not spans.keys() >= set(members):
                continue
            # By sample, level and count.
            counts = np.array([astuple(score([samples[n]], [spans[n]])) for n in members])
            overlap, predicted, gold = counts.sum(0).T
            drawn = np.tensordot(weights, counts, 1).T
            resampled[method] = 2 * drawn[0] / (drawn[1] + drawn[2]).clip(1)
            columns = {"precision": overlap / predicted.clip(1), "recall": overlap / gold.clip(1)}
            columns["f1"] = 2 * overlap / (predicted + gold).clip(1)
            columns["f1_low"], columns["f1_high"] = interval(resampled[method])
            columns["gap_low"], columns["gap_high"] = interval(resampled[DETECTOR] - resampled[method])
            rows.append(pd.DataFrame({**about, "method": method, "level": LEVELS, **columns}))
    return pd.concat(rows, ignore_index=True)
