"""A text as the words that the judge compares, and when two words count as forms of one."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import OSA

from wack_lens.judge.lexicon import FILLER, RELATIVES, ROMAN_NUMERALS, SPELLINGS, known_names
from wack_lens.matching import normalise

_SPELLING = re.compile(rf"\b(?:{'|'.join(sorted(SPELLINGS, key=len, reverse=True))})\b")
# Henry VIII is Henry the Eighth. By itself, a Roman numeral may be what the question is about.
_NUMERAL = re.compile(rf"(?<= )(?<! is )(?:{'|'.join(n for n in ROMAN_NUMERALS if len(n) > 1)})\b")
# I, V and X are numerals only after a name, and "I" is not one in "Yes I think".
_LETTER_NUMERAL = re.compile(r"\b([A-Z][a-z]+) ([IVX])\b(?![.'’]\s?\w| (?!was|is|of|and|in)[a-z])")
_SHORT_YEAR_RANGE = re.compile(r"\b(\d\d)(\d\d) ?[-–] ?(\d\d)\b(?!-)")
_HYPHEN = re.compile(r"(?<=[a-z])-(?=[a-z])")  # It would hide the number in "eight-episode".
_CAPITALISED = re.compile(r"\b[A-Z][A-Za-z]*")
_NUMBER_DRESS = re.compile(r"(?<=\d)(?:st|nd|rd|th)$|^0(?=\d:)")  # 3rd is 3, and 09:15 is 9:15
_PLURAL = re.compile(r"(?<=\w\w)ies$|(?<=..[sxz]|.[cs]h)es$|(?<=[a-z]{2}[^su\d])s$")
_ENDING = re.compile(r"(?<=....)(?:ish|ian|ese|ist|ing|ed)$")


class Phrase(NamedTuple):
    """`words` are normalised and singular. `content` is what is left of them without the filler."""

    text: str
    words: tuple[str, ...]
    content: tuple[str, ...]
    capitalised: frozenset[str]


@lru_cache(maxsize=8192)
def read_phrase(text: str) -> Phrase:
    spelled = _LETTER_NUMERAL.sub(lambda found: f"{found[1]} {ROMAN_NUMERALS[found[2].lower()]}", text)
    spelled = normalise(_HYPHEN.sub(" ", _SHORT_YEAR_RANGE.sub(r"\1\2 to \1\3", spelled)))
    spelled = _SPELLING.sub(lambda found: SPELLINGS[found[0]], spelled)
    words = tuple(map(_base_form, _NUMERAL.sub(lambda found: ROMAN_NUMERALS[found[0]], spelled).split()))
    capitalised = frozenset(_base_form(word.lower()) for word in _CAPITALISED.findall(text))
    return Phrase(text, words, tuple(word for word in words if word not in FILLER), capitalised - FILLER)


@lru_cache(maxsize=65536)
def _base_form(word: str) -> str:
    if word in FILLER or word in known_names():
        return word
    return _PLURAL.sub(lambda found: "y" if found[0] == "ies" else "", _NUMBER_DRESS.sub("", word))


def is_number(word: str) -> bool:
    return word[0].isdigit() or (word[0] == "-" and word[1:2].isdigit())


def related(first: str, second: str) -> bool:
    """Whether two different words may be one name or root: Afghan and Afghanistan, or a misspelling."""
    if second in RELATIVES.get(first, ()):
        return True
    length = min(len(first), len(second))
    if length < 4 or is_number(first) or is_number(second):
        return False
    # A second slip takes a long word and the same beginning: "invertebrate" is no misspelt "vertebrate".
    begins_alike = first[:4] == second[:4]
    is_misspelling = length > 4 and OSA.distance(first, second) <= (2 if length > 8 and begins_alike else 1)
    if not (is_misspelling or begins_alike):
        return False
    classes = [known_names().get(word) for word in (first, second)]
    if all(classes) and (frozenset({"language"}) in classes) == (classes[0] == classes[1]):
        return False  # Two known names are two things, unless one is the other's language.
    roots = [_ENDING.sub("", word) for word in (first, second)]
    shorter, longer = sorted(roots, key=len)
    # "Photography" is the root of "photographer", but "viola" is not that of "violin".
    return is_misspelling or longer.startswith(shorter[:-1] if shorter[4:].endswith(("e", "y")) else shorter)


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    """How many letters or words the two begin with in common."""
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def names_in(words: tuple[str, ...]) -> dict[str, frozenset[str]]:
    """The known names among the words, with their classes. "Papua New Guinea" does not hold "Guinea"."""
    names, found, start = known_names(), {}, 0
    while start < len(words):
        spans = (" ".join(words[start:end]) for end in range(min(start + 4, len(words)), start, -1))
        if name := next((span for span in spans if span in names), None):
            found[name] = names[name]
        start += len(name.split()) if name else 1
    return found


def starts_of(part: tuple[str, ...], words: tuple[str, ...]) -> list[int]:
    """Where `part` stands, in one piece, among `words`."""
    return [at for at, word in enumerate(words) if word == part[0] and words[at : at + len(part)] == part]
