"""What a repair is trained on: questions with the model's own answers, and text. No gold is among it.

A repair that sees only a run's templates learns those, and does harm elsewhere. So the model itself
writes further questions and ordinary passages, which need no data and suit any model's language.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypedDict

from probes.guard.questioner import Questioner
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.hashing import shuffled
from wack_lens.labels.answers import CHAT_TOKENS
from wack_lens.prompts.framing import Fields
from wack_lens.questions.question import text_id
from wack_lens.workers import Workers

log = logging.getLogger("wack_lens")

QUESTION_OPENINGS = (
    *("Who", "Which", "What", "Where", "When", "How many", "In which", "For which", "From which"),
    *("Who was the", "Which famous", "What kind of", "What do", "What is the name of the"),
)
PASSAGE_OPENINGS = ("The", "In", "A", "When", "It", "This", "We", "After", "She", "For", "If", "One")
SAMPLES = 7  # from one opening behind one set of shots
TEMPERATURE = 0.9
QUESTION_TOKENS, PASSAGE_TOKENS, ANSWER_TOKENS = 20, 32, 8


class Item(TypedDict):
    question: str
    kind: str  # questions of one kind have answers that could be mistaken for each other's
    is_of_run: bool
    answer: str
    tokens: list[int]  # with the one that ends it
    probability: float


class Material(TypedDict):
    items: list[Item]
    passages: list[list[int]]


def gather_material(
    workers: Workers,
    questioner: Questioner,
    relations: Mapping[str, str | None],
    further: Sequence[str],
    n_invented: int,
    barred: Sequence[str],
    seed: int,
) -> Material:
    """`relations` are those of the run's training questions. `barred` ones are held out, if invented too."""
    log.info("Having the model write about %d questions to train on", n_invented)
    starts = [(number, seed) for number in range(math.ceil(1.25 * n_invented / SAMPLES))]
    invented = [q for found in workers.each(partial(_invent, questioner=questioner), starts) for q in found]
    taken = set(map(text_id, barred))
    distinct = {text_id(question): question for question in (*invented, *further, *relations)}
    questions = sorted((q for id, q in distinct.items() if id not in taken), key=questioner.shots)
    log.info("Having it answer %d questions", len(questions))
    items: list[Item] = [
        {
            "question": question,
            "kind": relations.get(question) or " ".join(question.casefold().split()[:2]),
            "is_of_run": question in relations,
            "answer": answer,
            "tokens": tokens,
            "probability": probability,
        }
        for question, (answer, tokens, probability) in zip(
            questions, workers.each(partial(_answer, questioner=questioner), questions), strict=True
        )
        if answer
    ]
    log.info("Having it write passages")
    n_samples = max(1, n_invented // 6 // len(PASSAGE_OPENINGS))
    return {"items": items, "passages": workers.call(partial(_write_passages, seed=seed), n_samples)}


def _invent(engine: Engine, starts: list[tuple[int, int]], questioner: Questioner) -> list[list[str]]:
    """As a list of questions goes on, which a chat model too can continue as plain text."""
    shots, openings, requests = questioner.framing.shots, [], []
    for number, seed in starts:
        openings.append(QUESTION_OPENINGS[number % len(QUESTION_OPENINGS)])
        drawn = shuffled(range(len(shots)), seed, "invent", number // 8)[:2]
        text = Fields("", [shots[n] for n in drawn])["good_shots"] + f"question: {openings[-1]}"
        tokens = engine.tokens.encode([text])[0]
        requests.append(Request(tokens, QUESTION_TOKENS, SAMPLES, TEMPERATURE, f"{seed}:{number}"))
    ending = engine.ending(True, False)
    return [
        [text for text in texts if text.endswith("?") and len(text.split()) > 3 and "\ufffd" not in text]
        for opening, (_, *samples) in zip(
            openings, engine.generate(requests, whole_line=True, skip_blank=False), strict=True
        )
        for texts in [[(opening + ending.spoken(sample.tokens)[0]).strip() for sample in samples]]
    ]


def _answer(
    engine: Engine, questions: list[str], questioner: Questioner
) -> list[tuple[str, list[int], float]]:
    room = ANSWER_TOKENS + CHAT_TOKENS // 2 * questioner.framing.is_chat
    prompts = engine.tokens.encode(list(map(questioner.prompt, questions)))
    ending = engine.ending(True, True)
    return [
        (ending.spoken(said.tokens)[0].strip(), said.tokens, math.exp(sum(said.logprobs[:-1])))
        for (said,) in engine.generate([Request(tokens, room) for tokens in prompts], whole_line=True)
    ]


def _write_passages(engine: Engine, n_samples: int, seed: int) -> list[list[int]]:
    requests = [
        Request(tokens, PASSAGE_TOKENS, n_samples, TEMPERATURE, f"{seed}:{opening}")
        for opening, tokens in zip(PASSAGE_OPENINGS, engine.tokens.encode(PASSAGE_OPENINGS), strict=True)
    ]
    answers = engine.generate(requests, whole_line=False)
    return [
        r.tokens + sample.tokens
        for r, (_, *samples) in zip(requests, answers, strict=True)
        for sample in samples
    ]
