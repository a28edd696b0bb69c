"""Finds repeats of one question whose golds have nothing in common, as when two films share a title."""

from collections.abc import Sequence

from rapidfuzz.fuzz import token_set_ratio
from rapidfuzz.utils import default_process

from wack_lens.errors import WackError
from wack_lens.questions.question import Question, text_id

_MIN_SIMILARITY = 70  # Kyiv and Kiev reach 75, John Smith and John Doe 67
_MAX_GOLDS_COMPARED = 50


def namesakes(questions: Sequence[Question]) -> list[int]:
    """Returns the positions of the repeats that give another answer than their question's first appearance.

    If such a repeat holds `{}`, it is a template whose subject is missing, and that is an error.
    """
    ids = [text_id(question.question) for question in questions]
    firsts = dict(zip(reversed(ids), reversed(questions), strict=True))
    repeats = [at for at, question in enumerate(questions) if not _agree(firsts[ids[at]], question)]
    if template := next((questions[at].question for at in repeats if "{}" in questions[at].question), None):
        raise WackError(f"{template[:60]!r} is a template; add a column `subject` that fills its {{}}.")
    return repeats


def _agree(first: Question, repeat: Question) -> bool:
    return first is repeat or any(
        one == other or _similarity(one, other) >= (100 if any(map(str.isdigit, one)) else _MIN_SIMILARITY)
        for one in first.answers[:_MAX_GOLDS_COMPARED]
        for other in repeat.answers[:_MAX_GOLDS_COMPARED]
    )


def _similarity(one: str, other: str) -> float:
    return token_set_ratio(one, other, processor=default_process)
