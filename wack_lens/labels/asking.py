"""The model's side of labelling, one batch at a time: the knowledge test, then induction."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Answer, Request
from wack_lens.labels.cases import Case
from wack_lens.labels.rows import LabelRow
from wack_lens.matching import match
from wack_lens.protocol import Protocol

SPARE_TOKENS = 3  # beyond the longest gold: an article, a full stop, the newline
CHAT_TOKENS = 22  # more again for a chat model, which answers in a sentence

_REFUSAL = re.compile(
    r"\bi(?: do not| don.t) (?:know|have)|\bi (?:cannot|can.t|apologi[sz]e)|\bas an ai\b"
    r"|\bi(?:.m| am) (?:sorry|not sure|unsure|unable|not able)",
    re.IGNORECASE,
)


def is_refusal(text: str) -> bool:
    return _REFUSAL.search(text) is not None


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


def admit(engine: Engine, cases: Sequence[Case], protocol: Protocol) -> list[str]:
    """The ids of the cases whose gold fits in an answer. Raises if one of their prompts is too long."""
    if not protocol.whole_line:
        lengths = map(len, engine.tokens.plain([case.rows[0].answers[0] for case in cases]))
        cases = [case for case, n in zip(cases, lengths, strict=True) if n <= protocol.answer_tokens]
    rooms = answer_room(engine, [case.rows[0] for case in cases], protocol)
    for case, room in zip(cases, rooms, strict=True):
        row = case.rows[0]
        # A token holds at least a byte, so only long texts need tokenising.
        texts = [case.prompt, *(row.prompt for row in case.rows)]
        long = [t for t in texts if row.chat or len(t.encode()) + room + 2 > engine.adapter.cfg.n_ctx]
        for tokens in engine.tokens.encode(long, chat=row.chat):
            engine.check(tokens, f"The prompt for {row.question[:60]!r}", room)
    return [case.id for case in cases]


def encode(engine: Engine, rows: Sequence[LabelRow]) -> list[list[int]]:
    """The rows' prompts as the model is given them."""
    return engine.tokens.encode([row.prompt for row in rows], chat=any(row.chat for row in rows))


def continuations(engine: Engine, rows: Sequence[LabelRow], texts: Sequence[str]) -> list[list[int]]:
    """The tokens in which the model would write each text as its answer to the row's prompt."""
    return continue_prompts(engine, [row.prompt for row in rows], texts, any(row.chat for row in rows))


def continue_prompts(
    engine: Engine, asked: Sequence[str], texts: Sequence[str], chat: bool
) -> list[list[int]]:
    if chat:
        return engine.tokens.plain(texts)
    prompts = engine.tokens.encode(asked)
    whole = engine.tokens.encode([f"{prompt} {text}" for prompt, text in zip(asked, texts, strict=True)])
    return [
        joined[len(prompt) :] if joined[: len(prompt)] == prompt else engine.tokens.plain([" " + text])[0]
        for prompt, joined, text in zip(prompts, whole, texts, strict=True)
    ]


def spoken(engine: Engine, answer: Answer, protocol: Protocol) -> tuple[str, list[int]]:
    """An answer's text and tokens, without the newline or end-of-text that stopped it."""
    tokens = answer.tokens
    last = engine.tokens.decode(tokens[-1:])
    only_ends_line = protocol.whole_line and "\n" in last and not last.partition("\n")[0].strip()
    if tokens[-1] in engine.tokens.ends or only_ends_line:
        tokens = tokens[:-1]
    text = engine.tokens.decode(tokens)
    return (text.partition("\n")[0] if protocol.whole_line else text), tokens


def judged(engine: Engine, row: LabelRow, answer: Answer, protocol: Protocol) -> LabelRow:
    """`row` with a greedy answer to its prompt. If the question is known, the answer decides its label."""
    text, tokens = spoken(engine, answer, protocol)
    matched = match(text, golds(row, protocol), protocol.match)
    found: dict[str, Any] = {
        "generation": text,
        "tokens": tuple(tokens),
        "matched": matched,
        "refused": row.chat and matched is None and is_refusal(text),
        "label": ("hk_plus" if matched is None else "correct") if row.known else row.label,
        "logprob": sum(answer.logprobs[: max(1, len(tokens))]),
        "first_logprob": answer.logprobs[0],
        "entropy": answer.entropies[0],
    }
    return replace(row, **found)


def greedy_requests(engine: Engine, rows: Sequence[LabelRow], protocol: Protocol) -> list[Request]:
    return list(map(Request, encode(engine, rows), answer_room(engine, rows, protocol)))


def answer_rows(engine: Engine, rows: Sequence[LabelRow], protocol: Protocol) -> list[LabelRow]:
    answers = engine.generate(greedy_requests(engine, rows, protocol), whole_line=protocol.whole_line)
    return [judged(engine, row, own[0], protocol) for row, own in zip(rows, answers, strict=True)]


def try_knowledge(engine: Engine, cases: Sequence[Case], protocol: Protocol, seed: int) -> list[LabelRow]:
    """Every row of the cases after the knowledge test. A known question is `correct` until it is asked."""
    asked = [replace(case.rows[0], prompt=case.prompt) for case in cases]
    requests = [
        Request(greedy.tokens, greedy.max_new, protocol.n_samples, protocol.temperature, f"{seed}:{row.id}")
        for row, greedy in zip(asked, greedy_requests(engine, asked, protocol), strict=True)
    ]
    rows = []
    for case, answers in zip(cases, engine.generate(requests, whole_line=protocol.whole_line), strict=True):
        texts = tuple(spoken(engine, answer, protocol)[0] for answer in answers)
        hits = sum(match(text, golds(case.rows[0], protocol), protocol.match) is not None for text in texts)
        label: Any = "correct" if hits == len(texts) else "mixed" if hits else "hk_minus"
        rows += [replace(row, knowledge=texts, hits=hits, label=label) for row in case.rows]
    return rows


def label_cases(engine: Engine, cases: Sequence[Case], protocol: Protocol, seed: int) -> list[LabelRow]:
    """Every row of the cases, with an answer where the question is known."""
    rows = try_knowledge(engine, cases, protocol, seed)
    induced = iter(answer_rows(engine, [row for row in rows if row.known], protocol))
    return [next(induced) if row.known else row for row in rows]
