"""What a span detector has to beat. Each is tuned on the detector's own training and validation rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression

from probes.spans.readings import Reading, Scores
from probes.spans.rule import Rule, runs, tune
from taxonomy import Span

Flagger = Callable[[Reading], list[Span]]
WordScorer = Callable[[Reading], Scores]


def baselines(training: Sequence[Reading], validation: Sequence[Reading]) -> dict[str, Flagger]:
    """All of them type a span as the commonest category."""
    category = commonest_category(training)
    everyone = [reading for reading in (*training, *validation) if len(reading.words)]
    rates = {
        task: np.concatenate([r.wrong for r in everyone if r.sample.task_type == task]).mean()
        for task in {reading.sample.task_type for reading in everyone}
    }
    scorers: dict[str, WordScorer] = {
        "task type alone": lambda r: np.full(len(r.words), rates.get(r.sample.task_type, 1.0)),
        "words absent from the context": lambda r: r.words.features[:, 0],
        "words-only probe": _words_probe(training),
        **{name: partial(_untrained, name) for name in everyone[0].untrained_scores()},
    }

    def everything(reading: Reading) -> list[Span]:
        answer = reading.sample.answer
        return [Span(start=0, end=len(answer), category=category)] if answer else []

    def flag(scorer: WordScorer, rule: Rule, reading: Reading) -> list[Span]:
        words = reading.words
        stretches = runs(rule.flags(scorer(reading), words)) if len(words) else []
        return [
            Span(start=words.start[run][0], end=words.end[run][-1], category=category) for run in stretches
        ]

    held = [reading for reading in validation if len(reading.words)]
    flaggers: dict[str, Flagger] = {"flag everything": everything}
    for name, scorer in scorers.items():
        flaggers[name] = partial(flag, scorer, tune(list(map(scorer, held)), held)[0])
    return flaggers


def commonest_category(readings: Sequence[Reading]) -> str | None:
    characters: Counter[str | None] = Counter()
    for span in (span for reading in readings for span in reading.sample.labels):
        characters[span.category] += span.end - span.start
    return max(characters, key=characters.__getitem__, default=None)


def _untrained(name: str, reading: Reading) -> Scores:
    return reading.untrained_scores()[name]


def _words_probe(training: Sequence[Reading]) -> WordScorer:
    """A logistic probe on the features that need no model."""
    wrong = np.concatenate([reading.wrong for reading in training])
    if wrong.all() or not wrong.any():
        return lambda reading: np.zeros(len(reading.words))
    rows = np.concatenate([reading.words.features for reading in training]).astype(float)
    probe = LogisticRegression(solver="newton-cholesky").fit(rows, wrong)
    return lambda reading: reading.words.features @ probe.coef_[0] + probe.intercept_[0]
