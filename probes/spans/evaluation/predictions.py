"""Trains on each fold, and finds the spans of its held-out answers with the detector and its baselines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from probes.spans.answers import Answers, EncodedAnswer, source_of, split_validation
from probes.spans.backend import Backend
from probes.spans.evaluation.baselines import Method, baselines
from probes.spans.tagger import Tagger
from probes.splits import cross_validation
from taxonomy import Sample, Span
from taxonomy.scores import commonest_category
from wack_lens.errors import WackError
from wack_lens.progress import bar

Fold = tuple[list[EncodedAnswer], list[int]]  # the answers to train on, and the numbers of those to test
Predictions = dict[str, dict[int, list[Span]]]  # by method, then by the answer's number

DETECTOR = "detector"
PER_MODALITY = "detector of this modality alone"
UNTYPED = "detector, commonest category"


def check_splits(samples: Sequence[Sample], training: bool) -> None:
    """Raises unless the samples' own splits can be scored. Call it before the model is loaded."""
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


def make_folds(answers: Answers, count: int | None, seed: int) -> list[Fold]:
    """Returns `count` folds over the source documents, or with None one from the samples' own splits."""
    if count is None:
        tested = [number for number, answer in enumerate(answers) if answer.sample.split == "test"]
        return [([answer for answer in answers if answer.sample.split != "test"], tested)]
    pooled = [replace(a, sample=a.sample.model_copy(update={"split": "train"})) for a in answers]
    if not (folds := list(cross_validation((answer.source for answer in answers), count, seed))):
        raise WackError("All the samples fall into one fold; give samples from more source documents.")
    return [([pooled[number] for number in used], held.tolist()) for used, held in folds]


def predict(
    backend: Backend, answers: Answers, folds: list[Fold], seed: int, given: Tagger | None, progress: bool
) -> tuple[Predictions, pd.DataFrame]:
    """Returns each method's spans, and the scores of every candidate on the validation rows.

    A `given` tagger is scored in place of training one. Otherwise, if there are several modalities, each
    also gets a detector of its own. Synthetic samples count as modalities of their own.
    """
    found: Predictions = defaultdict(dict)
    trials = []
    groups = sorted(set(map(_group, answers)))
    with bar("Fitting", len(folds) * len(groups), "steps", progress) as shown:
        for number, (training, tested) in enumerate(folds):
            joint = given or backend.fit(training, seed)
            trials += [{"fold": number, "modality": "all", **trial} for trial in joint.trials]
            for group in groups:
                shown.update()
                trained_on = [answer for answer in training if _group(answer) == group]
                if not (members := {n: answers[n] for n in tested if _group(answers[n]) == group}):
                    continue
                methods: dict[str, Method] = {DETECTOR: partial(backend.find_spans, joint)}
                if trained_on and len(groups) > 1 and given is None:
                    alone = backend.fit(trained_on, seed)
                    methods[PER_MODALITY] = alone.spans
                    trials += [{"fold": number, "modality": group[1], **trial} for trial in alone.trials]
                # With nothing to train on, the baselines are tuned on the test rows, to their advantage.
                sides = split_validation(trained_on, seed) if trained_on else [list(members.values())] * 2
                for name, method in (methods | baselines(backend, *sides)).items():
                    found[name] |= {n: method(answer) for n, answer in members.items()}
                guess = {"category": commonest_category([a.sample for a in sides[0]]), "subcategory": None}
                for n in members:
                    found[UNTYPED][n] = [span.model_copy(update=guess) for span in found[DETECTOR][n]]
    return found, pd.DataFrame(trials)


def _group(answer: EncodedAnswer) -> tuple[bool, str]:
    return answer.sample.synthetic, answer.sample.context_modality
