"""What a span detector has to beat. Each is tuned on the detector's own training and validation rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from probes.spans.reading import Reading
from probes.spans.rule import Rule, Scores, runs, tune
from taxonomy import Span
from wack_lens.engine.tracing import LIKELIHOOD

Flagger = Callable[[Reading], list[Span]]


def baselines(training: Sequence[Reading], validation: Sequence[Reading]) -> dict[str, Flagger]:
    """All of them type a span as the commonest category."""
    category = commonest_category(training)
    everyone = [*training, *validation]
    rates = {
        task: np.concatenate([r.wrong for r in everyone if r.sample.task_type == task]).mean()
        for task in {r.sample.task_type for r in everyone if len(r.words)}
    }
    scorers: dict[str, Callable[[Reading], Scores]] = {
        "task type alone": lambda r: np.full(len(r.words), rates.get(r.sample.task_type, 1.0)),
        "words absent from the context": lambda r: r.words.features[:, 0],
        "token log-probability": lambda r: -r.features(LIKELIHOOD)[..., 0].amax(0).numpy(),
    }

    def everything(reading: Reading) -> list[Span]:
        answer = reading.sample.answer
        return [Span(start=0, end=len(answer), category=category)] if answer else []

    def flag(scorer: Callable[[Reading], Scores], rule: Rule, reading: Reading) -> list[Span]:
        words = reading.words
        stretches = runs(rule.flags(scorer(reading), words)) if len(words) else []
        return [
            Span(start=words.start[run][0], end=words.end[run][-1], category=category) for run in stretches
        ]

    held = [reading for reading in validation if len(reading.words)]
    tuned = {name: partial(flag, own, tune(list(map(own, held)), held)[0]) for name, own in scorers.items()}
    return {"flag everything": everything, **tuned}


def commonest_category(readings: Sequence[Reading]) -> str | None:
    characters: Counter[str | None] = Counter()
    for span in (span for reading in readings for span in reading.sample.labels):
        characters[span.category] += span.end - span.start
    return max(characters, key=characters.__getitem__, default=None)
