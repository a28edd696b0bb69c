"""A question and its golds, read once for all of its answers."""

import re
from functools import lru_cache
from typing import NamedTuple

import regex

from wack_lens.judge.lexicon import SORTS, TITLES
from wack_lens.judge.phrase import Phrase, read_phrase, related

# What stands further from the end is a passage or an instruction, which an answer is free to quote.
MAX_QUESTION_CHARS_READ = 500

_UNTELLING = TITLES | SORTS
_OTHER_SCRIPT = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}]]", regex.V1)
_BRACKETS = re.compile(r"\s*\([^()]*\)")
_ALTERNATIVES = re.compile(r" or | / ", re.IGNORECASE)
_HEAD = re.compile(r", | - |; | in ")


class Gold(NamedTuple):
    """One way to give a gold: as it is `written`, without its brackets, or as one side of its "or"."""

    written: str
    phrase: Phrase
    head: tuple[str, ...]  # the words before a qualifier, as in "Landover, Maryland"
    telling: tuple[str, ...]  # the words that the question does not give away; all, if it gives them all
    in_question: bool
    is_alternative: bool


class Key(NamedTuple):
    """`literal` golds have no words to weigh: symbols, function words, and scripts other than Latin."""

    question: Phrase
    golds: tuple[Gold, ...]
    literal: tuple[str, ...]
    gold_words: frozenset[str]


@lru_cache(maxsize=4096)
def read_key(question: str, golds: tuple[str, ...]) -> Key:
    asked = read_phrase(question[-MAX_QUESTION_CHARS_READ:])
    literal, by_words = [], {}
    for written in golds:
        if _OTHER_SCRIPT.search(written) or not any(map(str.isalnum, "".join(read_phrase(written).content))):
            literal.append(written)
            continue
        plain = _BRACKETS.sub("", written)
        for index, form in enumerate([written, plain, *_ALTERNATIVES.split(plain)]):
            phrase = read_phrase(form)
            if phrase.content and phrase.words not in by_words:
                gold = _gold(asked, written, phrase, is_alternative=index > 1)
                # Without its brackets, the alias "Green Party (1985)" may be only what the question names.
                if not (index and gold.in_question and len(golds) > 1):
                    by_words[phrase.words] = gold
    gold_words = frozenset(word for gold in by_words.values() for word in gold.phrase.content)
    return Key(asked, tuple(by_words.values()), tuple(literal), gold_words)


def _gold(question: Phrase, written: str, phrase: Phrase, is_alternative: bool) -> Gold:
    fresh = [word for word in phrase.content if word not in question.content]
    # Of "Tajikistani Somoni", asked about Tajikistan, only the second word tells anything.
    telling = [
        w for w in fresh if w not in _UNTELLING and not any(related(w, asked) for asked in question.content)
    ]
    head = read_phrase(_HEAD.split(phrase.text, maxsplit=1)[0]).content
    return Gold(written, phrase, head, tuple(telling or fresh or phrase.content), not fresh, is_alternative)
