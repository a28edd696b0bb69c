"""What an answer claims, and whether a part of the prompt says the same. No model is needed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from wack_lens.diagnosis.blocks import sentences
from wack_lens.diagnosis.parts import Part
from wack_lens.diagnosis.turns import Span, text_at
from wack_lens.judge import Judge
from wack_lens.judge.claim import is_negated, without_denials
from wack_lens.judge.phrase import is_number, read_phrase
from wack_lens.matching import match
from wack_lens.replies import OPEN_QUESTION, final_answer, is_refusal

MAX_CLAIM_WORDS = 6
MOST = 0.66  # the share of some words that a text must hold, to be about the same thing

_WORD = re.compile(r"[$€£]?\w+(?:[.,:'’-]\w+)*%?")
_ASIDE = re.compile(
    r"according|based|however|unfortunately|currently|today|passages?|context|documents?|provided|retrieved",
    re.IGNORECASE,
)
_YES_OR_NO = re.compile(r"\W*(?:(yes|true)|no|false)\b(?! \w)", re.IGNORECASE)
_ASKS_NUMBER = re.compile(
    r"\b(?:how (?:many|much|long|old|far|heavy)|when|what (?:year|time))\b", re.IGNORECASE
)
_OFFERS = re.compile(
    r"\b(?:options|choices|candidates|possible answers|one of(?: these| the following)?)(?: \w+)?:"
    r"|\b(?:options|choices) are\b|^(?:please )?(?:choose|pick|select|answer|reply)\b.*(?:,|/|\bor\b)",
    re.IGNORECASE,
)
_CITATION = re.compile(r"\[\w{0,10} ?\d{1,3}\]|\b(?:passage|document|source) \d\d?\b", re.IGNORECASE)
# A capital that only begins a sentence, as in "People there speak Spanish", and unlike "Milan is".
_ORDINARY_OPENING = re.compile(r"(?:^|(?<=[.!?;:] ))\w+(?= (?!is |was |and |or )[a-z])")


class Claim(NamedTuple):
    """The words that make an answer what it is, and the `lead` that comes before them in their sentence.

    "The capital of Italy is Milan." has the lead "The capital of Italy is " and the `head` "Milan".
    """

    lead: str
    head: str


@dataclass(frozen=True)
class Reader:
    """Reads answers and parts in the light of one question."""

    question: str
    golds: Sequence[str]
    judge: Judge

    def verdict(self, answer: str) -> str:
        """Returns "right", "wrong" or "unsure"."""
        return self.judge([self.question], [answer], [self.golds])[0].verdict

    def is_right(self, answer: str | None) -> bool:
        return bool(self.golds) and answer is not None and self.verdict(answer) == "right"

    @cached_property
    def _asked(self) -> set[str]:
        return _content(self.question)

    @cached_property
    def is_closed(self) -> bool:
        """Whether the question can be guessed: it asks for yes or no, or lists its options."""
        is_offered = any(set() < _content(gold) <= self._asked for gold in self.golds)
        return is_offered or any(map(_YES_OR_NO.fullmatch, self.golds))

    def claim(self, answer: str) -> Claim:
        """The answer's first name or number that the question does not hold, or else its last new words."""
        text = _CITATION.sub("", final_answer(answer, self.question) or answer).strip()
        if (polar := _YES_OR_NO.match(text)) and not OPEN_QUESTION.search(self.question):
            return Claim("", polar[0])
        words = list(_WORD.finditer(text))
        if not words:
            return Claim("", text[:80])
        telling = self._telling_words(text, words)
        runs = [[telling[0]]]
        for before, word in pairwise(telling):
            if text[before.end() : word.start()] == " ":
                runs[-1].append(word)
            else:
                runs.append([word])
        if telling[0][0].islower():  # "The official currency is the franc."
            start = telling[0].start()
            runs = [run for run in reversed(runs) if not re.search(r"[.,;!?] ", text[start : run[0].start()])]
        first, last = runs[0][0], runs[0][:MAX_CLAIM_WORDS][-1]
        lead = re.split(r"(?<=[.!?;]) ", text[: first.start()])[-1]
        return Claim(lead[-200:], text[first.start() : last.end()])

    def _telling_words(self, text: str, words: list[re.Match[str]]) -> list[re.Match[str]]:
        """The words that may be the answer: those of the gold's kind, if there are any."""
        said = [word for word in words if _content(word[0]) and not _ASIDE.fullmatch(word[0])]
        new = [word for word in said if _content(word[0]) - self._asked or self.is_closed]
        openings = {found.start() for found in _ORDINARY_OPENING.finditer(text)}
        numbers = [word for word in new if any(map(is_number, _content(word[0])))]
        capitals = [word for word in new if word[0][0].isupper()]
        names = [word for word in capitals if word.start() not in openings]
        plain = [word for word in new if word[0].islower()]
        gold = self.golds[0] if self.golds else "1" if _ASKS_NUMBER.search(self.question) else "Name"
        wanted = numbers if re.search(r"\d", gold) else names or (plain if gold.islower() else capitals)
        return wanted or names or numbers or new or said or words

    def same_answer(self, one: str, other: str) -> bool:
        """Whether two replies give the same answer, however each is worded or wherever it was cut off."""
        short, long = sorted((" ".join(text.split()).rstrip(".") for text in (one, other)), key=len)
        if short == long or (len(short.split()) > MAX_CLAIM_WORDS and long.startswith(short)):
            return True
        if is_refusal(one) or is_refusal(other):
            return is_refusal(one) and is_refusal(other)
        if self.is_right(one) or self.is_right(other):
            return self.is_right(one) and self.is_right(other)
        first, second = (set(read_phrase(self.claim(text).head).words) for text in (one, other))
        return bool(short) and (first <= second or second <= first)

    def relevance(self, part: Part) -> float:
        """The share of the question's words that a part holds."""
        return _share(self._asked, part.text)

    def states_gold(self, part: Part) -> bool:
        """Whether a part asserts a gold, and not as the answer to some other question."""
        if part.kind == "shot" or (part.kind == "exchange" and "?" in part.texts[0]):
            names = read_phrase(self.question[1:]).capitalised & self._asked
            needed = 1 if part.kind == "shot" else 0.5
            if self.relevance(part) < needed or not names <= _content(part.text):
                return False
        return any(self._asserts(part, gold, r"\w|\d\d") for gold in self.golds)

    def states_claim(self, part: Part, claim: Claim) -> bool:
        """Whether a part asserts what an answer claims. One that repeats the question claims nothing."""
        words = _content(claim.head)
        if words and words <= self._asked and not self.is_closed:
            return False
        if self._asserts(part, claim.head, r"\w"):
            return True
        return len(words) > 2 and any(_share(words, said) >= MOST for said in self._assertions(part))

    def _asserts(self, part: Part, answer: str, common: str) -> bool:
        """`common` matches the answers that a text may hold by chance, unless it is about the question."""
        if polar := _YES_OR_NO.fullmatch(answer.rstrip(".")):
            return bool(polar[1]) in self._yes_or_no(part)
        words = _content(answer)
        if part.kind == "passage" and _content(part.text) <= words:  # an item of a list
            return False
        stem = self._asked - words
        needs_topic = re.fullmatch(common, answer) or words <= self._asked
        if needs_topic and part.kind not in ("tool result", "sentence"):
            shared = stem & _content(part.text)
            if len(shared) < min(2, len(stem) / 2):
                return False
        offered = rf"{re.escape(answer)}(?:, [\w ]{{1,25}}){{0,8}},? or \w|\bor (?:the )?{re.escape(answer)}"
        for said in self._assertions(part):
            if (words and not words & _content(said)) or re.search(offered, said, re.IGNORECASE):
                continue
            # A mention is enough, unless the question's options are being compared.
            is_compared = words <= self._asked and " or " in self.question
            if not is_compared and match(said, [answer], "words"):
                return True
            if Judge()([self.question], [said], [[answer]])[0].verdict == "right":
                return True
        return False

    def _yes_or_no(self, part: Part) -> Iterator[bool]:
        """What a part says to a yes-or-no question: by stating it, or in the reply behind that question."""
        for sentence, following in pairwise([*_sentences(part), "?"]):
            reply = following.rpartition(":")[2] if sentence.endswith("?") else sentence
            if _share(self._asked, sentence) > 0.75 and not reply.endswith("?"):
                polar = _YES_OR_NO.match(reply)
                yield bool(polar[1]) if polar else not is_negated(reply)

    def _assertions(self, part: Part) -> list[str]:
        """A part's sentences, less its questions, its lists of options and what it denies."""
        stated = [text for text in _sentences(part) if not text.endswith("?") and not _OFFERS.search(text)]
        return [without_denials(read_phrase(self.question), sentence) for sentence in stated]


def _share(words: set[str], text: str) -> float:
    """The share of `words` that a text holds."""
    return len(words & _content(text)) / len(words) if words else 0.0


def _sentences(part: Part) -> list[str]:
    return [text_at(text, span) for text in part.texts for span in sentences(text, Span(0, 0, len(text)))]


def _content(text: str) -> set[str]:
    return set(read_phrase(text).content)
