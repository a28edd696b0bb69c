"""A question, and what makes two questions the same."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

import regex

from wack_lens.errors import WackError
from wack_lens.questions.values import as_text

MAX_QUESTION_CHARS = 100_000
MAX_GOLD_CHARS = 10_000

# Left by web pages and exports. They cannot be seen, yet they change a prompt's tokens.
_PASTED = str.maketrans("\xa0\u202f", "  ", "\0\u200b\ufeff")
_CURLY = str.maketrans("‘’“”", "''\"\"")
_QUOTED = regex.compile(r"(?<!\w)'([^']{1,200})'(?!\w)")
# Operators and brackets stay: "2+2" and "2-2" are different questions.
_PIECE = regex.compile(r'\w+|(?<=\d),(?=\d)|[^\s",]')
_INVISIBLE = regex.compile(r"\p{Cf}")
_VISIBLE = regex.compile(r"[^\s\p{Cf}\p{Cc}]")
_SURROGATE = regex.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True, init=False)
class Question:
    """A question and the answers that count as right, the main one first.

    `id` defaults to a hash of the question's text, the same in every file, run and model.
    `relation` names the kind of question, such as "capital".
    """

    question: str
    answers: tuple[str, ...]
    id: str = ""
    relation: str | None = None

    def __init__(
        self, question: str, answers: str | Iterable[str], id: str = "", relation: str | None = None
    ) -> None:
        text = clean_text(question, "question", MAX_QUESTION_CHARS)
        if not text:
            raise WackError("The question is empty.")
        # A set has no first gold.
        several = isinstance(answers, Iterable) and not isinstance(answers, str | bytes | Mapping | Set)
        golds = [
            clean_text(gold, "gold answer", MAX_GOLD_CHARS) for gold in (answers if several else [answers])
        ]
        if not any(golds):
            raise WackError("The question has no gold answer.")
        object.__setattr__(self, "question", text)
        object.__setattr__(self, "answers", tuple(dict.fromkeys(filter(None, golds))))
        object.__setattr__(self, "id", clean_text(id, "id", MAX_GOLD_CHARS) or text_id(text))
        object.__setattr__(self, "relation", clean_text(relation, "relation", MAX_GOLD_CHARS) or None)


def text_id(question: str) -> str:
    """A hash of the text that ignores case, spacing, quotation marks, commas and the closing mark."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", question).casefold()).translate(_CURLY)
    key = " ".join(_PIECE.findall(_QUOTED.sub(r"\1", text))).rstrip("?？.。 ")
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def deduplicate(questions: Iterable[Question]) -> list[Question]:
    """Each question once, where it first stood, with the golds of all its repeats."""
    merged: dict[str, Question] = {}
    for question in questions:
        key = text_id(question.question)
        if first := merged.get(key):
            relation = first.relation or question.relation
            question = replace(first, answers=first.answers + question.answers, relation=relation)
        merged[key] = question
    owners: dict[str, Question] = {}
    for question in merged.values():
        if (owner := owners.setdefault(question.id, question)) is not question:
            raise WackError(
                f"The id {question.id!r} is given to both {owner.question!r} and {question.question!r}."
            )
    return list(merged.values())


def clean_text(value: object, name: str, limit: int) -> str:
    text = as_text(value)
    if text is None:
        return ""
    if not isinstance(text, str):
        raise WackError(f"The {name} must be text, not {type(value).__name__}.")
    if len(text) > limit:
        raise WackError(f"The {name} is longer than {limit:,} characters.")
    if _SURROGATE.search(text):
        raise WackError(f"The {name} holds half of a Unicode character.")
    return text.translate(_PASTED).strip() if _VISIBLE.search(text) else ""
