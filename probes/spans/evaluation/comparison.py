"""Compares a detector with its baselines: their spans on each fold's held-out answers, and their scores."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from probes.spans.answers import Answers, EncodedAnswer, PerWord, source_of, split_validation
from probes.spans.backend import Backend
from probes.spans.tagger import Rule, Tagger, runs, tune
from probes.splits import cross_validation
from probes.stats import interval, resample_weights
from taxonomy import Sample, Span, score
from taxonomy.scores import ALL, LEVELS, commonest_category, flag_everything, score_groups
from wack_lens.errors import WackError
from wack_lens.progress import bar

Method = Callable[[EncodedAnswer], list[Span]]

Fold = tuple[list[EncodedAnswer], list[int]]  # the answers to train on, and the numbers of those to test
Predictions = dict[str, dict[int, list[Span]]]  # by method, then by the answer's number

DETECTOR = "detector"
PER_MODALITY = "detector of this modality alone"
UNTYPED = "detector, commonest category"


def baselines(backend: Backend, training: Answers, validation: Answers) -> dict[str, Method]:
    """Returns each baseline by its name. All of them type a span as the commonest category."""
    category = commonest_category([answer.sample for answer in training])
    seen = [answer for answer in (*training, *validation) if len(answer.words)]
    tasks = {answer.sample.task_type for answer in seen}
    rates = {t: np.concatenate([a.wrong for a in seen if a.sample.task_type == t]).mean() for t in tasks}
    scorers: dict[str, Callable[[EncodedAnswer], PerWord]] = {
        "task type alone": lambda answer: np.full(len(answer.words), rates.get(answer.sample.task_type, 1.0)),
        "words absent from the context": lambda answer: answer.words.features[:, 0],
        "words-only probe": _words_probe(training),
        backend.baseline: backend.baseline_scores,
    }

    def flag(scorer: Callable[[EncodedAnswer], PerWord], rule: Rule, answer: EncodedAnswer) -> list[Span]:
        flagged = runs(rule.flags(scorer(answer), answer.words)) if len(answer.words) else []
        return [Span(start=a, end=b, category=category) for a, b in map(answer.words.offsets, flagged)]

    held = [answer for answer in validation if len(answer.words)]
    methods: dict[str, Method] = {"flag everything": lambda answer: flag_everything(answer.sample, category)}
    for name, scorer in scorers.items():
        methods[name] = partial(flag, scorer, tune(list(map(scorer, held)), held)[0])
    return methods


def _words_probe(training: Answers) -> Callable[[EncodedAnswer], PerWord]:
    """Returns a logistic probe on the features that need no model."""
    wrong = np.concatenate([answer.wrong for answer in training])
    if wrong.all() or not wrong.any():
        return lambda answer: np.zeros(len(answer.words))
    rows = np.concatenate([answer.words.features for answer in training]).astype(float)
    probe = LogisticRegression(solver="newton-cholesky").fit(rows, wrong)
    return lambda answer: answer.words.features @ probe.coef_[0] + probe.intercept_[0]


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
