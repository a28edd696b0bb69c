"""Reads a question and its golds, once for all of its answers."""

import re
from functools import lru_cache
from typing import NamedTuple

import regex

from wack_lens.judge.formulas import IS_FORMULA
from wack_lens.judge.lexicon import WORDS
from wack_lens.judge.notation import plain_notation
from wack_lens.judge.phrase import Phrase, read_phrase, related
from wack_lens.judge.values import Value, read_values

# What stands further from the end is a passage or an instruction, which an answer is free to quote.
MAX_QUESTION_CHARS_READ = 500

_OTHER_SCRIPT = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}]]", regex.V1)
_BRACKETS = re.compile(r"\s*(?<!\b\w)\([^()]*\)")
_ALTERNATIVES = re.compile(r" or | / |^[A-Za-z] = ", re.IGNORECASE)
_VERSION = re.compile(r"(?:[Vv]ersion\b.*|[A-Z][a-z]+ )\d+\.\d*0$")  # Python 3.10 is not Python 3.1.
_HEAD = re.compile(r", | - |; | in ")


class Gold(NamedTuple):
    """One way to give a gold: as it is `written`, without its brackets, or as one side of its "or"."""

    written: str
    phrase: Phrase
    values: tuple[Value, ...]  # its amounts, dates and times
    is_typed: bool  # whether it holds a value or a formula, so that answers are read in plain notation
    head: tuple[str, ...]  # the words before a qualifier, as in "Landover, Maryland"
    telling: tuple[str, ...]  # the words that the question does not give away; all, if it gives them all
    in_question: bool
    is_alternative: bool


class AnswerKey(NamedTuple):
    """A question and its golds.

    `literal` golds have no words to weigh: symbols, function words, and scripts other than Latin.
    """

    question: Phrase
    golds: tuple[Gold, ...]
    literal: tuple[str, ...]
    gold_words: frozenset[str]


@lru_cache(maxsize=4096)
def read_key(question: str, golds: tuple[str, ...]) -> AnswerKey:
    asked = read_phrase(question[-MAX_QUESTION_CHARS_READ:])
    literal, by_words = [], {}
    for written in golds:
        is_typed = _is_typed(written) and not _VERSION.search(f"{asked.text} {written}")
        text = plain_notation(written) if is_typed else written
        if _OTHER_SCRIPT.search(text) or not any(map(str.isalnum, "".join(read_phrase(text).content))):
            literal.append(written)
            continue
        plain = _BRACKETS.sub("", text)
        for index, form in enumerate([text, plain, *_ALTERNATIVES.split(plain)]):
            phrase = read_phrase(form)
            if phrase.content and phrase.words not in by_words:
                gold = _gold(asked, written, phrase, is_typed, is_alternative=index > 1 and "=" not in text)
                # Without its brackets, the alias "Green Party (1985)" may be only what the question names.
                if not (index and gold.in_question and len(golds) > 1):
                    by_words[phrase.words] = gold
    gold_words = frozenset(word for gold in by_words.values() for word in gold.phrase.content)
    return AnswerKey(asked, tuple(by_words.values()), tuple(literal), gold_words)


def _is_typed(gold: str) -> bool:
    """Returns whether a gold holds digits, a formula or a value in words: "half", but not "Half Moon"."""
    if re.search(r"[\d¼-¾\\]", gold) or IS_FORMULA.search(gold):
        return True
    return gold[1:].islower() and bool(read_values(plain_notation(gold)))


def _gold(question: Phrase, written: str, phrase: Phrase, is_typed: bool, is_alternative: bool) -> Gold:
    fresh = [word for word in phrase.content if word not in question.content]
    # Of "Tajikistani Somoni", asked about Tajikistan, only the second word tells anything.
    telling = [word for word in fresh if word not in WORDS["titles"] | WORDS["sorts"]]
    telling = [word for word in telling if not any(related(word, asked) for asked in question.content)]
    head = read_phrase(_HEAD.split(phrase.text, maxsplit=1)[0]).content
    values = read_values(phrase.text) if is_typed else ()
    words = tuple(telling or fresh or phrase.content)
    return Gold(written, phrase, values, is_typed, head, words, not fresh, is_alternative)
