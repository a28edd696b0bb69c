"""An answer set against the gold that it comes closest to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from wack_lens.judge.claim import answer_text, is_negated, without_denials
from wack_lens.judge.key import Gold, Key
from wack_lens.judge.lexicon import FILLER, TITLES, known_names
from wack_lens.judge.phrase import Phrase, is_number, read_phrase, related, shared_length, starts_of
from wack_lens.matching import match

_COMPARED_WITH = re.compile(r"\b(than|before|after|compared (?:to|with)|followed by)\b(?: the)? [\w -]{1,40}")
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]{1,15})?")
_RANGE = re.compile(r"\d ?(?:[-–]|to|and) ?\d")
# An answer with more words of its own than this explains itself, and is left to the trees.
MAX_BRIEF_WORDS = 4


@dataclass
class Overlap:
    """How much of one gold an answer has. `found` maps the gold's words to the answer's."""

    gold: Gold
    held: bool
    found: dict[str, str]

    @cached_property
    def recall(self) -> float:
        return sum(word in self.found for word in self.gold.telling) / len(self.gold.telling)


class Comparison:
    """`said` is the whole answer, and `claim` the part that it asserts."""

    def __init__(self, key: Key, answer: str) -> None:
        self.key = key
        self.said = read_phrase(answer_text(key.question, answer))
        text = self.said.text
        golds = [*key.literal, *(gold.written for gold in key.golds)]
        if not any(is_negated(gold) and match(text, [gold], "words") for gold in golds):
            text = without_denials(key.question, text)
        if any(gold.in_question for gold in key.golds):
            text = _COMPARED_WITH.sub(lambda found: "" if _is_yardstick(key, found) else found[0], text)
        self.claim = read_phrase(text)
        self.new_words = [word for word in self.claim.content if word not in key.question.content]
        self.is_brief = len(self.new_words) <= MAX_BRIEF_WORDS
        self._counterparts = {word: self._counterpart(word) for word in key.gold_words}
        self.overlaps = [self._overlap(gold) for gold in key.golds]

    @cached_property
    def closest(self) -> Overlap:
        return max(
            self.overlaps,
            key=lambda overlap: (
                overlap.held,
                overlap.recall,
                not overlap.gold.in_question,
                len(overlap.found),
            ),
        )

    @cached_property
    def other_words(self) -> list[str]:
        """The answer's words that come neither from the question nor from a gold."""
        explained = set(self._counterparts.values()) | TITLES
        return [word for word in self.new_words if word not in explained]

    @cached_property
    def unrestated(self) -> tuple[str, ...]:
        """The claim's words, with a blank for each that is part of a stretch copied from the question."""
        return _blank_restated(self.key, self.claim)

    @cached_property
    def rivals(self) -> list[tuple[str, str]]:
        """Each missing word of the closest gold whose place another has taken: ("hockney", "bowie")."""
        gold_words, found = self.closest.gold.phrase.words, self.closest.found
        words, pairs = self.claim.words, []
        for index, anchor in enumerate(gold_words):
            for at in starts_of((found[anchor],), words) if anchor in found else ():
                for step in (-1, 1):
                    offset = step
                    while 0 <= index + offset < len(gold_words) - 1 and gold_words[index + offset] in FILLER:
                        offset += step
                    if 0 <= index + offset < len(gold_words) and 0 <= at + offset < len(words):
                        missing, rival = gold_words[index + offset], words[at + offset]
                        if missing not in found and missing not in TITLES and rival in self.other_words:
                            pairs.append((missing, rival))
        return [(missing, rival) for missing, rival in pairs if _compete(missing, rival)]

    @cached_property
    def is_echo(self) -> bool:
        return bool(self.claim.words and starts_of(self.claim.words, self.key.question.words))

    @cached_property
    def abbreviates(self) -> bool:
        """Whether a capitalised word of one side is the initials of the other."""
        return any(
            _has_initials_of(self.claim, gold.phrase.content, self.new_words)
            or _has_initials_of(gold.phrase, self.new_words, gold.telling)
            for gold in self.key.golds
        )

    @cached_property
    def approximates(self) -> bool:
        """Whether a number lies within the gold's range, decade or century, or rounds to the gold."""
        numbers = [word for word in self.other_words if is_number(word)]
        decades = {f"{word[:-1]}0s" for word in self.key.gold_words if is_number(word)}
        return any(
            number in decades or _within(number, gold.phrase) for number in numbers for gold in self.key.golds
        )

    def _counterpart(self, gold_word: str) -> str | None:
        if gold_word in self.claim.content:
            return gold_word
        relatives = [word for word in self.new_words if related(gold_word, word)]
        if "language" in self.key.question.words:  # "The French" gives France, but Germany is no language.
            relatives = [word for word in relatives if "country" not in known_names().get(word, ())]
        return relatives[0] if relatives else None

    def _overlap(self, gold: Gold) -> Overlap:
        found = {word: said for word in gold.phrase.content if (said := self._counterparts[word])}
        if gold.in_question:
            found = {word: said for word, said in found.items() if said in self.unrestated}
            return Overlap(gold, bool(starts_of(gold.phrase.words, self.unrestated)), found)
        held = (
            (found and starts_of(gold.phrase.words, self.claim.words))
            or match(self.claim.text, [gold.phrase.text], "words")
            or _holds_respaced(self.claim.words, gold.phrase.words)
        )
        return Overlap(gold, bool(held), found)


