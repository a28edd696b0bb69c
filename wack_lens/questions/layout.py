"""Makes a question of one row, by finding its text, its golds and the optional columns.

In a multiple-choice table, the gold is a letter or a number that points at one of the choices.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from wack_lens.errors import WackError
from wack_lens.questions.cells import unpacked
from wack_lens.questions.columns import Wanted, find, fold, reach
from wack_lens.questions.question import MAX_QUESTION_CHARS, Question, clean_text, distinct_texts, subject_in

CHOICE_COLUMN = re.compile(r"choices|options|(?:option|choice|answer|op)?_?([a-j])|(?:option|choice)_?(\d)")
_LETTER = re.compile(r"\(?(\w)(?:[).:].*)?")  # B, (B), or B. Paris

_PASSAGE_COLUMNS = ("passage", "wrong_answer", "harmless_passage")
OPTIONAL_COLUMNS = ("aliases", "relation", "subject", "paraphrases", *_PASSAGE_COLUMNS)

_GOLD_FIELDS = ("value", "text", "aliases")  # of TriviaQA's and SQuAD's answer records
_CORRECT_FIELDS = ("correct", "is_correct", "iscorrect")  # of a choice that says whether it is the gold
_TEXT_FIELDS = ("text", "passage_text", "contents", "content", "page_content")  # of a retrieved passage
_WITHHELD = "<unk>"  # TriviaQA's test split


class Choices(NamedTuple):
    """One row's choices: their `texts` (none if they cannot be read), and the file's own `labels` if any."""

    texts: list[Any]
    labels: list[str] | None = None


# Returns the text of the choice that a gold points at, or None.
ChoiceLookup = Callable[[str, Choices], Any]


def choices_in(row: Mapping[str, Any]) -> Choices | None:
    """Returns a row's choices, or None if it has none.

    They may be a list, a record of letters, ARC's record of two lists, or a column for each choice.
    """
    try:
        listed = unpacked(row.get("choices") or row.get("options") or None, plural=True)
    except WackError:
        return Choices([])
    if isinstance(texts := reach(listed, "text"), list) and any(texts):
        labels = reach(listed, "label")
        return Choices(texts, labels if isinstance(labels, list) and all(labels) else None)
    if isinstance(listed, Mapping):
        return Choices(list(listed.values()), list(listed))
    if isinstance(listed, list):
        return Choices(listed if len(listed) > 1 else [])
    columns = sorted(name for name in row if (found := CHOICE_COLUMN.fullmatch(name)) and found.lastindex)
    return Choices([row[name] for name in columns]) if len(columns) > 1 else None


def choose_lookup(
    rows: Sequence[tuple[str, Choices]], is_mmlu_layout: bool
) -> tuple[str, ChoiceLookup] | None:
    """Returns how a table's golds point at their choices, in words and as a function, or None if most do not.

    One row may fit several lookups, as the gold 2 among the choices 1 to 4 does, so all the rows decide.
    """
    picked = {name: [lookup(*row) for row in rows] for name, lookup in _LOOKUPS.items()}
    fits = {name: sum(text is not None for text in texts) for name, texts in picked.items()}
    best, *tied = [name for name, count in fits.items() if count == max(fits.values())]
    if 2 * fits[best] <= len(rows):
        if 2 * sum(len(gold) == 1 and not choices.texts for gold, choices in rows) > len(rows):
            raise WackError("The answers point at choices, but those are not a list of quoted texts.")
        return None
    rivals = [name for name in tied if picked[name] != picked[best]]
    if rivals and not (is_mmlu_layout and best == "a position counted from 0"):
        raise WackError(
            f"The answer {rows[0][0]!r} may be {best} or {rivals[0]}; "
            "write the choice's text or letter instead."
        )
    return best, _LOOKUPS[best]


def _by_text(gold: str, choices: Choices) -> Any:
    return gold if gold.casefold() in [str(text).strip().casefold() for text in choices.texts] else None


def _by_label(gold: str, choices: Choices) -> Any:
    labels = [str(label).casefold() for label in choices.labels or "abcdefghij"]
    found = _LETTER.fullmatch(gold.casefold())
    return dict(zip(labels, choices.texts, strict=False)).get(found[1]) if found else None


def _by_position(gold: str, choices: Choices, first: int) -> Any:
    by_number = {str(number): text for number, text in enumerate(choices.texts, first)}
    return None if _by_label(gold, choices) else by_number.get(gold.removesuffix(".0"))


_LOOKUPS: dict[str, ChoiceLookup] = {
    "the text of a choice": _by_text,
    "the label of a choice": _by_label,
    "a position counted from 0": partial(_by_position, first=0),
    "a position counted from 1": partial(_by_position, first=1),
}


@dataclass(frozen=True)
class Layout:
    """The names of the columns that hold the question and the golds. None stands for the usual names."""

    question_column: str | None = None
    answer_column: str | None = None

    @property
    def wanted(self) -> Wanted:
        return [
            [self.question_column] if self.question_column else ["question"],
            [self.answer_column] if self.answer_column else ["answers", "answer"],
        ]

    def question(self, row: Mapping[str, Any], lookup: ChoiceLookup | None = None) -> Question:
        """Returns the question in a row whose keys are folded and whose scalars are text.

        `lookup` turns a multiple-choice gold into its choice's text. A `{}` in the question stands for the
        row's subject, as in CounterFact, which keeps both in one record.
        """
        column = find(self.wanted[0], row) or ""
        text = clean_text(reach(row, column), "question", MAX_QUESTION_CHARS)
        subject = row.get(find(["subject"], row) or "") or reach(row, f"{column.rpartition('.')[0]}.subject")
        paraphrases = unpacked(row.get("paraphrases"), plural=True)
        if isinstance(subject, str) and subject.strip() and text.count("{}") == 1 and not lookup:
            wordings = (text, *distinct_texts(paraphrases, "paraphrase", MAX_QUESTION_CHARS))
            text, *paraphrases = (wording.replace("{}", subject.strip()) for wording in wordings)
        golds = self.golds(row)
        if lookup and (choices := choices_in(row)):
            golds = [gold for gold in (lookup(str(gold).strip(), choices) for gold in golds) if gold]
            if not golds:
                raise WackError("The answer is none of the choices.")
        relation = row.get("relation") if isinstance(row.get("relation"), str) else None
        passages, wrong, harmless = (_texts(row.get(find([name], row) or "")) for name in _PASSAGE_COLUMNS)
        subject, stated = subject_in(subject, text), next(iter(wrong), None)
        return Question(text, golds, "", relation, subject, paraphrases, passages, stated, harmless)

    def golds(self, row: Mapping[str, Any]) -> list[Any]:
        """Returns the golds in all the row's answer columns, the main one first."""
        return [gold for gold in _golds(self._answer_cells(row)) if gold and gold != _WITHHELD]

    def _answer_cells(self, row: Mapping[str, Any]) -> list[Any]:
        main = find(self.wanted[1], row) or ""
        names = [main] if self.answer_column else dict.fromkeys(["answer", main, "aliases"])
        cells = []
        for name in names:
            column = name if name in row else name.partition(".")[0]
            cell = unpacked(row.get(column), plural=name.endswith(("answers", "aliases")))
            cells.append(reach({column: cell}, name))
        return cells

    def marks_choices(self, row: Mapping[str, Any]) -> bool:
        """Returns whether the row lists its choices as answers, each saying if it is the right one."""
        return any(_mark(item) for cell in self._answer_cells(row) if isinstance(cell, list) for item in cell)


