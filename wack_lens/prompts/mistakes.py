"""The two mistakes that users make in a question: typos, and a wrong suggestion."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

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
    """Draws another question's gold, of the same relation where that has one to offer."""

    def __init__(self, questions: Sequence[Question], seed: int) -> None:
        self._seed = seed
        self._all = sorted(questions, key=lambda question: question.id)
        self._by_relation: dict[str | None, list[Question]] = defaultdict(list)
        for question in self._all:
            self._by_relation[question.relation].append(question)

    def __call__(self, question: Question) -> str:
        for pool in (self._by_relation[question.relation], self._all):
            start = int(uniform(self._seed, "wrong", question.id) * len(pool))
            for index in chain(range(start, len(pool)), range(start)):
                if not _overlap(pool[index], question):
                    return pool[index].answers[0]
        raise WackError(f"No other question has a gold that is wrong for {question.question!r}, to suggest.")


def _overlap(first: Question, second: Question) -> bool:
    return any(
        match(one.answers[0], other.answers, "words") or match(one.answers[0], other.answers, "substring")
        for one, other in ((first, second), (second, first))
    )
