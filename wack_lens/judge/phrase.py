"""Reads a text as the words that the judge compares, and says when two words are forms of one."""

import re
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import OSA

from wack_lens.judge.lexicon import FORMS, SPELLINGS, known_names
from wack_lens.matching import normalise
from wack_lens.replies import FILLER

_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = {"x" * (number // 10) + _ROMAN_UNITS[number % 10]: str(number) for number in range(1, 40)}
_SPELLING = re.compile(rf"\b(?:{'|'.join(sorted(SPELLINGS, key=len, reverse=True))})\b")
# Henry VIII is Henry the Eighth. By itself, a Roman numeral may be what the question is about.
_NUMERAL = re.compile(rf"(?<= )(?<! is )(?:{'|'.join(n for n in _ROMAN if len(n) > 1)})\b")
# I, V and X are numerals only after a name, and "I" is not one in "Yes I think".
_LETTER_NUMERAL = re.compile(r"\b([A-Z][a-z]+) ([IVX])\b(?![.'’]\s?\w| (?!was|is|of|and|in)[a-z])")
# The sign of a blood type, a grade or an ion: "O-" is "O negative".
_SIGN = re.compile(r"\b([A-Z][A-Za-z]?\d?)(?:(\+| plus)|[-−–]| minus)(?![\w+-]| [A-Z\d])")
_HYPHEN = re.compile(r"(?<=[a-z])-(?=[a-z])")  # It would hide the number in "eight-episode".
_CAPITALISED = re.compile(r"\b[A-Z][A-Za-z]*")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)$")
_PLURAL = re.compile(r"(?<=\w\w)ies$|(?<=..[sxz]|.[cs]h)es$|(?<=[a-z]{2}[^su\d])s$")
_ENDING = re.compile(r"(?<=....)(?:ish|ian|ese|ist|ing|ed)$")


class Phrase(NamedTuple):
    """A text, its `words`, normalised and singular, its `content` (no filler), and its capitalised words."""

    text: str
    words: tuple[str, ...]
    content: tuple[str, ...]
    capitalised: frozenset[str]

    @property
    def name(self) -> str:
        """The words as one text, which is how `known_names` and `regions` spell a name."""
        return " ".join(self.words)

    def is_spelled_in(self, other: "Phrase") -> bool:
        """Returns whether the other text holds this one to the letter, apart from spaces and a full stop."""
        return self.text.replace(" ", "").strip(".") in other.text.replace(" ", "")


@lru_cache(maxsize=8192)
def read_phrase(text: str) -> Phrase:
    spelled = _LETTER_NUMERAL.sub(lambda found: f"{found[1]} {_ROMAN[found[2].lower()]}", text)
    spelled = _SIGN.sub(lambda found: found[1] + (" positive" if found[2] else " negative"), spelled)
    spelled = normalise(_HYPHEN.sub(" ", spelled))
    spelled = _SPELLING.sub(lambda found: SPELLINGS[found[0]], spelled)
    words = tuple(map(_base_form, _NUMERAL.sub(lambda found: _ROMAN[found[0]], spelled).split()))
    capitalised = frozenset(_base_form(word.lower()) for word in _CAPITALISED.findall(text))
    return Phrase(text, words, tuple(word for word in words if word not in FILLER), capitalised - FILLER)


@lru_cache(maxsize=65536)
def _base_form(word: str) -> str:
    if word in FILLER or word in known_names():
        return word
    return _PLURAL.sub(lambda found: "y" if found[0] == "ies" else "", _ORDINAL.sub("", word))


def is_number(word: str) -> bool:
    return word[0].isdigit() or (word[0] == "-" and word[1:2].isdigit())


def related(first: str, second: str) -> bool:
    """Returns whether two different words may be one name or root, as Afghan and Afghanistan are."""
    if second in FORMS.get(first, ()):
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
    if all(classes) and ({"language"} in classes) == (classes[0] == classes[1]):
        return False  # Two known names are two things, unless one is the other's language.
    roots = [_ENDING.sub("", word) for word in (first, second)]
    shorter, longer = sorted(roots, key=len)
    # "Photography" is the root of "photographer", but "viola" is not that of "violin".
    return is_misspelling or longer.startswith(shorter[:-1] if shorter[4:].endswith(("e", "y")) else shorter)


def names_in(words: tuple[str, ...]) -> dict[str, set[str]]:
    """Returns the known names among the words, with their classes. "Papua New Guinea" holds no "Guinea"."""
    names, found, start = known_names(), {}, 0
    while start < len(words):
        spans = (" ".join(words[start:end]) for end in range(min(start + 4, len(words)), start, -1))
        if name := next((span for span in spans if span in names), None):
            found[name] = names[name]
        start += len(name.split()) if name else 1
    return found


def starts_of(part: tuple[str, ...], words: tuple[str, ...]) -> list[int]:
    """Returns each place where `part` stands, in one piece, among `words`."""
    return [at for at, word in enumerate(words) if word == part[0] and words[at : at + len(part)] == part]
