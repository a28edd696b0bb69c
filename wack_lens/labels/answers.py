"""The model's side of labelling: a batch of rows in, the same rows with their answers out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from wack_lens.engine.core import Engine
from wack_lens.generation import CHAT_TOKENS, Ending, Generation, Until, ending_for, generate
from wack_lens.labels.places import locate_rows
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.protocol import Protocol

SPARE_TOKENS = 3  # beyond the longest gold: an article, a full stop, the newline

Generate = Callable[..., list[Generation]]  # `generate_rows`, perhaps with edits or keeping states


def golds(row: LabelRow, protocol: Protocol) -> tuple[str, ...]:
    """Returns the answers that count as right under the protocol."""
    return row.answers if protocol.aliases else row.answers[:1]


def until(protocol: Protocol) -> Until:
    """Returns where answers end under the protocol, as `generate` takes it."""
    if not protocol.whole_line:
        return "end"
    return "answer" if protocol.skip_blank_lines else "line"


def answer_room(engine: Engine, rows: Sequence[LabelRow], protocol: Protocol) -> list[int]:
    """Returns the `max_tokens` of each row's answer. It depends on the row's golds, and on no other row."""
    texts = list({" " + gold for row in rows for gold in golds(row, protocol)})
    length = dict(zip(texts, map(len, engine.tokens.plain(texts)), strict=True))
    rooms = []
    for row in rows:
        longest = max(length[" " + gold] for gold in golds(row, protocol))
        room = max(protocol.answer_tokens, longest + SPARE_TOKENS if protocol.whole_line else 0)
        # Until "answer", `generate` itself makes room for a chat model's sentence.
        rooms.append(room + CHAT_TOKENS * (row.chat and until(protocol) != "answer"))
    return rooms


def row_endings(engine: Engine, rows: Sequence[LabelRow], protocol: Protocol) -> list[Ending]:
    """Returns the rule by which each row's answer ends."""
    prompts, rooms = locate_rows(engine.tokens, rows), answer_room(engine, rows, protocol)
    return [ending_for(prompt, room, until(protocol)) for prompt, room in zip(prompts, rooms, strict=True)]


def fitting(engine: Engine, rows: Sequence[LabelRow], protocol: Protocol) -> list[bool]:
    """Returns whether each row's gold fits in an answer. Raises if such a row's prompt is too long."""
    fits = [True] * len(rows)
    if not protocol.whole_line:
        main_golds = engine.tokens.plain([row.answers[0] for row in rows])
        fits = [len(gold) <= protocol.answer_tokens for gold in main_golds]
    for row, room, fit in zip(rows, answer_room(engine, rows, protocol), fits, strict=True):
        room += CHAT_TOKENS * (row.chat and until(protocol) == "answer")
        prompt = engine.tokens.as_prompt(prompt_of(row))
        # A token holds at least a byte, so only long texts need tokenising.
        if fit and len(prompt.text.encode(errors="replace")) + room + 2 > engine.adapter.cfg.n_ctx:
            engine.check(engine.tokens.encode([prompt])[0], f"The prompt for {row.question[:60]!r}", room)
    return fits


def encode(engine: Engine, rows: Sequence[LabelRow]) -> list[list[int]]:
    """Returns the rows' prompts as the tokens that the model is given."""
    return engine.tokens.encode(list(map(prompt_of, rows)))


def generate_rows(
    engine: Engine, rows: Sequence[LabelRow], protocol: Protocol, **options: Any
) -> list[Generation]:
    """Returns the answers to the rows' prompts, ended as the protocol says. `options` go to `generate`."""
    prompts, rooms = locate_rows(engine.tokens, rows), answer_room(engine, rows, protocol)
    return generate(engine, prompts, rooms, until=until(protocol), **options)


def with_answer(row: LabelRow, said: Generation, protocol: Protocol) -> LabelRow:
    """Returns `row` with the greedy answer to its prompt, not yet judged."""
    return replace(
        row,
        generation=said.text,
        tokens=said.tokens,
        cut_off=protocol.whole_line and said.cut_off,
        answered=said.answered,
        logprob=said.logprob,
        first_logprob=said.logprobs[0],
        entropy=said.entropies[0],
    )


def answer_rows(
    engine: Engine, rows: Sequence[LabelRow], protocol: Protocol, generate: Generate = generate_rows
) -> list[LabelRow]:
    """Returns each row with its greedy answer."""
    found = generate(engine, rows, protocol)
    return [with_answer(row, said, protocol) for row, said in zip(rows, found, strict=True)]


def sample_rows(
    engine: Engine, rows: list[LabelRow], protocol: Protocol, seed: int, generate: Generate = generate_rows
) -> list[LabelRow]:
    """Runs the knowledge test. Each row gets its greedy answer, and in `knowledge` that and the samples."""
    sampling = {"n_samples": protocol.n_samples, "temperature": protocol.temperature}
    keys = [f"{seed}:{row.id}" for row in rows]
    found = generate(engine, rows, protocol, keys=keys, **sampling)
    tested = []
    for row, greedy in zip(rows, found, strict=True):
        answers = (greedy, *greedy.samples)
        unanswered = tuple(number for number, said in enumerate(answers) if not said.answered)
        texts = tuple(said.text for said in answers)
        tested.append(replace(with_answer(row, greedy, protocol), knowledge=texts, unanswered=unanswered))
    return tested
