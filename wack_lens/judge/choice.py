"""Questions that offer their gold among other options: "Which is larger, the Sun or the Moon?"."""

import re
from itertools import groupby, takewhile

from wack_lens.judge.key import Gold
from wack_lens.judge.lexicon import FILLER
from wack_lens.judge.phrase import Phrase, read_phrase

_OR = re.compile(r",? or ", re.IGNORECASE)
_PAUSE = re.compile(r"[,:;?!]| [-–—] ")


def other_options(question: Phrase, gold: Gold) -> list[tuple[str, ...]]:
    """The words of each option that is offered beside the gold. Empty if the gold is not an option."""
    sides = _OR.split(question.text, maxsplit=1)
    if len(sides) < 2 or not gold.in_question:
        return []
    size = len(gold.phrase.content)
    *earlier, before = [read_phrase(piece).words for piece in _PAUSE.split(sides[0])]
    after = read_phrase(_PAUSE.split(sides[1])[0]).words
    options = [_leading(before[::-1], size)[::-1], _leading(after, size)]
    options += [words for words in earlier[1:] if 0 < len(words) <= size + 1]
    others = [option for option in options if option and not set(option) <= set(gold.phrase.content)]
    is_offered = any(option and set(option) <= set(gold.phrase.content) for option in options)
    return others if is_offered else []


def picks(claim: Phrase, gold: Gold, others: list[tuple[str, ...]]) -> list[bool]:
    """For each option that the claim names, in order, whether it is the gold. A list names none."""
    gold_words, other_words = set(gold.phrase.content), {word for option in others for word in option}
    listable = gold_words | other_words | {"or", "and"}
    picked: list[bool] = []
    for _, run in groupby(claim.words, key=listable.__contains__):
        named = [word for word in run if word in gold_words ^ other_words]
        # "Of the Sun and the Moon, the Sun" is a list and then a choice.
        if named and (len({word in gold_words for word in named}) == 1 or named[-1] in named[:-1]):
            picked.append(named[-1] in gold_words)
    return picked


def _leading(words: tuple[str, ...], size: int) -> tuple[str, ...]:
    """The first few words that are no filler and that stand together."""
    start = next((at for at, word in enumerate(words) if word not in FILLER), len(words))
    return tuple(takewhile(lambda word: word not in FILLER, words[start:]))[:size]
