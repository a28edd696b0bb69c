"""Reads questions that offer their gold among other options: "Which is larger, the Sun or the Moon?"."""

import re
from itertools import dropwhile, groupby, takewhile

from wack_lens.judge.golds import Gold
from wack_lens.judge.lexicon import WORDS
from wack_lens.judge.phrase import Phrase, read_phrase
from wack_lens.replies import FILLER

_OR = re.compile(r",? or ", re.IGNORECASE)
_PAUSE = re.compile(r"[,:;?!]| [-–—] ")


def picks(question: Phrase, claim: Phrase, gold: Gold) -> list[bool] | None:
    """Returns, for each option that the claim picks, whether it is the gold. A list of options picks none.

    The result is None if the question does not offer the gold as an option.
    """
    sides, gold_words = _OR.split(question.text, maxsplit=1), set(gold.phrase.content)
    if len(sides) < 2 or not gold.in_question:
        return None
    size = len(gold.phrase.content)
    *earlier, before = [read_phrase(piece).words for piece in _PAUSE.split(sides[0])]
    after = read_phrase(_PAUSE.split(sides[1])[0]).words
    options = [_leading(before[::-1], size), _leading(after, size)]
    options += [set(words) for words in earlier[1:] if len(words) <= size + 1]
    other_words = {word for option in options if not option <= gold_words for word in option}
    if not other_words or not any(option and option <= gold_words for option in options):
        return None
    # "River" picks neither the Amazon nor the Nile River.
    naming = (gold_words ^ other_words) - (WORDS["sorts"] if gold_words - WORDS["sorts"] else set())
    picked: list[bool] = []
    for _, run in groupby(claim.words, key=(gold_words | other_words | {"or", "and"}).__contains__):
        named = [word for word in run if word in naming]
        # "Of the Sun and the Moon, the Sun" is a list and then a choice.
        if named and (len({word in gold_words for word in named}) == 1 or named[-1] in named[:-1]):
            picked.append(named[-1] in gold_words)
    return picked


def _leading(words: tuple[str, ...], size: int) -> set[str]:
    """Returns the first few words that are no filler and that stand together."""
    return set(list(takewhile(lambda word: word not in FILLER, dropwhile(FILLER.__contains__, words)))[:size])