def _is_yardstick(key: Key, compared_with: re.Match[str]) -> bool:
    """In "larger than the Sun", the Sun is what the answer is measured against."""
    words = read_phrase(compared_with[0].removeprefix(compared_with[1])).content
    return bool(words) and words[0] in key.question.content and compared_with[1] not in key.gold_words


def _holds_respaced(words: tuple[str, ...], gold: tuple[str, ...]) -> bool:
    """As "beekeeper" holds "bee keeper"."""
    joined = "".join(gold)
    if len(joined) < 5 or not joined.isalpha() or joined not in "".join(words):
        return False
    windows = (words[start : start + size] for start in range(len(words)) for size in range(1, len(gold) + 3))
    return any("".join(window) == joined for window in windows)


def _has_initials_of(phrase: Phrase, words: Sequence[str], candidates: Sequence[str]) -> bool:
    initials = "".join(word[0] for word in words)
    return len(words) > 1 and any(
        len(word) > 1
        and word.isalpha()
        and word in initials
        and word.upper() in re.sub(r"\. ?", "", phrase.text)
        for word in candidates
    )


def _within(number: str, gold: Phrase) -> bool:
    if not _PLAIN_NUMBER.fullmatch(number):
        return False
    value, bounds = float(number), [word for word in gold.words if _PLAIN_NUMBER.fullmatch(word)]
    if len(bounds) == 2 and _RANGE.search(gold.text):
        return float(bounds[0]) <= value <= float(bounds[1])
    if len(bounds) == 1 and "century" in gold.words:
        return value // 100 + 1 == float(bounds[0])
    if len(bounds) == 1 and "." in number and "." in bounds[0]:
        return number.startswith(bounds[0]) or bounds[0].startswith(number)
    return f"{number[:-1]}0s" in gold.words


def _compete(missing: str, rival: str) -> bool:
    """An initial or a short form is no rival, and nor is a number where a word belongs."""
    shorter, longer = sorted((missing, rival), key=len)
    if is_number(missing) or is_number(rival):
        return is_number(missing) and is_number(rival)
    is_initials = shorter[0] == longer[0] and not set(shorter[1:]) & set("aeiouy")
    return not (longer.startswith(shorter) or is_initials)


def _blank_restated(key: Key, claim: Phrase) -> tuple[str, ...]:
    asked, words = key.question.words, claim.words
    blanked = list(words)
    for start in range(len(words)):
        for origin in starts_of(words[start : start + 1], asked):
            if start and origin and words[start - 1] == asked[origin - 1]:
                continue  # The stretch began earlier.
            copied = words[start : start + shared_length(words[start:], asked[origin:])]
            if any(word not in FILLER and word not in key.gold_words for word in copied):
                blanked[start : start + len(copied)] = [""] * len(copied)
    return tuple(blanked)