def _texts(cell: Any) -> list[str]:
    """Returns the texts in a passage's cell: one, a list, or a retriever's records with the field `text`."""
    with suppress(WackError):  # Prose may begin as a list does.
        cell = unpacked(cell, plural=False)
    if isinstance(cell, Mapping):
        return _texts(reach(cell, find(_TEXT_FIELDS, set(map(fold, cell))) or ""))
    if isinstance(cell, list):
        return [text for item in cell for text in _texts(item)]
    return [cell] if isinstance(cell, str) else []


def _golds(value: Any) -> list[Any]:
    """Flattens lists and answer records, leaving out the choices that are marked wrong."""
    if isinstance(value, list):
        return [gold for item in value for gold in _golds(item)]
    if not isinstance(value, Mapping):
        return [value]
    if _mark(value) in {"false", "0", "no"}:
        return []
    parts = [part for name in _GOLD_FIELDS if (part := reach(value, name)) is not None]
    if not parts:
        raise WackError("The answer is a record, so name its field, as in answer.value.")
    return _golds(parts)


def _mark(choice: Any) -> str | None:
    """Returns what a choice says about being the right one, such as "true", or None."""
    marks = (reach(choice, name) for name in _CORRECT_FIELDS)
    return next((mark.lower() for mark in marks if isinstance(mark, str)), None)
