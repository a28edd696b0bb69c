"""What the detector adds to the time of one answer, a question at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.timing import Line, race, spread
from probes.guard.detection.features import Features, candidate_hooks, pick_question
from probes.guard.detection.scorer import POSITIONS, Scorer
from wack_lens import Protocol, Question
from wack_lens.engine.core import Engine
from wack_lens.generation import generate
from wack_lens.labels.builder import PromptBuilder


def run(name: str, model: Any, questions: Sequence[Question], repeats: int) -> Iterator[Line]:
    engine, builder = Engine(model), PromptBuilder(shot_sets=[(0, 1, 2)])
    hooks = candidate_hooks(model.cfg.n_layers)
    # Any weights cost the same.
    weights = np.ones((2, len(hooks), model.cfg.d_model)), np.ones((2, 2)), np.zeros(2)
    scorers = [Scorer(position, tuple(hooks), *weights) for position in POSITIONS]

    def answer(tokens: list[int], read: list[str]) -> None:
        (said,) = generate(
            engine, [tokens], Protocol().answer_tokens, read=read, pick=pick_question if read else None
        )
        for scorer in scorers if read else ():
            scorer.probabilities([Features.of_generation(said, read)])

    prompts = engine.tokens.encode([builder.prompt(question.question) for question in questions[:5]])
    answer(prompts[0], hooks)
    rates = [
        race({"with": (partial(answer, each, hooks), 1), "without": (partial(answer, each, []), 1)}, repeats)
        for each in prompts
    ]
    ours, theirs = (np.concatenate([rate[key] for rate in rates]) for key in ("with", "without"))
    both = (f"{np.median(rate):.3g}/s" for rate in (ours, theirs))
    yield Line("detect", name, "the answer alone", *both, spread(theirs / ours - 1, "+.1%"))
