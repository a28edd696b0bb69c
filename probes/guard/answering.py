"""Answers prompts as `ask` does. Whatever is measured for the guard must be answered in the same way."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wack_lens.generation import Generation, generate
from wack_lens.labels.answers import with_answer
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow
from wack_lens.protocol import Protocol
from wack_lens.workers import Workers


def answer_prompts(
    workers: Workers, prompts: Sequence[Any], protocol: Protocol, **options: Any
) -> list[Generation]:
    """Returns each prompt's whole answer, whatever the protocol's own limit. `options` go to `generate`."""
    # A user's question has no gold to say how long its answer is, so it gets twice the usual room.
    return generate(workers, prompts, 2 * protocol.answer_tokens, **options)


def judged(row: LabelRow, generation: Generation, grader: Grader) -> LabelRow:
    """Returns the row with this answer to its prompt, and the verdict on it."""
    return grader.graded(with_answer(row, generation, replace(grader.protocol, whole_line=True)))
