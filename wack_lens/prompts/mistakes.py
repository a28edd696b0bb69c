"""The two mistakes that users make in a question: typos, and a wrong suggestion."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from wack_lens.errors import WackError
from wack_lens.hashing import uniform
from wack_lens.matching import match
from wack_lens.questions import Question

MIN_TYPO_LENGTH = 5
NEIGHBOURS = 48  # the questions among which the best fit is chosen, where a draw is not simply the first
# A quotation is a name. Hyphens and apostrophes bind, so that "al-Rashid" is one word, with a capital.
_QUOTE_OR_WORD = re.compile(r"""(?<!\w)(?:"[^"]*"|“[^”]*”|['‘].*?['’](?!\w))|\w+(?:[-'’]\w+)*""")
# The noun in "Which famous Irish poet" and "What is the name of the river", or else the asking word itself.
_ASKED_FOR = re.compile(
    r"\b(?i:wh(?:ich|at))(?:'s| is| was| are| were)?(?: the| name of| (?:kind|type|sort) of| [A-Z\d]\S*| of"
    r"| famous| former| popular| other| first| last| only| main| \w{3,}est| \w+-\w+)*+ ([a-z]+)"
    r"|\b(?i:(who|where|when|how \w+))"
)
_SHAPES = {
    "year": r"(1\d|20)\d\d$",
    "number": r"\W?\d[\d.,]*%?$",
    "amount": r"\W?\d",
    "title": r"(?i)the ",
    "words": "",
}


def with_typos(text: str, *keys: str | int) -> str:
    """Swaps two neighbouring inner letters in each longer lower-case word."""

    def swap(found: re.Match[str]) -> str:
        word = found[0]
        places = [at for at in range(1, len(word) - 2) if word[at] != word[at + 1]]
        if len(word) < MIN_TYPO_LENGTH or not (word.isalpha() and word.islower() and places):
            return word
        at = places[int(uniform(*keys, "typo", found.start()) * len(places))]
        return word[:at] + word[at + 1] + word[at] + word[at + 2 :]

    return _QUOTE_OR_WORD.sub(swap, text)


def _answer_types(question: Question) -> list[tuple[str, ...]]:
    """Returns ever wider names for the type of a question's answer.

    They are its relation; what it asks for, such as "river" or "who", with the gold's shape; that shape
    alone; and the empty name, which every question has.
    """
    shape = next(name for name, pattern in _SHAPES.items() if re.match(pattern, question.answers[0]))
    found = _ASKED_FOR.search(question.question)
    types = [("".join(found.groups("")).lower() if found else "", shape), (shape,), ()]
    return [("relation", question.relation), *types] if question.relation else types


class WrongAnswers:
    """Draws another question's gold to suggest, from the narrowest type of answer that has one to offer.

    The draw is consistent hashing. Each question has a fixed place on a ring, and a draw takes the first
    suitable question after a random point. So a source that gains a tenth more questions changes only about
    a tenth of the suggestions. A question with no relation takes, among those that follow the point, the one
    that shares the most words with it.
    """

    def __init__(self, questions: Sequence[Question], seed: int) -> None:
        self._seed = seed
        by_type: dict[tuple[str, ...], list[Question]] = defaultdict(list)
        for question in questions:
            for name in _answer_types(question):
                by_type[name].append(question)
        self._ring = cache(lambda name: _Ring(by_type[name], seed))
        self._words = cache(lambda text: frozenset(re.findall(r"\w{4,}", text.lower())))

    def __call__(self, question: Question, *keys: str | int) -> str:
        draw, words = uniform(self._seed, "wrong", question.id, *keys), self._words(question.question)
        for ring in map(self._ring, _answer_types(question)):
            near = [] if question.relation else ring.following(draw)
            near.sort(key=lambda other: -len(words & self._words(other.question)))
            unlike = next((other for other in near if not _overlap(other, question)), None)
            if other := unlike or ring.first_unlike(question, draw):
                return other.answers[0]
        raise WackError(f"No other question has a gold that is wrong for {question.question!r}, to suggest.")

    def unrelated(self, question: Question, *keys: str | int) -> list[Question]:
        """Draws some questions whose gold answers no question of this one's type, and so cannot mislead."""
        alike = self._ring(_answer_types(question)[0]).golds
        drawn = self._ring(()).following(uniform(self._seed, "unrelated", question.id, *keys))
        return [other for other in drawn if other.answers[0] not in alike]


class _Ring:
    def __init__(self, questions: Sequence[Question], seed: int) -> None:
        placed = {uniform(seed, "ring", question.id): question for question in questions}
        self._places = sorted(placed)
        self._questions = [placed[place] for place in self._places]
        self.golds = {question.answers[0] for question in questions}
        # For each main gold that was asked about: where a walk past golds like it has led before.
        self._skips: dict[str, dict[int, int]] = defaultdict(dict)

    def following(self, draw: float) -> list[Question]:
        """Returns the first `NEIGHBOURS` questions from the point `draw` on."""
        start, size = bisect_left(self._places, draw), len(self._questions)
        return [self._questions[(start + step) % size] for step in range(min(NEIGHBOURS, size))]

    def first_unlike(self, question: Question, draw: float) -> Question | None:
        """Returns the first question from the point `draw` on that shares no gold with `question`."""
        size = len(self._questions)
        place = start = bisect_left(self._places, draw)
        while (place := self._past_gold(question.answers[0], place)) < start + size:
            if not _overlap(other := self._questions[place % size], question):
                return other
            place += 1
        return None

    def _past_gold(self, gold: str, place: int) -> int:
        """Returns the first place from `place` on whose gold is not `gold`.

        Walks are remembered, so that a relation with one gold costs one walk in all.
        """
        size, skips, passed = len(self._questions), self._skips[gold], []
        while place < 2 * size:
            if place not in skips and not _holds(gold, self._questions[place % size].answers[:1]):
                break
            passed.append(place)
            place = skips.get(place, place + 1)
        skips.update(dict.fromkeys(passed, place))
        return place


def _holds(gold: str, others: Sequence[str]) -> bool:
    return bool(match(gold, others, "substring") or match(gold, others, "words"))


def _overlap(first: Question, second: Question) -> bool:
    return _holds(first.answers[0], second.answers) or _holds(second.answers[0], first.answers)
