"""Reads a text, or a question with its golds, as the words that the judge compares."""

import re
from functools import lru_cache
from typing import NamedTuple

import regex
from rapidfuzz.distance import OSA

from wack_lens.judge.formulas import IS_FORMULA
from wack_lens.judge.lexicon import FORMS, SPELLINGS, WORDS, known_names
from wack_lens.judge.notation import plain_notation
from wack_lens.judge.values import Value, read_values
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

# What stands further from the end is a passage or an instruction, which an answer is free to quote.
MAX_QUESTION_CHARS_READ = 500

_OTHER_SCRIPT = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}]]", regex.V1)
_BRACKETS = re.compile(r"\s*(?<!\b\w)\([^()]*\)")
_ALTERNATIVES = re.compile(r" or | / |^[A-Za-z] = ", re.IGNORECASE)
_VERSION = re.compile(r"(?:[Vv]ersion\b.*|[A-Z][a-z]+ )\d+\.\d*0$")  # Python 3.10 is not Python 3.1.
_HEAD = re.compile(r", | - |; | in ")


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
