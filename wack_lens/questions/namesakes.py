"""Repeats of one question whose golds have nothing in common, as when two films share a title."""

from collections.abc import Sequence

from rapidfuzz.fuzz import token_set_ratio
from rapidfuzz.utils import default_process

from wack_lens.questions.question import Question, text_id

_MIN_SIMILARITY = 70  # Kyiv and Kiev reach 75, John Smith and John Doe 67
_MAX_GOLDS_COMPARED = 50


def namesakes(questions: Sequence[Question]) -> list[int]:
    """The positions of the repeats that give another answer than their question's first appearance."""
    firsts: dict[str, Question] = {}
    return [
        position
        for position, question in enumerate(questions)
        if not _agree(firsts.setdefault(text_id(question.question), question), question)
    ]


def _agree(first: Question, repeat: Question) -> bool:
    return first is repeat or any(
        one == other or _similarity(one, other) >= (100 if any(map(str.isdigit, one)) else _MIN_SIMILARITY)
        for one in first.answers[:_MAX_GOLDS_COMPARED]
        for other in repeat.answers[:_MAX_GOLDS_COMPARED]
    )


def _similarity(one: str, other: str) -> float:
    return token_set_ratio(one, other, processor=default_process)
