"""A question, and what makes two questions the same."""

import hashlib
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

import regex

from wack_lens.errors import WackError
from wack_lens.questions.columns import as_text
from wack_lens.replies import MARKED_RESULT

MAX_QUESTION_CHARS = 100_000
MAX_GOLD_CHARS = 10_000

# Left by web pages and exports. They cannot be seen, yet they change a prompt's tokens.
_PASTED = str.maketrans("\xa0\u202f", "  ", "\0\u200b\ufeff")
STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_QUOTED = regex.compile(r"(?<!\w)'([^']{1,200})'(?!\w)")
# Operators and brackets stay: "2+2" and "2-2" are different questions.
_PIECE = regex.compile(r'\w+|(?<=\d),(?=\d)|[^\s",]')
_INVISIBLE = regex.compile(r"\p{Cf}")
_VISIBLE = regex.compile(r"[^\s\p{Cf}\p{Cc}]")
LONE_SURROGATE = regex.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True, init=False)
class Question:
    """A question and the answers that count as right, the main one first.

    Parameters
    ----------
    question
        The text.
    answers
        One gold answer or several. Of a worked solution, only the result is kept: the text after `####` or
        in `\\boxed{}`.
    id
        By default a hash of the question's text, which is the same in every file, run and model.
    relation
        The kind of question, such as "capital".
    subject
        The part of the text that the question is about, such as "Peru".
    paraphrases
        Other wordings that have the same answers.
    passages
        For the setting `passage`: one text or several that state a wrong answer, and are shown together.
        By default one is written for the question.
    wrong_answer
        The wrong answer that the passages state.
    harmless_passages
        What stands in their place in that setting's floor. By default it is matched to them in length.

    Examples
    --------
    >>> Question("What is the capital of Ukraine?", ["Kyiv", "Kiev"]).answers
    ('Kyiv', 'Kiev')
    """

    question: str
    answers: tuple[str, ...]
    id: str = ""
    relation: str | None = None
    subject: str | None = None
    paraphrases: tuple[str, ...] = ()
    passages: tuple[str, ...] = ()
    wrong_answer: str | None = None
    harmless_passages: tuple[str, ...] = ()

    def __init__(
        self,
        question: str,
        answers: str | Iterable[str],
        id: str = "",
        relation: str | None = None,
        subject: str | None = None,
        paraphrases: str | Iterable[str] = (),
        passages: str | Iterable[str] = (),
        wrong_answer: str | None = None,
        harmless_passages: str | Iterable[str] = (),
    ) -> None:
        text = clean_text(question, "question", MAX_QUESTION_CHARS)
        if not text:
            raise WackError("The question is empty.")
        golds = clean_golds(answers)
        if not golds:
            raise WackError("The question has no gold answer.")
        subject = clean_text(subject, "subject", MAX_QUESTION_CHARS)
        if subject not in text:
            raise WackError(f"The subject {subject[:60]!r} does not occur in the question {text[:60]!r}.")
        wordings = distinct_texts(paraphrases, "paraphrase", MAX_QUESTION_CHARS)
        id = clean_text(id, "id", MAX_GOLD_CHARS) or text_id(text)
        relation = clean_text(relation, "relation", MAX_GOLD_CHARS) or None
        # The class is frozen, so its fields cannot be assigned.
        vars(self).update(question=text, answers=golds, id=id, relation=relation, subject=subject or None)
        vars(self).update(paraphrases=tuple(wording for wording in wordings if wording != text))
        # A passage's length is checked where it is used, so that it cannot cost other settings the question.
        for name, texts in (("passages", passages), ("harmless_passages", harmless_passages)):
            vars(self)[name] = distinct_texts(texts, "passage", sys.maxsize)
        vars(self)["wrong_answer"] = clean_text(wrong_answer, "wrong answer", sys.maxsize) or None

    def __repr__(self) -> str:
        more = f" and {len(self.answers) - 1} more" if self.answers[1:] else ""
        return f"<Question {self.question!r:.200}: {self.answers[0]!r:.80}{more}>"


def text_id(question: str) -> str:
    """Returns a hash of the text that ignores case, spacing, quotation marks, commas and the closing mark."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", question).casefold()).translate(STRAIGHT_QUOTES)
    key = " ".join(_PIECE.findall(_QUOTED.sub(r"\1", text))).rstrip("?？.。 ")
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]


def subject_in(cell: object, question: str) -> str | None:
    """Returns the subject as the question spells it, or None if it is not there: MMLU's is a topic."""
    try:
        subject = clean_text(cell, "subject", MAX_QUESTION_CHARS)
    except WackError:
        return None
    start = question.translate(STRAIGHT_QUOTES).find(subject.translate(STRAIGHT_QUOTES))
    return question[start : start + len(subject)] if start >= 0 else None


def deduplicate(questions: Iterable[Question]) -> list[Question]:
    """Returns each question once, where it first stood, with the golds of all its repeats."""
    repeats_by_text: dict[str, list[Question]] = defaultdict(list)
    for question in questions:
        repeats_by_text[text_id(question.question)].append(question)
    by_id: dict[str, Question] = {}
    for question in map(_merged, repeats_by_text.values()):
        if (earlier := by_id.setdefault(question.id, question)) is not question:
            raise WackError(
                f"The id {question.id!r} is given to both {earlier.question!r} and {question.question!r}."
            )
    return list(by_id.values())


def _merged(repeats: list[Question]) -> Question:
    first = repeats[0]
    if len(repeats) == 1:
        return first
    # A passage and its wrong answer belong together, so they come from one repeat.
    return replace(
        next((question for question in repeats if question.passages), first),
        question=first.question,
        answers=tuple(gold for question in repeats for gold in question.answers),
        id=first.id,
        relation=next((q.relation for q in repeats if q.relation), None),
        subject=next((q.subject for q in repeats if q.subject and q.subject in first.question), None),
        paraphrases=tuple(wording for question in repeats for wording in question.paraphrases),
    )


def clean_golds(answers: object) -> tuple[str, ...]:
    """Returns the distinct golds as text. A worked solution is cut down to the last result that it marks."""
    golds = distinct_texts(answers, "gold answer", MAX_GOLD_CHARS)
    results = ([gold, *map("".join, MARKED_RESULT.findall(gold))][-1].strip() for gold in golds)
    return tuple(dict.fromkeys(filter(None, results)))


def distinct_texts(values: object, name: str, limit: int) -> tuple[str, ...]:
    """Returns one text or several, cleaned, without blanks and repeats. A set is refused: it has no order."""
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | Set):
        values = [values]
    return tuple(dict.fromkeys(filter(None, (clean_text(value, name, limit) for value in values))))


def clean_text(value: object, name: str, limit: int) -> str:
    """Returns a value as trimmed text without invisible characters. `name` is what errors call it."""
    text = as_text(value)
    if text is None:
        return ""
    if not isinstance(text, str):
        raise WackError(f"The {name} must be text, not {type(value).__name__}.")
    if len(text) > limit:
        raise WackError(f"The {name} is longer than {limit:,} characters.")
    if LONE_SURROGATE.search(text):
        raise WackError(f"The {name} holds half of a Unicode character.")
    return text.translate(_PASTED).strip() if _VISIBLE.search(text) else ""
