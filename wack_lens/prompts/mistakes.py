"""The two mistakes that users make in a question: typos, and a wrong suggestion."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, groupby, islice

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
# How a gold begins: as a year, a number, an amount, a title, or in any way.
_SHAPES = (r"(1\d|20)\d\d$", r"\W?\d[\d.,]*%?$", r"\W?\d", "(?i)the ", "")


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
    shape = next(pattern for pattern in _SHAPES if re.match(pattern, question.answers[0]))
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
            others = ring.following(draw)
            near = list(islice(others, 0 if question.relation else NEIGHBOURS))
            near.sort(key=lambda other: -len(words & self._words(other.question)))
            for other in chain(near, others):
                if not _overlap(other.answers, question.answers):
                    return other.answers[0]
        raise WackError(f"No other question has a gold that is wrong for {question.question!r}, to suggest.")

    def unrelated(self, question: Question, *keys: str | int) -> list[Question]:
        """Draws some questions whose gold answers no question of this one's type, and so cannot mislead."""
        alike = self._ring(_answer_types(question)[0]).golds
        drawn = self._ring(()).following(uniform(self._seed, "unrelated", question.id, *keys))
        return [other for other in islice(drawn, NEIGHBOURS) if other.answers[0] not in alike]


class _Ring:
    def __init__(self, questions: Sequence[Question], seed: int) -> None:
        placed = sorted({uniform(seed, "ring", question.id): question for question in questions}.items())
        # Neighbours with the same golds suit the same draws. Only the last of them is kept, which leaves
        # their stretch of the ring as it is, and spares a walk through a relation that has one gold.
        kept = [list(run)[-1] for _, run in groupby(placed, lambda entry: entry[1].answers)]
        self._places, self._questions = [place for place, _ in kept], [question for _, question in kept]
        self.golds = {question.answers[0] for question in questions}

    def following(self, draw: float) -> Iterator[Question]:
        """Yields each question once, from the point `draw` on."""
        start, size = bisect_left(self._places, draw), len(self._questions)
        return (self._questions[(start + step) % size] for step in range(size))


@lru_cache(maxsize=2**16)
def _overlap(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Returns whether either question's main gold holds one of the other's golds."""
    pairs = (first[0], second), (second[0], first)
    return any(match(gold, others, "substring") or match(gold, others, "words") for gold, others in pairs)
