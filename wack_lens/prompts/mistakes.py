"""The two mistakes that users make in a question: typos, and a wrong suggestion."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from wack_lens.errors import WackError
from wack_lens.hashing import uniform
from wack_lens.matching import match
from wack_lens.questions import Question

MIN_TYPO_LENGTH = 5
# A quotation is a name. Hyphens and apostrophes bind, so that "al-Rashid" is one word, with a capital.
_QUOTE_OR_WORD = re.compile(r"""(?<!\w)(?:"[^"]*"|“[^”]*”|['‘].*?['’](?!\w))|\w+(?:[-'’]\w+)*""")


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


class WrongAnswers:
    """Draws another question's gold to suggest, from the same relation where that has one to offer.

    The draw is consistent hashing. Each question has a fixed place on a ring, and a draw takes the first
    suitable question after a random point. So a source that gains a tenth more questions changes only about
    a tenth of the suggestions.
    """

    def __init__(self, questions: Sequence[Question], seed: int) -> None:
        self._seed = seed
        by_relation: dict[str | None, list[Question]] = defaultdict(list)
        for question in questions:
            by_relation[question.relation].append(question)
        self._all = _Ring(questions, seed)
        self._by_relation = {relation: _Ring(members, seed) for relation, members in by_relation.items()}

    def __call__(self, question: Question, *keys: str | int) -> str:
        draw = uniform(self._seed, "wrong", question.id, *keys)
        for ring in filter(None, (self._by_relation.get(question.relation), self._all)):
            if other := ring.first_unlike(question, draw):
                return other.answers[0]
        raise WackError(f"No other question has a gold that is wrong for {question.question!r}, to suggest.")


class _Ring:
    def __init__(self, questions: Sequence[Question], seed: int) -> None:
        placed = {uniform(seed, "ring", question.id): question for question in questions}
        self._places = sorted(placed)
        self._questions = [placed[place] for place in self._places]
        # For each main gold that was asked about: where a walk past golds like it has led before.
        self._skips: dict[str, dict[int, int]] = defaultdict(dict)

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
