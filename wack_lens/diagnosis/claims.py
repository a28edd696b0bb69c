"""What an answer claims, and whether a part of the prompt says the same. No model is needed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from wack_lens.diagnosis.blocks import sentences
from wack_lens.diagnosis.parts import Part
from wack_lens.diagnosis.turns import Span
from wack_lens.judge import Judge
from wack_lens.judge.claim import is_negated, without_denials
from wack_lens.judge.phrase import is_number, read_phrase
from wack_lens.matching import match
from wack_lens.replies import final_answer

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
_LETTERED = re.compile(r"(?<!\S)\(?([A-J])[.):] (.+?)(?=\s+\(?[A-J][.):] |$)", re.MULTILINE)
_OFFERS = re.compile(
    r"\b(?:options|choices|candidates|possible answers|choose|pick|select|either|(?:answer|reply) (?:with|only))\b"
    r".*(?:,|/|\bor\b)|\bone of(?: these| the following)?[\w ]{0,12}:|(?:, [\w ]{1,25})+,? or \w",
    re.IGNORECASE,
)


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
    def _options(self) -> dict[str, str]:
        """The text of each lettered option."""
        return dict(_LETTERED.findall(self.question))

    @cached_property
    def _offers_choice(self) -> bool:
        return bool(self._options) or " or " in self.question

    def claim(self, answer: str) -> Claim:
        """The first name or number that the question does not hold; failing that, the first such words."""
        text = final_answer(answer, self.question) or answer.strip()
        is_open = re.search(r"\b(?:wh(?:at|ich|o|ere|en|y)|how)\b", self.question, re.IGNORECASE)
        if (polar := _YES_OR_NO.match(text)) and not is_open:
            return Claim("", polar[0])
        words = list(_WORD.finditer(text))
        said = [word for word in words if _content(word[0]) and not _ASIDE.fullmatch(word[0])]
        new = [word for word in said if _content(word[0]) - self._asked]
        if self._offers_choice and not new:  # the answer is one of the question's own words
            new = said
        numbers = [word for word in new if any(map(is_number, _content(word[0])))]
        names = [word for word in new if word[0][0].isupper()]
        wants_number = re.search(r"\d", self.golds[0]) if self.golds else _ASKS_NUMBER.search(self.question)
        telling = (numbers if wants_number else names) or names or numbers or new or words
        if not telling:
            return Claim("", text[:80])
        run = list(takewhile(telling.__contains__, words[words.index(telling[0]) :]))[:MAX_CLAIM_WORDS]
        run = list(
            takewhile(lambda word: not re.search(r"[.,;:!?] ", text[run[0].start() : word.start()]), run)
        )
        lead = re.split(r"(?<=[.!?;]) ", text[: run[0].start()])[-1]
        return Claim(lead[-200:], text[run[0].start() : run[-1].end()])

    def same_answer(self, one: str, other: str) -> bool:
        """Whether two replies give the same answer, however each is worded or wherever it was cut off."""
        short, long = sorted((" ".join(text.split()).rstrip(".") + " " for text in (one, other)), key=len)
        heads = [self.claim(text).head for text in (one, other)]
        if short == long or (len(short.split()) > MAX_CLAIM_WORDS and long.startswith(short.rstrip())):
            return True
        if not all(heads) or self.is_right(one) != self.is_right(other):
            return False
        first, second = (_content(head) or set(read_phrase(head).words) for head in heads)
        return self.is_right(one) or first <= second or second <= first

    def states_gold(self, part: Part) -> bool:
        """Whether a part asserts a gold, and not as the answer to some other question."""
        if part.kind == "shot" or (part.kind == "exchange" and "?" in part.texts[0]):
            names = read_phrase(self.question[1:]).capitalised & self._asked
            if not (self._share(self._asked, part.text) >= 0.5 and names <= _content(part.text)):
                return False
            if part.kind == "shot" and self._share(self._asked, part.text) < 1:
                return False
        return any(self._asserts(part, gold) for gold in self.golds)

    def states_claim(self, part: Part, claim: Claim) -> bool:
        """Whether a part asserts what an answer claims."""
        if self._asserts(part, claim.head):
            return True
        words = _content(claim.head)
        return len(words) > 1 and any(self._share(words, said) >= MOST for said in self._assertions(part))

    def _asserts(self, part: Part, answer: str) -> bool:
        answer = self._options.get(answer.strip("(). "), answer)
        if polar := _YES_OR_NO.fullmatch(answer.rstrip(".")):
            # "Pets are allowed." says yes to "Are pets allowed?", and so does "Yes." behind that question.
            said = _sentences(part)
            return any(
                bool(polar[1]) == (not is_negated(reply) and not re.match(r"\W*(?:no|false)\b", reply, re.I))
                for sentence, following in zip(said, [*said[1:], "?"], strict=True)
                if self._share(self._asked, sentence) >= MOST
                for reply in [following.rpartition(":")[2] if sentence.endswith("?") else sentence]
                if not reply.endswith("?")
            )
        # Many texts hold a small number or a word of the question by chance.
        is_common = re.fullmatch(r"\w|\d\d", answer) or _content(answer) <= self._asked
        about = self._asked - _content(answer)
        if is_common and part.kind != "tool result" and self._share(about, part.text) < 0.5:
            return False
        return any(
            match(said, [answer], "words")
            or self.judge([self.question], [said], [[answer]])[0].verdict == "right"
            for said in self._assertions(part)
            if not _content(answer) or _content(answer) & _content(said)
            if not (self._offers_choice and _content(answer) <= self._asked)
            or self.judge([self.question], [said], [[answer]])[0].verdict == "right"
        )

    def _assertions(self, part: Part) -> list[str]:
        """A part's sentences, less its questions, its lists of options and what it denies."""
        return [
            without_denials(read_phrase(self.question), sentence)
            for sentence in _sentences(part)
            if not sentence.endswith("?") and not _OFFERS.search(sentence)
        ]

    @staticmethod
    def _share(words: set[str], text: str) -> float:
        return len(words & _content(text)) / len(words) if words else 0.0


def _sentences(part: Part) -> list[str]:
    return [
        text[start:end] for text in part.texts for _, start, end in sentences(text, Span(0, 0, len(text)))
    ]


def _content(text: str) -> set[str]:
    return set(read_phrase(text).content)
