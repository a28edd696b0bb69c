"""Finds proper nouns in English text by their capitals."""

import unicodedata
from collections.abc import Iterator

import regex

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
# What stands before a word whose capital says nothing: the start of a line, sentence, item or quotation.
_OPENING = regex.compile(
    r"""(?r)(?: (?:^|\n)[^\p{L}\n]*
          | (?<!\b(?:Mr|Mrs|Ms|Dr|St|Prof))[.!?:][^\p{L}\p{N},;]*
          | (?:\s["'“‘*•|]|\s[-–—]\s|\s\(?\d+\))[^\p{L}\p{N}]* )""",
    regex.VERBOSE,
)
_LOOK_BEHIND = 40
_PARTS = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?\p{Ll}+")
_ESCAPE = regex.compile(r"\\[nrt]")

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
# Capitalised by convention, yet the name of no entity.
_CONVENTIONS = "AM PM WiFi Wi Fi TV OK ID Mr Mrs Ms Dr St Prof Fahrenheit Celsius"
_NOT_NAMES = frozenset(word.casefold() for word in (*MONTHS, *_DAYS.split(), *_CONVENTIONS.split()))


def proper_nouns(text: str) -> Iterator[regex.Match[str]]:
    """Yields the words of `text` whose capital is not explained by where they stand.

    A word that opens a sentence counts only if it has a second capital, or is a name elsewhere in the text.
    """
    words = list(_WORD.finditer(text))
    lower_case = {word[0] for word in words if word[0].islower()}
    capitalised = (word for word in words if word[0][0].isupper() and len(word[0]) > 1)
    candidates = [w for w in capitalised if w[0].lower() not in lower_case and not _NOT_NAMES & _forms(w[0])]
    names = {word[0] for word in candidates if not word[0].istitle() or not _opens(text, word.start())}
    return (word for word in candidates if word[0] in names)


def absent_names(answer: str, context: str) -> list[regex.Match[str]]:
    """Returns the proper nouns of `answer` that `context` lacks, whatever their case, accents or plural."""
    # A record printed as a Python or JSON literal spells line breaks out, and joins the words of its keys.
    words = set(_WORD.findall(context)) | set(_WORD.findall(_ESCAPE.sub(" ", context)))
    words |= {part for word in words if not word.islower() for part in _PARTS.findall(word)}
    words |= {letters.replace(".", "") for letters in regex.findall(r"(?:\p{Lu}\.){2,}", context)}
    known = set(map(_fold, words))
    return [name for name in proper_nouns(answer) if known.isdisjoint(_forms(name[0]))]


def _opens(text: str, position: int) -> bool:
    return _OPENING.match(text, max(0, position - _LOOK_BEHIND), position) is not None


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return regex.sub(r"\p{M}", "", unicodedata.normalize("NFKD", word)).casefold()


def _forms(word: str) -> set[str]:
    folded = _fold(word)
    # "Al" is not the singular of "als", nor "US" of "uss".
    return {folded, folded.removesuffix("s"), folded + "s"} if len(folded) > 2 else {folded}
