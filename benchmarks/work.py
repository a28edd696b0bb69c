"""The labelling job that every contender gets: the knowledge test and one bad-shots answer a question."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wack_lens import Protocol, Question
from wack_lens.engine.core import Engine
from wack_lens.engine.forest import shared_length
from wack_lens.labels.answers import answer_room, encode, fitting
from wack_lens.labels.builder import PromptBuilder
from wack_lens.prompts.settings import BUILT_IN, KNOWLEDGE


@dataclass(frozen=True)
class Job:
    question: Question
    knowledge: list[int]
    setting: list[int]
    room: int


def consecutive_jobs(
    engine: Engine, questions: Sequence[Question], protocol: Protocol, size: int
) -> list[Job]:
    """Neighbours in a run over all of `questions`, which goes in the order of its prompts."""
    builder = PromptBuilder(protocol=protocol)
    plain = [(builder.row(case, KNOWLEDGE), case) for case in builder.cases(questions)]
    plain = sorted(plain, key=lambda entry: entry[0].prompt)[len(plain) // 2 :][: 3 * size]
    fits = fitting(engine, [row for row, _ in plain], protocol)
    rows, cases = zip(*[entry for entry, fit in zip(plain, fits, strict=True) if fit][:size], strict=True)
    induced = encode(engine, [builder.row(case, BUILT_IN["bad_shots"]) for case in cases])
    asked = [replace(case.question, paraphrases=()) for case in cases]
    return list(map(Job, asked, encode(engine, rows), induced, answer_room(engine, rows, protocol)))


def stop_tokens(engine: Engine, protocol: Protocol) -> list[int]:
    tokenizer = engine.tokens.tokenizer
    texts = (
        tokenizer.batch_decode([[token] for token in range(len(tokenizer))]) if protocol.whole_line else []
    )
    return [*engine.tokens.ends, *(token for token, text in enumerate(texts) if "\n" in text)]


def common_prefix(prompts: Sequence[list[int]]) -> list[int]:
    return min(prompts)[: shared_length(min(prompts), max(prompts))]
