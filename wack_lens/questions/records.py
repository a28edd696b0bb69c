"""Makes questions of rows: which columns to read, and how a cell holds several golds."""

import ast
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from wack_lens.errors import WackError
from wack_lens.questions.columns import Wanted, find, fold_header, reach, require
from wack_lens.questions.question import MAX_QUESTION_CHARS, Question, clean_text, deduplicate
from wack_lens.questions.values import as_text

_ITEM = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
# JSON's and Python's lists, and NumPy's, which has no commas.
_TEXT_LIST = re.compile(rf"\[\s*(?:(?:{_ITEM})\s*(?:,\s*)?)*\]")
_NUMBER_LIST = re.compile(r"\[\s*-?[\d.]+(?:\s*,\s*-?[\d.]+)*\s*\]")
_GOLD_FIELDS = ("value", "text", "aliases")  # of TriviaQA's and SQuAD's answer records
_WITHHELD = "<unk>"  # TriviaQA's test split
_SHOWN_NUMBERS = 20


@dataclass(frozen=True)
class Layout:
    """Where a row keeps its question and its golds. None stands for the usual names.

    `flat` marks a format without lists, whose cells may spell one out.
    """

    question_column: str | None = None
    answer_column: str | None = None
    flat: bool = False

    @property
    def wanted(self) -> Wanted:
        return [
            [self.question_column] if self.question_column else ["question"],
            [self.answer_column] if self.answer_column else ["answers", "answer"],
        ]

    def question(self, row: Mapping[str, Any]) -> Question:
        """The question in a row whose keys are folded and whose scalars are text."""
        asked, answered = self.wanted
        names = answered if self.answer_column else ["answer", "answers", "aliases"]
        golds = []
        for name in filter(None, (find([name], row) for name in names)):
            value = reach(row, name)
            if self.flat and value:
                value = _golds_in_cell(value.strip(), plural=name in {"answers", "aliases"})
            golds += _golds(value)
        relation = row.get("relation")
        text = clean_text(reach(row, find(asked, row) or ""), "question", MAX_QUESTION_CHARS)
        paraphrases = row.get("paraphrases") or ()
        return Question(
            text,
            [gold for gold in golds if gold != _WITHHELD],
            relation=relation if isinstance(relation, str) else None,
            subject=_subject(row.get("subject"), text),
            paraphrases=_golds_in_cell(paraphrases.strip(), True)
            if isinstance(paraphrases, str)
            else paraphrases,
        )


def as_questions(items: Iterable[Question | Mapping[str, Any] | tuple[Any, ...]]) -> list[Question]:
    """Questions from `Question`s, records with the columns of a file, or (question, answers) pairs.

    The order is kept, and a repeated question joins its first appearance.
    """
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise WackError(f"Give the questions as a list, not as one {type(items).__name__}.")
    questions = []
    for index, item in enumerate(items):
        try:
            questions.append(_from_item(item))
        except WackError as error:
            raise WackError(f"Item {index}: {error}") from None
    return deduplicate(questions)


def from_rows(
    rows: Iterable[tuple[int, Mapping[str, Any]]], layout: Layout, source: object, unit: str
) -> list[Question]:
    """The rows' distinct questions. One warning counts and numbers the rows that hold none."""
    questions = []
    skipped: dict[str, list[int]] = defaultdict(list)
    for number, row in rows:
        try:
            questions.append(layout.question(row))
        except WackError as error:
            skipped[str(error).removesuffix(".")].append(number)
    causes = "; ".join(f"{cause[0].lower()}{cause[1:]} ({_list(at, unit)})" for cause, at in skipped.items())
    if not questions:
        columns = " and ".join(" or ".join(map(repr, names)) for names in layout.wanted)
        raise WackError(
            f"{source} has no usable question in the columns {columns}: {causes or 'it has no rows'}."
        )
    if count := sum(map(len, skipped.values())):
        warnings.warn(
            f"Skipped {count:,} of {count + len(questions):,} rows of {source}: {causes}.", stacklevel=4
        )
    return deduplicate(questions)


def _from_item(item: object) -> Question:
    if isinstance(item, Question):
        return item
    if isinstance(item, Mapping):
        layout = Layout()
        values = (value.tolist() if hasattr(value, "tolist") else value for value in item.values())
        row = dict(zip(fold_header(item, layout.wanted), map(as_text, values), strict=True))
        require(layout.wanted, row, "The record")
        return layout.question(row)
    if isinstance(item, tuple | list) and len(item) in {2, 3}:
        return Question(item[0], item[1], relation=item[2] if len(item) == 3 else None)
    raise WackError(
        "Expected a Question, a record, or a tuple (question, answers) with an optional relation."
    )


def _subject(cell: object, question: str) -> str | None:
    """None where the column holds something else, as MMLU's holds the name of a topic."""
    try:
        subject = clean_text(cell, "subject", MAX_QUESTION_CHARS)
    except WackError:
        return None
    return subject if subject in question else None


def _golds(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [gold for item in value for gold in _golds(item)]
    if isinstance(value, Mapping):
        parts = [part for name in _GOLD_FIELDS if (part := reach(value, name)) is not None]
        if not parts:
            raise WackError("The answer is a record, so name its field, as in answer.value.")
        return _golds(parts)
    return [value]


def _golds_in_cell(cell: str, plural: bool) -> list[str]:
    """Under a singular header, "[0, 1]" and "|x|" are answers as they stand."""
    if _TEXT_LIST.fullmatch(cell):
        return [_unquote(item) for item in re.findall(_ITEM, cell)]
    if plural and _NUMBER_LIST.fullmatch(cell):
        return cell[1:-1].split(",")
    if re.match(r"""\[\s*['"]|\{\s*['"](?:aliases|value|text)['"]\s*:""", cell):
        raise WackError("The answer cell looks like a list or a record, but is not a list of quoted texts.")
    return cell.split("|") if plural else [cell]


def _unquote(item: str) -> str:
    try:
        return str(json.loads(item) if item.startswith('"') else ast.literal_eval(item))
    except (ValueError, SyntaxError):
        raise WackError("The list of answers has a broken backslash escape.") from None


def _list(numbers: list[int], unit: str) -> str:
    more = f" and {len(numbers) - _SHOWN_NUMBERS:,} more" if len(numbers) > _SHOWN_NUMBERS else ""
    return f"{unit}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_SHOWN_NUMBERS]))}{more}"
