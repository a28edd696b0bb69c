"""What a span detector has to beat. Each is tuned on the detector's own training and validation rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression

from probes.spans.answers import Answers, EncodedAnswer, PerWord
from probes.spans.backend import Backend
from probes.spans.rule import Rule, runs, tune
from taxonomy import Span
from taxonomy.scores import commonest_category, flag_everything

Method = Callable[[EncodedAnswer], list[Span]]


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
