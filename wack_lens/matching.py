"""The two fixed rules for whether a generation holds a gold answer, and one spelling for words."""

import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

import regex
from text_to_num import alpha2digit

from wack_lens.errors import WackError

# Scripts written without spaces: each character counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]"
_WORD = regex.compile(
    rf"""
      [{_UNSPACED}]\p{{M}}*
    | (?:(?<![[\w)%-]--[{_UNSPACED}]])-)?                 # a sign, unlike the dash in 1939-1945
      (?:\d+|(?<![\w.])(?=\.\d)) (?:[./:]\d+)*            # 7, 3.14, .5, 1/2, 9:30
      (?:(?:st|nd|rd|th|s)(?!{_LETTER}))?                 # 4th, 1990s
    | {_LETTER}(?:{_LETTER}|\d)* (?:[+\#]+(?!{_LETTER}|\d))?   # word, h2o, c++, f#
    """,
    regex.VERBOSE | regex.V1,
)
_LINE_END = regex.compile(r"[\r\n]")
# Marks that only decorate. Those of й, ї and ў, of kana and of Indic scripts make another letter.
_ACCENTS = regex.compile(r"(?<![иу](?=\u0306)|і(?=\u0308))[\u0300-\u036f\u0591-\u05c7\u064b-\u0652]|\p{Cf}")
_RAISED = regex.compile(r"(?<=\d)(?=[¼-¾⅐-⅞²³¹⁰⁴-⁹])")  # 1½ and 10² must not turn into 11/2 and 102
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
    | {"&": " and ", "%": " percent ", "♯": "#", "♭": " flat ", "⁄": "/", "−": "-", "–": "-", "‐": "-"}
)
_APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼʻ`´", "'"))
_POSSESSIVE = regex.compile(r"(?<=\w) ?'s\b")
_INNER_APOSTROPHE = regex.compile(r"(?<=\p{L})'(?=\p{L})")
_INITIALS = regex.compile(r"(?<![\w.])\p{L}(?:\. ?\p{L}(?=\.)|\.\p{L}\b)+")
_THOUSANDS = regex.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?!\d)")
_POINT_ZERO = regex.compile(r"(?<=(?<![\d.])\d+)\.0+(?!\.?\d)")
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALED = regex.compile(rf"(?<![\w.,])([0-9]{{1,15}}(?:\.[0-9]{{1,9}})?) ((?ai:{'|'.join(_SCALES)}))\b")
# What text2num would read as a number, though an answer does not mean one by it.
_NOT_A_NUMBER = regex.compile(
    r"(?i)\b((?:no|which|this|that|any)[ -]one|(?<!(?:twen|thir|for|fif|six|seven|eigh|nine)ty[ -])one of"
    rf"|(?<=(?:\d|per|one) )second|oh?|(?:{'|'.join(_SCALES)})s)\b"
)
_MINUS = regex.compile(r"(?i)(?<!\d )\b(?:minus|negative) (?=\d)")
_MONTH = "(?:january|february|march|april|may|june|july|august|september|october|november|december)"
_DAY_SUFFIX = regex.compile(
    rf"(?<={_MONTH} \d\d?)(?:st|nd|rd|th)\b|(?<=\b\d\d?)(?:st|nd|rd|th)(?: of)?(?= {_MONTH})"
)

_ARTICLES = frozenset({"a", "an", "the"})
# After these words, or before the next ones, "a" is the letter or the note.
_BEFORE_LETTER = regex.compile(r"vitamin|hepatitis|type|group|class|grade|plan|letter|option|serie")
_AFTER_LETTER = regex.compile(r"major|minor|sharp|flat|positive|negative|and|or|is|was")
# Golds that any sentence may hold by chance: the symbols I, As, In and He, or what is left of "The Who".
_FUNCTION_WORD = regex.compile(r"a|an|the|i|he|she|it|we|you|who|what|that|in|at|as|on|of|to|be|is|am|no")
_SUBJECT = regex.compile(r"i|he|she|its?|we|you|they|there|the|that")  # "no it is not", unlike "no idea"


class _Words(NamedTuple):
    """A text's words, each with a space on both sides so that `in` finds whole words."""

    full: str
    bare: str  # without articles
    closing: frozenset[str]  # the words that stand on their own, as at the end or before punctuation


def match(generation: str, golds: Sequence[str], how: Literal["substring", "words"]) -> str | None:
    """Returns the first gold that a generation holds, by one of two fixed rules.

    Parameters
    ----------
    generation : the model's text.
    golds : the accepted answers. A blank one matches nothing.
    how : "substring" is the paper's rule: the lower-cased gold anywhere in the lower-cased generation.
        "words" wants the gold's whole words, in order, within the first line, as `normalise` spells them.

    Returns
    -------
    The gold, or None.

    Examples
    --------
    >>> match("Nigeria", ["Niger"], "substring"), match("Nigeria", ["Niger"], "words")
    ('Niger', None)
    """
    if isinstance(golds, str):
        golds = [golds]
    if how == "substring":
        text = generation.lower()
        return next((gold for gold in golds if gold.strip() and gold.strip().lower() in text), None)
    if how != "words":
        raise WackError(f"The matching rule must be 'substring' or 'words', not {how!r}.")
    line = _LINE_END.split(generation, maxsplit=1)[0]
    readings = _readings(line)
    for gold in golds:
        if any(_holds(said, wanted) for wanted in _readings(gold) for said in readings):
            return gold
    return None


def normalise(text: str) -> str:
    """Returns the text's words without case, accents, articles or punctuation, and with numbers as digits."""
    return _readings(text)[0].bare.strip()


def with_digits(text: str) -> str:
    """Returns the text with plain digits for "twenty-one", "1,000", "1.5 million" and "minus five"."""
    text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
    text = _SCALED.sub(lambda found: f"{Decimal(found[1]) * _SCALES[found[2].casefold()]:f}", text)
    pieces = _NOT_A_NUMBER.split(text)
    pieces[::2] = [alpha2digit(piece, "en", threshold=0) for piece in pieces[::2]]
    return _MINUS.sub("-", _POINT_ZERO.sub("", "".join(pieces)))


def _holds(said: _Words, gold: _Words) -> bool:
    """Returns whether the gold's words are among those said. A function word must stand by itself."""
    bare = gold.bare.strip()
    if not bare:
        return False
    if _FUNCTION_WORD.fullmatch(bare):
        if gold.full != gold.bare:
            return gold.full in said.full or said.full == gold.bare
        return bare in said.closing
    return gold.bare in said.bare or gold.full in said.full


@lru_cache(maxsize=4096)
def _readings(text: str) -> tuple[_Words, ...]:
    """Returns the ways to read a text's words.

    A possessive gives two, since "Newton's" holds "Newton", and "McDonald's" is "McDonalds".
    """
    text = _fold(text)
    spellings = dict.fromkeys([_POSSESSIVE.sub("s", text), _POSSESSIVE.sub("", text)])
    return tuple(_split(_respell(spelling)) for spelling in spellings)


def _fold(text: str) -> str:
    """Returns the text in lower case, without accents, and with one form of each symbol."""
    text = _RAISED.sub(" ", text.translate(_APOSTROPHES))
    text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", text)).translate(_PLAIN)
    return " ".join(text.encode(errors="replace").decode().split())


def _respell(text: str) -> str:
    """Returns the text with one spelling for apostrophes, initials, numbers and days of the month."""
    text = _INNER_APOSTROPHE.sub("", text)
    text = _INITIALS.sub(lambda found: found[0].replace(".", "").replace(" ", ""), text)
    return _DAY_SUFFIX.sub("", with_digits(text))


def _split(text: str) -> _Words:
    found = list(_WORD.finditer(text))
    if not found:  # A gold such as "$" or "!!!" is its own spelling.
        return _Words(f" {text} ", f" {text} ", frozenset())
    words = [regex.sub(r"^(-?)\.", r"\g<1>0.", word[0]) if "." in word[0] else word[0] for word in found]
    bare, closing = [], set()
    for i, word in enumerate(words):
        last = i + 1 == len(words)
        closes = last or text[found[i].end() : found[i + 1].start()] not in {" ", " '", ' "', " “", "-"}
        is_letter = word == "a" and (
            closes or _AFTER_LETTER.fullmatch(words[i + 1]) or (i and _BEFORE_LETTER.fullmatch(words[i - 1]))
        )
        if closes or is_letter or (word == "no" and _SUBJECT.fullmatch(words[i + 1])):
            closing.add(word)
        if closes or is_letter or word not in _ARTICLES:
            bare.append(word)
    return _Words(f" {' '.join(words)} ", f" {' '.join(bare)} ", frozenset(closing))
