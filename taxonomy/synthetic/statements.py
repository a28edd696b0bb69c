"""Faults in an English sentence: another number, date or name, or the opposite sense."""

import re
from collections.abc import Iterator, Sequence
from random import Random

from taxonomy.names import MONTHS, proper_nouns
from taxonomy.synthetic.edits import Fault, other_number
from taxonomy.synthetic.rewording import WORDING, any_of, blanked

CITATION = re.compile(r"(?<![!\[])\[[^\[\]]+\]\(https?://[^()\s]+\)|\b[A-Z]\w+ et al\.,? (?:\d{4}|\(\d{4}\))")
EQUATION = re.compile(r"\b(?:[Ee]quation|Eq\.) (?:[0-9]+\b|\([0-9]+\))")

# "May" is left alone: it is as often a verb or a name.
_DATE = re.compile(rf"(?<![\w.])(?:19|20)\d\d(?!\w|\.\d)|\b(?:{'|'.join(m for m in MONTHS if m != 'May')})\b")
_DAY = re.compile(rf"\b\d\d? (?={'|'.join(MONTHS)})|(?:{'|'.join(MONTHS)}) \d\d?\b")
_NUMBER = re.compile(r"(?<![\w.,:/#\[-])[0-9]+(?:[.,][0-9]+)*(?![\w:/-]|[.,][0-9])")
_OPPOSITE = {word: other for pair in WORDING["opposites"] for word, other in (pair, pair[::-1])}
_HAS_OPPOSITE = any_of(list(_OPPOSITE))
# Reversing a word within a condition or beside another negation need not contradict the sentence.
_HEDGED = re.compile(
    r"\b(?:if|when|whenever|unless|whether|in case|provided|or|may|might)\b|n't", re.IGNORECASE
)


def changed_numbers(sentences: Sequence[str], rng: Random) -> Iterator[Fault]:
    for sentence in sentences:
        for number in _NUMBER.finditer(blanked(sentence, CITATION, EQUATION, _DAY, _DATE)):
            yield Fault(sentence, *number.span(), other_number(number[0], rng))


def changed_dates(sentences: Sequence[str], rng: Random) -> Iterator[Fault]:
    for sentence in sentences:
        for date in _DATE.finditer(blanked(sentence, CITATION)):
            if date[0].isdigit():
                wrong = str(int(date[0]) + rng.choice([-5, -4, -3, -2, -1, 1, 2, 3]))
            else:
                wrong = rng.choice([month for month in MONTHS if month != date[0]])
            yield Fault(sentence, *date.span(), wrong)


def changed_names(sentences: Sequence[str], rng: Random) -> Iterator[Fault]:
    """Puts one name of the context in place of another, which no search for absent words can find."""
    found = [
        (sentence, name)
        for sentence in sentences
        for name in proper_nouns(blanked(sentence, CITATION, EQUATION))
        if re.search(rf"(?<![\w/.-]){name[0]}(?![\w/-])", sentence[max(0, name.start() - 1) : name.end() + 1])
    ]
    names = sorted({name[0] for _, name in found})
    for sentence, name in found:
        if others := [other for other in names if other.casefold() not in sentence.casefold()]:
            yield Fault(sentence, name.start(), name.end(), rng.choice(others))


def reversed_senses(sentences: Sequence[str]) -> Iterator[Fault]:
    for sentence in sentences:
        for word in () if _HEDGED.search(sentence) else _HAS_OPPOSITE.finditer(blanked(sentence, CITATION)):
            yield Fault(sentence, *word.span(), _OPPOSITE[word[0]])
