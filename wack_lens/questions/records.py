"""Makes questions of a table's rows or a list's items, and warns of what was skipped or assumed."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rapidfuzz.fuzz import token_set_ratio
from rapidfuzz.utils import default_process

from wack_lens.errors import WackError, located
from wack_lens.questions.columns import as_text, fold_header, require
from wack_lens.questions.layout import ChoiceLookup, Layout, choices_in, choose_lookup
from wack_lens.questions.question import Question, deduplicate, text_id

_SHOWN_NUMBERS = 20

_MIN_SIMILARITY = 70  # Kyiv and Kiev reach 75, John Smith and John Doe 67
_MAX_GOLDS_COMPARED = 50


def as_questions(items: Iterable[Question | Mapping[str, Any] | tuple[Any, ...]]) -> list[Question]:
    """Makes questions of a list in memory.

    Parameters
    ----------
    items
        `Question`s, records with the columns of a question file, or (question, answers) pairs with an
        optional relation.

    Returns
    -------
    list of Question
        The questions in their order. A repeated question joins its first appearance.

    Examples
    --------
    >>> as_questions([("What is 2 + 2?", 4)])[0].answers
    ('4',)
    """
    questions = each_question(items)
    if repeats := namesakes(questions):
        warnings.warn(
            f"{questions[repeats[0]].question[:60]!r} is repeated with unrelated golds "
            f"({_list(repeats, 'item')}). All of them count as right; remove those that should not.",
            stacklevel=2,
        )
    return deduplicate(questions)


def each_question(items: Iterable[Question | Mapping[str, Any] | tuple[Any, ...]]) -> list[Question]:
    """Returns a question for each item, as `as_questions` does, but keeps the repeats."""
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise WackError(f"Give the questions as a list, not as one {type(items).__name__}.")
    entries = map_items(_entry, items)
    lookup = _choice_lookup([row for row in entries if isinstance(row, dict)], Layout(), "The list")
    return map_items(lambda row: Layout().question(row, lookup) if isinstance(row, dict) else row, entries)


def from_rows(
    rows: Sequence[tuple[int, Mapping[str, Any]]], layout: Layout, source: object, unit: str
) -> list[Question]:
    """Returns the distinct questions in a table's rows. One warning lists the rows that hold none."""
    lookup = _choice_lookup([row for _, row in rows], layout, source)
    questions, numbers = [], []
    skipped: dict[str, list[int]] = defaultdict(list)
    for number, row in rows:
        try:
            questions.append(layout.question(row, lookup))
            numbers.append(number)
        except WackError as error:
            skipped[str(error).removesuffix(".")].append(number)
    causes = "; ".join(f"{cause[0].lower()}{cause[1:]} ({_list(at, unit)})" for cause, at in skipped.items())
    if not questions:
        columns = " and ".join(" or ".join(map(repr, names)) for names in layout.wanted)
        causes = causes or "it has no rows"
        raise WackError(f"{source} has no usable question in the columns {columns}: {causes}.")
    if count := sum(map(len, skipped.values())):
        warnings.warn(f"Skipped {count:,} of {len(rows):,} rows of {source}: {causes}.", stacklevel=4)
    if repeats := namesakes(questions):
        warnings.warn(
            f"{source} repeats questions with unrelated golds, such as "
            f"{questions[repeats[0]].question[:60]!r}. Each keeps the golds of its first row, without those "
            f"of {_list([numbers[at] for at in repeats], unit)}. Reword questions that are about namesakes, "
            "and put the aliases of one answer in one row.",
            stacklevel=4,
        )
    left_out = set(repeats)
    return deduplicate(question for at, question in enumerate(questions) if at not in left_out)


def _choice_lookup(rows: Sequence[Mapping[str, Any]], layout: Layout, source: object) -> ChoiceLookup | None:
    """Returns how to look up the golds of a multiple-choice table, and warns that it was taken for one."""
    pointers, has_marked_choices = [], False
    for row in rows:
        with suppress(WackError):  # The row is reported when its question is read.
            if (choices := choices_in(row)) and (golds := layout.golds(row)):
                pointers.append((str(golds[0]).strip(), choices))
    with suppress(WackError):
        has_marked_choices = bool(rows) and layout.marks_choices(rows[0])
    with located(source):
        found = choose_lookup(pointers, is_mmlu_layout=any("choices" in row for row in rows))
    if found or has_marked_choices:
        how = found[0] if found else "the choice that is marked correct"
        warnings.warn(
            f"{source} is multiple-choice, with each answer read as {how}. The gold is that choice's text, "
            "and the choices are not shown to the model.",
            stacklevel=5,
        )
    return found[1] if found else None


def map_items(read: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Returns `read(item)` for each item. An error says which item it is about."""
    results = []
    for index, item in enumerate(items):
        with located(f"Item {index}"):
            results.append(read(item))
    return results


def _entry(item: object) -> Question | dict[str, Any]:
    """Returns an item as a question or, if it is a record, as a row of a file would be."""
    if isinstance(item, Mapping):
        wanted = Layout().wanted
        row = dict(zip(fold_header(item, wanted), map(as_text, item.values()), strict=True))
        require(wanted, row, "The record")
        return row
    if isinstance(item, Question):
        return item
    if isinstance(item, tuple | list) and len(item) in {2, 3}:
        return Question(item[0], item[1], relation=item[2] if len(item) == 3 else None)
    raise WackError("Expected a Question, a record, (question, answers) or (question, answers, relation).")


def _list(numbers: list[int], unit: str) -> str:
    """Returns text such as "lines 3, 8"."""
    more = f" and {len(numbers) - _SHOWN_NUMBERS:,} more" if len(numbers) > _SHOWN_NUMBERS else ""
    return f"{unit}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_SHOWN_NUMBERS]))}{more}"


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
