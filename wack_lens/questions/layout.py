"""Makes a question of one row, by finding its text, its golds and the optional columns."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from wack_lens.errors import WackError
from wack_lens.questions.cells import unpacked
from wack_lens.questions.columns import Wanted, find, fold, reach
from wack_lens.questions.multiple_choice import ChoiceLookup, choices_in
from wack_lens.questions.question import (
    MAX_QUESTION_CHARS,
    STRAIGHT_QUOTES,
    Question,
    clean_text,
    distinct_texts,
)

_PASSAGE_COLUMNS = ("passage", "wrong_answer", "harmless_passage")
OPTIONAL_COLUMNS = ("aliases", "relation", "subject", "paraphrases", *_PASSAGE_COLUMNS)

_GOLD_FIELDS = ("value", "text", "aliases")  # of TriviaQA's and SQuAD's answer records
_CORRECT_FIELDS = ("correct", "is_correct", "iscorrect")  # of a choice that says whether it is the gold
_TEXT_FIELDS = ("text", "passage_text", "contents", "content", "page_content")  # of a retrieved passage
_WITHHELD = "<unk>"  # TriviaQA's test split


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
        subject, stated = _subject(subject, text), next(iter(wrong), None)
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


def _subject(cell: object, question: str) -> str | None:
    """Returns the subject as the question spells it, or None if it is not there: MMLU's is a topic."""
    try:
        subject = clean_text(cell, "subject", MAX_QUESTION_CHARS)
    except WackError:
        return None
    start = question.translate(STRAIGHT_QUOTES).find(subject.translate(STRAIGHT_QUOTES))
    return question[start : start + len(subject)] if start >= 0 else None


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
