"""Has the model write what its repair is trained on: questions, its own answers to them, and plain text.

A repair that sees only a run's question templates learns those, and does harm elsewhere. So the model writes
further questions and ordinary passages, which takes no data set and suits any model's language. No gold
answer is used.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import TypedDict

from wack_lens.generation import Until, generate
from wack_lens.hashing import shuffled
from wack_lens.labels.builder import PromptBuilder
from wack_lens.prompts.templates import Fields
from wack_lens.workers import Workers

log = logging.getLogger("wack_lens")

QUESTION_OPENINGS = (
    *("Who", "Which", "What", "Where", "When", "How many", "In which", "For which", "From which"),
    *("Who was the", "Which famous", "What kind of", "What do", "What is the name of the"),
)
PASSAGE_OPENINGS = ("The", "In", "A", "When", "It", "This", "We", "After", "She", "For", "If", "One")
SAMPLES = 7  # questions from one opening behind one set of shots
TEMPERATURE = 0.9
QUESTION_TOKENS, PASSAGE_TOKENS, ANSWER_TOKENS = 20, 32, 8


class OwnAnswer(TypedDict):
    """A question, with the model's greedy answer to it when it is asked plainly."""

    question: str
    kind: str  # questions of one kind have answers that could be mistaken for each other's
    is_of_run: bool
    answer: str
    tokens: list[int]  # with the one that ends it
    probability: float


def invent_questions(workers: Workers, builder: PromptBuilder, count: int) -> list[str]:
    """Returns about `count` questions with which the model continues a list of them, as plain text."""
    log.info("Having the model write about %d questions to train on", count)
    starts = []
    for number in range(math.ceil(1.25 * count / SAMPLES)):
        shots = Fields("", shuffled(builder.shots, builder.seed, "invent", number // 8)[:2])["good_shots"]
        starts.append((f"{shots}question: ", QUESTION_OPENINGS[number % len(QUESTION_OPENINGS)]))
    samples = _sample(workers, list(map("".join, starts)), QUESTION_TOKENS, "line", SAMPLES, builder.seed)
    texts = [(starts[number][1] + sample.text).strip() for number, sample in samples]
    return [text for text in texts if text.endswith("?") and len(text.split()) > 3 and "\ufffd" not in text]


def answer_questions(
    workers: Workers, builder: PromptBuilder, questions: Sequence[str], relations: Mapping[str, str | None]
) -> list[OwnAnswer]:
    """Returns the model's answers, but for empty ones. `relations` has those of the run's own questions."""
    log.info("Having it answer %d questions", len(questions))
    answers = generate(workers, list(map(builder.prompt, questions)), ANSWER_TOKENS)
    return [
        OwnAnswer(
            question=question,
            kind=relations.get(question) or " ".join(question.casefold().split()[:2]),
            is_of_run=question in relations,
            answer=answer.text.strip(),
            tokens=list(answer.emitted),
            probability=math.exp(answer.logprob),
        )
        for question, answer in zip(questions, answers, strict=True)
        if answer.text.strip()
    ]


def write_passages(workers: Workers, count: int, seed: int) -> list[list[int]]:
    """Returns the tokens of about `count` passages of ordinary text."""
    log.info("Having it write passages")
    openings = workers.call(lambda engine, texts: engine.tokens.encode(texts), PASSAGE_OPENINGS)
    samples = _sample(workers, openings, PASSAGE_TOKENS, "end", max(1, count // len(openings)), seed)
    return [[*openings[number], *sample.emitted] for number, sample in samples]


def _sample(workers: Workers, prompts: list, room: int, until: Until, count: int, seed: int) -> list[tuple]:
    """Returns `count` sampled continuations of each prompt, each with the number of its prompt."""
    keys = [f"{seed}:{number}" for number in range(len(prompts))]
    found = generate(workers, prompts, room, until=until, n_samples=count, temperature=TEMPERATURE, keys=keys)
    return [(number, sample) for number, greedy in enumerate(found) for sample in greedy.samples]
