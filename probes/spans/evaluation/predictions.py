"""Held-out predictions of a back end and its baselines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from probes.spans.backend import Backend
from probes.spans.evaluation.baselines import baselines, commonest_category
from probes.spans.fit import Fit
from probes.spans.folds import assign_folds, split_validation
from probes.spans.readings import Reading, group_of, source_of
from taxonomy import Sample, Span
from wack_lens.errors import WackError
from wack_lens.progress import bar

Fold = tuple[list[Reading], list[int]]  # what is trained on, and the numbers of the readings that are tested
Predictions = dict[str, dict[int, list[Span]]]  # by method, then by reading

DETECTOR = "detector"
PER_MODALITY = "detector of this modality alone"
UNTYPED = "detector, commonest category"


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
    fold_of = assign_folds(readings, count, seed, "fold")
    pooled = [replace(r, sample=r.sample.model_copy(update={"split": "train"})) for r in readings]
    return [
        (
            [reading for n, reading in enumerate(pooled) if fold_of[n] != fold],
            [n for n in range(len(readings)) if fold_of[n] == fold],
        )
        for fold in range(count)
    ]


def predict(
    backend: Backend,
    readings: Sequence[Reading],
    folds: Sequence[Fold],
    seed: int,
    given: Fit | None = None,
    device: str | None = None,
    progress: bool = False,
) -> tuple[Predictions, pd.DataFrame]:
    """Each method's spans, and what validation saw. Several modalities also get a detector each.

    Synthetic samples count as modalities of their own.
    """
    found: Predictions = defaultdict(dict)
    trials = []
    groups = sorted({group_of(reading.sample) for reading in readings})
    with bar("Fitting", len(folds) * len(groups), "steps", progress) as shown:
        for number, (training, tested) in enumerate(folds):
            joint = given or backend.fit(training, seed, device)
            trials += [{"fold": number, "modality": "all", **trial} for trial in joint.trials]
            for group in groups:
                trained_on = [reading for reading in training if group_of(reading.sample) == group]
                members = {n: readings[n] for n in tested if group_of(readings[n].sample) == group}
                methods = {DETECTOR: joint.spans}
                if members and trained_on and len(groups) > 1 and given is None:
                    alone = backend.fit(trained_on, seed, device)
                    methods[PER_MODALITY] = alone.spans
                    trials += [{"fold": number, "modality": group[1], **trial} for trial in alone.trials]
                if members:
                    # With nothing to train on, the baselines are tuned on the test rows, to their advantage.
                    sides = split_validation(trained_on, seed) if trained_on else [list(members.values())] * 2
                    for name, method in (methods | baselines(*sides)).items():
                        found[name].update({n: method(reading) for n, reading in members.items()})
                    guess = {"category": commonest_category(sides[0]), "subcategory": None}
                    for n in members:
                        found[UNTYPED][n] = [span.model_copy(update=guess) for span in found[DETECTOR][n]]
                shown.update()
    return found, pd.DataFrame(trials)
