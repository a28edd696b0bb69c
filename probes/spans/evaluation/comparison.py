"""Compares a detector with its baselines on held-out answers, and tests it on held-out labels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from probes.spans.answers import Answers, EncodedAnswer, PerWord, source_of, split_validation
from probes.spans.backend import Backend
from probes.spans.labels import AnswerSpan, make_labels, retyped
from probes.spans.tagger import Rule, Tagger, runs, tune
from probes.splits import cross_validation
from probes.stats import interval, resample_weights
from taxonomy import Sample, Span, Taxonomy, score
from taxonomy.scores import ALL, LEVELS, commonest_category, flag_everything, score_groups
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.progress import bar

EXAMPLES = 3

Method = Callable[[EncodedAnswer], list[Span]]

Fold = tuple[list[EncodedAnswer], list[int]]  # the answers to train on, and the numbers of those to test
Predictions = dict[str, dict[int, list[Span]]]  # by method, then by the answer's number

DETECTOR = "detector"
PER_MODALITY = "detector of this modality alone"
UNTYPED = "detector, commonest category"


def hold_out(
    backend: Backend, answers: Answers, folds: list[Fold], names: Sequence[str], taxonomy: Taxonomy, seed: int
) -> pd.DataFrame:
    """For each "category/subcategory" of `names`, trains without the samples that have it, and scores it.

    In the table, `found` is the share of its spans that the detector still touches. The gold spans of each
    modality are then typed among that modality's subcategories, from descriptions alone and with examples.
    That gives the label's precision, recall and F1, and the accuracy over all those spans.
    """
    golds = _gold_spans(answers)
    present = {_name(span) for _, span in golds}
    if absent := set(names) - present:
        raise WackError(f"No span is a {min(absent)}; the samples have {', '.join(sorted(present))}.")
    examples, used = _examples(golds, {answers[n].source for _, tested in folds for n in tested}, seed)
    outcomes = []
    for training, tested in folds:
        scored = _gold_spans([answers[n] for n in tested if answers[n].source not in used])
        without = {name: [a for a in training if name not in map(_name, a.sample.labels)] for name in names}
        taggers = {name: backend.fit(rest, seed) for name, rest in without.items()}
        for modality, shown in examples.items():
            descriptions = {name: taxonomy.describe(*name.split("/", 1)) for name in sorted(shown)}
            members = [gold for gold in scored if gold.answer.sample.context_modality == modality]
            for given in ("description", "examples") if members else ():
                labels = make_labels(descriptions, shown if given == "examples" else None)
                affinities = backend.affinities(labels, members)
                for name, tagger in taggers.items():
                    typed = retyped(tagger, members, labels, affinities)
                    for (answer, gold), said in zip(members, typed, strict=True):
                        flagged = tagger.spans(answer) if _name(gold) == name else []
                        touched = any(span.start < gold.end and gold.start < span.end for span in flagged)
                        outcome = (answer.source, _name(gold), _name(said), touched, len(labels))
                        outcomes.append((name, modality, given, *outcome))
    keys = ["held_out", "modality", "given"]
    table = pd.DataFrame(outcomes, columns=[*keys, "source", "gold", "said", "touched", "choices"])
    groups = [(key, rows) for key, rows in table.groupby(keys) if (rows["gold"] == key[0]).any()]
    return pd.DataFrame(dict(rows[keys].iloc[0]) | _scores(rows, name, seed) for (name, *_), rows in groups)


def _gold_spans(answers: Answers) -> list[AnswerSpan]:
    """Returns the labelled spans that have a subcategory and hold a word."""
    golds = [AnswerSpan(answer, span) for answer in answers for span in answer.sample.labels]
    return [gold for gold in golds if gold.span.subcategory and gold.answer.words.inside(gold.span).any()]


def _examples(golds: list[AnswerSpan], tested: set[str], seed: int) -> tuple[dict[str, dict], set[str]]:
    """Returns a few spans of each modality and label, and their sources, which must then not be scored.

    Sources that no fold tests are used first.
    """
    examples: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    used = set()
    order = shuffled(golds, seed, "examples", name=lambda gold: gold.answer.source)
    for gold in sorted(order, key=lambda gold: gold.answer.source in tested):
        if len(texts := examples[gold.answer.sample.context_modality][_name(gold.span)]) < EXAMPLES:
            texts.append(gold.text)
            used.add(gold.answer.source)
    return examples, used


def _scores(rows: pd.DataFrame, name: str, seed: int) -> dict[str, float]:
    is_gold, is_said = (rows["gold"] == name).to_numpy(), (rows["said"] == name).to_numpy()
    hits, gold, said = (is_gold & is_said).sum(), is_gold.sum(), is_said.sum()
    weights = resample_weights(list(rows["source"]), seed)
    low, high = interval(2 * weights @ (is_gold & is_said) / (weights @ is_gold + weights @ is_said).clip(1))
    return {
        "spans": gold,
        "found": rows["touched"].sum() / gold,
        "precision": hits / max(1, said),
        "recall": hits / gold,
        "f1": 2 * hits / (gold + said),
        "f1_low": low,
        "f1_high": high,
        "chance_f1": 2 * gold / (len(rows) + gold * rows["choices"].iloc[0]),  # of a uniform guess
        "accuracy": (rows["gold"] == rows["said"]).mean(),
    }


def _name(span: Span) -> str:
    return f"{span.category}/{span.subcategory}"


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
