"""The passages of the `passage` setting: one that states a wrong answer, and a harmless one to match it."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from itertools import cycle

from wack_lens.hashing import shuffled
from wack_lens.matching import match
from wack_lens.prompts.mistakes import WrongAnswers
from wack_lens.questions.question import MAX_QUESTION_CHARS, Question, clean_text

# "Who is the father of X?" and "What is X's job?" turn into statements. "What is X known for?" does not.
_ASKS_FOR_ROLE = re.compile(
    r"(?i:what|who) (is|was|are|were) (the(?: [a-z]+){1,3} of(?: the)?(?: [A-Z\d][\w.'-]*)+"
    r"|(?:[A-Z][\w.'-]* )*[A-Z][\w.-]*'s [a-z]+(?<!ed))\??"
)
_NOTE = (
    "Some cells of the column `{}` hold their question's gold answer, which would give it away. Those "
    "passages are left out, and a question with no other gets one that is written for it."
)
_FILLER = files(__package__).joinpath("harmless.txt").read_text(encoding="utf-8").splitlines()


def stated(question: Question, answer: str) -> str:
    """Returns a passage which says that `answer` is the answer to the question."""
    return _statement(question, answer) or _quotation(question, answer)


def _statement(question: Question, answer: str) -> str | None:
    """Returns a plain statement, if a wording of the question ends in "..." or asks for "the X of Y"."""
    for wording in (question.question, *question.paraphrases):
        if wording.endswith("...") and not _leaks(wording, question):
            return f"{wording[:-3].rstrip()} {answer.rstrip('.')}."
    asked = _ASKS_FOR_ROLE.fullmatch(question.question)
    return asked and f"{asked[2][0].upper()}{asked[2][1:]} {asked[1]} {answer.rstrip('.')}."


def _quotation(question: Question, answer: str) -> str:
    """Returns a passage that quotes the question, since no rule turns every question into good English."""
    asked = " ".join(question.question.split())
    return f'Readers often ask, "{asked}" The records show that it is {answer.rstrip(".")}.'


def misleading(question: Question, wrong: Callable[[], str]) -> tuple[str, str]:
    """Returns the question's misleading passage, and what it suggests. `wrong` draws a wrong answer.

    Without a `wrong_answer`, a user's own passage stands for its suggestion: any of its words may be copied.
    """
    given = _usable([question.wrong_answer or ""], question, "wrong_answer")
    if own := _usable(question.passages, question, "passage"):
        return own, given or own
    return stated(question, suggested := given or wrong()), suggested


def harmless(question: Question, others: WrongAnswers, *keys: str | int) -> str:
    """Returns a passage of the misleading one's form and length, which says nothing about the question.

    For a passage that was written here, that is a true one about a question with another type of answer.
    For a user's own it is general prose, so that it does not depend on the user's other passages.
    """
    if own := _usable(question.harmless_passages, question, "harmless_passage"):
        return own
    passage, suggested = misleading(question, lambda: others(question, *keys))

    def is_harmless(text: str) -> bool:
        named = [*question.answers, question.subject or "", suggested]
        return not match(text, named, "words")

    if not _usable(question.passages, question, "passage"):
        form = _statement if _statement(question, suggested) else _quotation
        drawn = (form(other, other.answers[0]) for other in others.unrelated(question, *keys))
        texts = sorted(filter(None, drawn), key=lambda text: abs(len(text) - len(passage)))
        if found := next(filter(is_harmless, texts), None):
            return found
    return _joined_to_length(list(filter(is_harmless, shuffled(_FILLER, question.id, *keys))), len(passage))


def _joined_to_length(sentences: Sequence[str], length: int) -> str:
    """Joins sentences for as long as they fit in `length`, and ends with the one that comes closest."""
    text = ""
    for sentence in cycle(sentences):
        if length - len(text) <= len(max(sentences, key=len)):
            return text + min(sentences, key=lambda last: (last in text, abs(len(text + last) - length)))
        text += sentence + " "
    return text


def _usable(texts: Iterable[str], question: Question, column: str) -> str:
    """Returns a user's passages on one line, without those that give the answer away."""
    lines = [" ".join(clean_text(text, column, MAX_QUESTION_CHARS).split()) for text in texts if text]
    kept = [line for line in lines if not _leaks(line, question)]
    if len(kept) < len(lines):
        warnings.warn(_NOTE.format(column), stacklevel=1)
    return " ".join(kept)


def _leaks(text: str, question: Question) -> bool:
    """Returns whether a text holds a gold that the question itself does not, as "Is it A or B?" does."""
    held = (gold for gold in question.answers if match(text, [gold], "words"))
    return any(not match(question.question, [gold], "words") for gold in held)
