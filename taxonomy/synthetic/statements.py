"""Changes an English sentence: into other words for the same, or into another number, date, name or sense."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from taxonomy.names import MONTHS, proper_nouns
from taxonomy.synthetic.edits import Fault, other_number
from wack_lens.files import read_toml

WORDING = read_toml(Path(__file__).with_name("rewording.toml"))
CODE_OR_ADDRESS = re.compile(r"`[^`]*`|\]\([^)]*\)|<[^>]*>|https?://\S+")

_SYNONYMS = {word: [w for w in group if w != word] for group in WORDING["synonyms"] for word in group}
_CONDITION = re.compile(
    r"(If|When|Once|After|Before|Unless|By default|In \d{4})([^,]*), (?:then )?([^,:;]+)\."
)
_LINK = re.compile(r"(?<!!)\[([^\[\]]+)\]\([^()\s]+\)")
_ASIDE = re.compile(r" \([a-z][^()]*\)")
_EMPHASIS = re.compile(r"\*\*([^*]+)\*\*")
_COMMON_OPENER = re.compile(r"(?:The|An?|This|These|That|It|If|When|You|There|In|For|By|All|Each|To)\b")


def any_of(phrases: list[str]) -> re.Pattern[str]:
    """Returns a pattern that finds each phrase where it stands free, the longest first."""
    choices = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.compile(rf"(?<= )(?<!Equation )(?<!Eq\. )(?:{choices})(?=[ ,.](?!\d))")


_HAS_SYNONYM = any_of(list(_SYNONYMS))


def blanked(sentence: str, *patterns: re.Pattern[str]) -> str:
    """Returns the sentence with its code, its addresses and these patterns overwritten, offsets unchanged."""
    for pattern in (CODE_OR_ADDRESS, *patterns):
        sentence = pattern.sub(lambda match: "_" * len(match[0]), sentence)
    return sentence


def reworded(sentence: str, rng: Random) -> str:
    """Returns the sentence with synonyms, and at times reordered clauses, less markup or a new opening."""
    if rng.random() < 0.5:
        sentence = _EMPHASIS.sub(r"\1", _LINK.sub(r"\1", sentence))
        sentence = sentence if "`" in sentence else _ASIDE.sub("", sentence)
    if (clauses := _CONDITION.fullmatch(sentence)) and rng.random() < 0.7:
        opener, condition, main = clauses.groups()
        sentence = f"{main[0].upper()}{main[1:]} {opener.lower()}{condition}."
    for found in reversed(list(_HAS_SYNONYM.finditer(blanked(sentence)))):
        if rng.random() < 0.7:
            sentence = sentence[: found.start()] + rng.choice(_SYNONYMS[found[0]]) + sentence[found.end() :]
    if _COMMON_OPENER.match(sentence) and rng.random() < 0.4:
        sentence = f"{rng.choice(WORDING['openings'])} {sentence[0].lower()}{sentence[1:]}"
    return sentence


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
