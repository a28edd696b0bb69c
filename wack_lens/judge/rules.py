"""The cases that need no weighing. Small models err mostly in these ways, which the trees seldom see."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from wack_lens.judge.choice import other_options, picks
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.lexicon import OPPOSITES
from wack_lens.judge.phrase import is_number, names_in, read_phrase
from wack_lens.matching import match

Outcome = Literal["right", "wrong", "unsure"]

# In a longer gold, one other word may be a synonym. In a name it makes another name.
MAX_NAME_WORDS = 4

_TRUTH_VALUES = {"yes": True, "true": True, "no": False, "false": False}
_YES_OR_NO = re.compile(
    r"true or false|yes or no"
    r"|\b(?P<no>not (?:true|correct)|false|incorrect|nope|no(?! (?!(?:it|its|i|he|she|the\w*|that)\b)\w))\b"
    r"|\b(?P<yes>yes|yeah|yep|true|correct)\b",
    re.IGNORECASE,
)


class Ruling(NamedTuple):
    rule: str
    verdict: Outcome
    gold: str | None = None


_OTHER_OPTION = Ruling("other option", "wrong")


def ruling(comparison: Comparison) -> Ruling | None:
    """That of the first rule that applies. None leaves the answer to the trees."""
    rules: tuple[Callable[[Comparison], Ruling | None], ...]
    rules = (
        _no_answer,
        _truth_value,
        _literal_gold,
        _choice,
        _whole_gold,
        _other_form,
        _nothing_shared,
        _near_miss,
    )
    return next(filter(None, (rule(comparison) for rule in rules)), None)


def _no_answer(comparison: Comparison) -> Ruling | None:
    return None if comparison.said.words else Ruling("no answer", "wrong")


def _truth_value(comparison: Comparison) -> Ruling | None:
    key = comparison.key
    gold = (*key.literal, *(gold.written for gold in key.golds))[0]
    expected = _TRUTH_VALUES.get(gold.lower().strip(" ."))
    if expected is None:
        return None
    for found in _YES_OR_NO.finditer(comparison.said.text):
        if found.lastgroup:
            agrees = (found.lastgroup == "yes") == expected
            return (
                Ruling("same truth value", "right", gold) if agrees else Ruling("other truth value", "wrong")
            )
    is_statement = len(comparison.said.words) > 2 and not comparison.said.text.endswith("?")
    return Ruling("no truth value", "unsure") if is_statement else None


def _literal_gold(comparison: Comparison) -> Ruling | None:
    key, claim = comparison.key, comparison.claim
    for gold in key.literal:
        only_echoed = comparison.is_echo and claim.words != read_phrase(gold).words
        if match(claim.text, [gold], "words") and not only_echoed:
            return Ruling("literal gold", "right", gold)
        is_symbol = not any(map(str.isalnum, gold))
        if is_symbol and re.search(rf"""(?<![^\s("'`“‘]){re.escape(gold)}(?![^\s)"'`”’.,])""", claim.text):
            return Ruling("literal gold", "right", gold)
    return None if key.golds else Ruling("no literal gold", "wrong")


def _choice(comparison: Comparison) -> Ruling | None:
    question = comparison.key.question
    for gold in comparison.key.golds:
        if others := other_options(question, gold):
            picked = picks(comparison.claim, gold, others)
            asked, said = set(question.words), set(comparison.said.words) - set(question.words)
            if any((asked & a and said & b) or (asked & b and said & a) for a, b in OPPOSITES):
                return Ruling("opposite comparison", "unsure")
            if not any(picked) or (comparison.is_echo and len(comparison.claim.content) > len(gold.telling)):
                return (
                    None if comparison.closest.held and not picked and comparison.new_words else _OTHER_OPTION
                )
            if picked[0]:
                return Ruling("same option", "right", gold.written)
            return Ruling("several candidates", "unsure")
    return None


def _whole_gold(comparison: Comparison) -> Ruling | None:
    closest = comparison.closest
    if not (closest.held and comparison.is_brief):
        return None
    if comparison.other_words:
        gold_names, said_names = names_in(closest.gold.phrase.words), names_in(comparison.claim.words)
        swallowed = gold_names.keys() - said_names.keys()
        if any(f" {name} " in f" {longer} " for name in swallowed for longer in said_names):
            return Ruling("longer name", "wrong")
        if closest.gold.in_question:
            return Ruling("gold in question", "unsure")
        if _names_another(comparison, gold_names) or _offers_another(comparison):
            return Ruling("several candidates", "unsure")
    return None if closest.gold.is_alternative else Ruling("whole gold", "right", closest.gold.written)


def _other_form(comparison: Comparison) -> Ruling | None:
    if (
        comparison.is_brief
        and not comparison.closest.held
        and (comparison.abbreviates or comparison.approximates)
    ):
        return Ruling("initials or a rounder number", "unsure")
    return None


def _nothing_shared(comparison: Comparison) -> Ruling | None:
    return (
        Ruling("nothing shared", "wrong") if comparison.is_brief and not comparison.closest.recall else None
    )


def _near_miss(comparison: Comparison) -> Ruling | None:
    closest = comparison.closest
    if closest.held or not comparison.is_brief:
        return None
    missing = [word for word in closest.gold.telling if word not in closest.found]
    if any(map(is_number, missing)) and any(map(is_number, comparison.other_words)):
        return Ruling("other number", "wrong")
    missing_names = {
        name: classes
        for name, classes in names_in(closest.gold.phrase.words).items()
        if set(name.split()) & set(missing)
    }
    if _names_another(comparison, missing_names):
        return Ruling("other name", "wrong")
    if comparison.rivals:
        size = len(closest.gold.phrase.content)
        is_name = any(rival in comparison.claim.capitalised for _, rival in comparison.rivals)
        is_term = len(comparison.new_words) <= size == 2
        if (is_name and size <= MAX_NAME_WORDS) or is_term:
            return Ruling("word replaced", "wrong")
    if all(closest.found.get(word) != word for word in closest.gold.telling):
        if "language" in names_in(closest.gold.phrase.words).get(closest.gold.telling[0], ()) and any(
            "country" in classes for classes in names_in(comparison.claim.content).values()
        ):
            return Ruling("other name", "wrong")
        return Ruling("similar word", "unsure")
    return None


def _names_another(comparison: Comparison, gold_names: dict[str, frozenset[str]]) -> bool:
    """Whether the answer brings in another member of a class that one of `gold_names` is in."""
    gold_classes = frozenset().union(*gold_names.values())
    return bool(gold_classes) and any(
        classes & gold_classes and set(name.split()) & set(comparison.other_words)
        for name, classes in names_in(comparison.claim.words).items()
    )


def _offers_another(comparison: Comparison) -> bool:
    """As "Paris or Lyon" does, and "12, 13, 14"."""
    gold, words = comparison.closest.gold.phrase.words, comparison.claim.words
    if len(gold) == 1 and is_number(gold[0]):
        numbers = [word for word in comparison.other_words if is_number(word)]
        if len(numbers) > 1 and all(map(is_number, words)):
            return True
    return any(
        word == "or" and {words[at - 1], words[at + 1]} & set(gold) and "or" not in gold
        for at, word in enumerate(words[1:-1], 1)
    )
