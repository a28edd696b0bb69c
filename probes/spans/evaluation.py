"""Held-out predictions of the detector and its baselines, and their scores with intervals."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace

import numpy as np
import pandas as pd

from probes.spans.baselines import baselines, commonest_category
from probes.spans.reading import Reading, source_of
from probes.spans.training import Fit, deal, fit, split_validation
from probes.stats import interval, resample_weights
from taxonomy import Sample, Span, score
from wack_lens.errors import WackError
from wack_lens.progress import bar

Fold = tuple[list[Reading], list[int]]  # what is trained on, and the numbers of the readings that are tested
Predictions = dict[str, dict[int, list[Span]]]  # by method, then by reading

DETECTOR = "detector"
PER_MODALITY = "detector of this modality alone"
UNTYPED = "detector, commonest category"
LEVELS = ("example", "span", "typed")


def check_splits(samples: Sequence[Sample], training: bool) -> None:
    """Whether the samples' own splits can be scored. It needs no model, so it comes before the reading."""
    tested = {source_of(sample) for sample in samples if sample.split == "test"}
    rest = {source_of(sample) for sample in samples if sample.split != "test"}
    if not tested:
        raise WackError("No sample is in the test split; add some, or cross-validate with --folds.")
    if training and not rest:
        raise WackError("Every sample is in the test split; add others, or use --folds or --detector.")
    if shared := rest & tested:
        raise WackError(
            f"{len(shared)} source documents, such as {min(shared)!r}, are in both the test split and "
            "another; split by document, or cross-validate with --folds."
        )


def make_folds(readings: Sequence[Reading], count: int | None, seed: int) -> list[Fold]:
    """`count` folds over the source documents; with None, the samples' own train and test splits."""
    if count is None:
        tested = [n for n, reading in enumerate(readings) if reading.sample.split == "test"]
        return [([reading for reading in readings if reading.sample.split != "test"], tested)]
    hands = deal(readings, count, seed, "fold")
    pooled = [replace(r, sample=r.sample.model_copy(update={"split": "train"})) for r in readings]
    return [
        (
            [reading for reading, hand in zip(pooled, hands, strict=True) if hand != fold],
            [n for n, hand in enumerate(hands) if hand == fold],
        )
        for fold in range(count)
    ]


def predict(
    readings: Sequence[Reading],
    folds: Sequence[Fold],
    seed: int,
    given: Fit | None = None,
    device: str | None = None,
    progress: bool = False,
) -> tuple[Predictions, pd.DataFrame]:
    """Each method's spans, and what validation saw. Several modalities also get a detector each."""
    found: Predictions = defaultdict(dict)
    trials = []
    modalities = sorted({reading.sample.context_modality for reading in readings})
    with bar("Fitting", len(folds) * len(modalities), "steps", progress) as shown:
        for number, (training, tested) in enumerate(folds):
            joint = given or fit(training, seed, device)
            trials += [{"fold": number, "modality": "all", **trial} for trial in joint.trials]
            for modality in modalities:
                own = [r for r in training if r.sample.context_modality == modality]
                members = [n for n in tested if readings[n].sample.context_modality == modality]
                methods = {DETECTOR: joint.spans}
                if members and own and len(modalities) > 1 and given is None:
                    alone = fit(own, seed, device)
                    methods[PER_MODALITY] = alone.spans
                    trials += [{"fold": number, "modality": modality, **trial} for trial in alone.trials]
                if members:
                    # With nothing to train on, the baselines are tuned on the test rows, to their advantage.
                    sides = split_validation(own, seed) if own else ([readings[n] for n in members],) * 2
                    for name, method in (methods | baselines(*sides)).items():
                        found[name].update({n: method(readings[n]) for n in members})
                    guess = {"category": commonest_category(sides[0]), "subcategory": None}
                    for n in members:
                        found[UNTYPED][n] = [span.model_copy(update=guess) for span in found[DETECTOR][n]]
                shown.update()
    return found, pd.DataFrame(trials)


def score_methods(readings: Sequence[Reading], found: Predictions, seed: int) -> pd.DataFrame:
    """A row per group, method and level. `gap_low` to `gap_high` is the detector's paired lead in F1."""
    counts = {
        method: {n: astuple(score([readings[n].sample], [spans])) for n, spans in own.items()}
        for method, own in found.items()
    }
    rows = []
    for key, members in _groups(readings, found[DETECTOR]):
        weights = resample_weights([readings[n].source for n in members], seed)
        resampled = {}
        for method, own in counts.items():
            if not own.keys() >= set(members):
                continue
            table = np.array([own[n] for n in members], dtype=float)  # sample, level, count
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


def _groups(readings: Sequence[Reading], tested: Mapping[int, object]) -> Iterator[tuple[dict, list[int]]]:
    """Each modality and each of its tasks. Synthetic samples are never pooled with real ones."""
    groups: dict[tuple[bool, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number in sorted(tested):
        sample = readings[number].sample
        groups[bool(sample.metadata.get("synthetic")), sample.context_modality][sample.task_type].append(
            number
        )
    for (synthetic, modality), tasks in sorted(groups.items()):
        key = {"synthetic": synthetic, "modality": modality}
        yield {**key, "task": "all"}, [number for own in tasks.values() for number in own]
        if len(tasks) > 1:
            yield from (({**key, "task": task}, tasks[task]) for task in sorted(tasks))
