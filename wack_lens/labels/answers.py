"""The model's side of labelling: a batch of rows in, the same rows with their answers out."""

from collections.abc import Sequence
from dataclasses import replace

from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Answer, Request
from wack_lens.engine.interventions import Bound, edits_of, ongoing
from wack_lens.labels.places import locate_rows
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.protocol import Protocol

SPARE_TOKENS = 3  # beyond the longest gold: an article, a full stop, the newline
CHAT_TOKENS = 22  # more again for a chat model, which answers in a sentence


def golds(row: LabelRow, protocol: Protocol) -> tuple[str, ...]:
    return row.answers if protocol.aliases else row.answers[:1]


def answer_room(engine: Engine, rows: Sequence[LabelRow], protocol: Protocol) -> list[int]:
    """How many tokens each row's answer may take. It depends on no other question."""
    texts = list({" " + gold for row in rows for gold in golds(row, protocol)})
    length = dict(zip(texts, map(len, engine.tokens.plain(texts)), strict=True))
    rooms = []
    for row in rows:
        longest = max(length[" " + gold] for gold in golds(row, protocol))
        room = max(protocol.answer_tokens, longest + SPARE_TOKENS if protocol.whole_line else 0)
        rooms.append(room + CHAT_TOKENS * row.chat)
    return rooms


def fitting(engine: Engine, rows: Sequence[LabelRow], protocol: Protocol) -> list[bool]:
    """Whether each row's gold fits in an answer. Raises if the prompt of one that does is too long."""
    fits = [True] * len(rows)
    if not protocol.whole_line:
        fits = [
            len(gold) <= protocol.answer_tokens for gold in engine.tokens.plain([r.answers[0] for r in rows])
        ]
    for row, room, fit in zip(rows, answer_room(engine, rows, protocol), fits, strict=True):
        prompt = engine.tokens.as_prompt(prompt_of(row))
        # A token holds at least a byte, so only long texts need tokenising.
        if fit and len(prompt.text.encode(errors="replace")) + room + 2 > engine.adapter.cfg.n_ctx:
            engine.check(engine.tokens.encode([prompt])[0], f"The prompt for {row.question[:60]!r}", room)
    return fits


def encode(engine: Engine, rows: Sequence[LabelRow]) -> list[list[int]]:
    """The rows' prompts as the model is given them."""
    return engine.tokens.encode(list(map(prompt_of, rows)))


def greedy_requests(
    engine: Engine, rows: Sequence[LabelRow], protocol: Protocol, bound: Sequence[Bound] = ()
) -> list[Request]:
    return [
        Request(prompt.tokens, room, edits=edits_of(bound, prompt), ongoing=ongoing(bound))
        for prompt, room in zip(
            locate_rows(engine.tokens, rows), answer_room(engine, rows, protocol), strict=True
        )
    ]


def generate(
    engine: Engine, requests: Sequence[Request], protocol: Protocol, read: Sequence[str] = ()
) -> list[list[Answer]]:
    return engine.generate(
        requests, whole_line=protocol.whole_line, skip_blank=protocol.skip_blank_lines, read=read
    )


def spoken(engine: Engine, answer: Answer, protocol: Protocol) -> tuple[str, Sequence[int]]:
    return engine.ending(protocol.whole_line, protocol.skip_blank_lines).spoken(answer.tokens)


def with_answer(engine: Engine, row: LabelRow, answer: Answer, protocol: Protocol) -> LabelRow:
    """`row` with a greedy answer to its prompt, not yet judged."""
    ending = engine.ending(protocol.whole_line, protocol.skip_blank_lines)
    text, tokens = ending.spoken(answer.tokens)
    return replace(
        row,
        generation=text,
        tokens=tuple(tokens),
        cut_off=protocol.whole_line and not ending.is_closed(answer.tokens),
        logprob=sum(answer.logprobs[: max(1, len(tokens))]),
        first_logprob=answer.logprobs[0],
        entropy=answer.entropies[0],
    )


def answer_rows(
    engine: Engine, rows: Sequence[LabelRow], protocol: Protocol, bound: Sequence[Bound] = ()
) -> list[LabelRow]:
    answers = generate(engine, greedy_requests(engine, rows, protocol, bound), protocol)
    return [with_answer(engine, row, greedy, protocol) for row, (greedy,) in zip(rows, answers, strict=True)]


def sample_rows(
    engine: Engine, rows: Sequence[LabelRow], protocol: Protocol, seed: int, bound: Sequence[Bound] = ()
) -> list[LabelRow]:
    """The knowledge test: each row with its greedy answer, and in `knowledge` that and the samples."""
    requests = [
        replace(
            greedy, n_samples=protocol.n_samples, temperature=protocol.temperature, key=f"{seed}:{row.id}"
        )
        for row, greedy in zip(rows, greedy_requests(engine, rows, protocol, bound), strict=True)
    ]
    return [
        replace(
            with_answer(engine, row, answers[0], protocol),
            knowledge=tuple(spoken(engine, answer, protocol)[0] for answer in answers),
        )
        for row, answers in zip(rows, generate(engine, requests, protocol), strict=True)
    ]
