"""The cases that need no weighing. Small models err mostly in these ways, which the trees seldom see."""

import re
import unicodedata
from collections.abc import Callable
from typing import Literal, NamedTuple

from wack_lens.judge.choice import other_options, picks
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.lexicon import MONTHS, OPPOSITES, known_names
from wack_lens.judge.phrase import is_number, names_in, read_phrase, starts_of
from wack_lens.matching import match

Outcome = Literal["right", "wrong", "unsure"]

MAX_NAME_WORDS = 4
MAX_SENTENCE_WORDS = 15  # not counting the question's words and the filler

_TRUTH_VALUES = {"yes": True, "true": True, "no": False, "false": False}
_NUMBERED = re.compile(r"[A-Za-z] (?:\d\d?|[IVX]+)\b")
_YES_OR_NO = re.compile(
    r"true or false|yes or no"
    r"|\b(?P<no>not (?:true|correct)|false|incorrect|nope|no(?! (?!(?:it|its|i|he|she|the\w*|that)\b)\w))\b"
    r"|\b(?P<yes>yes|yeah|yep|true|correct|that(?: is|['’]s) right)\b",
    re.IGNORECASE,
)


class Ruling(NamedTuple):
    rule: str
    verdict: Outcome
    gold: str | None = None
    may_be_wrong: bool = False  # whether the trees may turn this unsure answer wrong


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
        _other_member,
        _word_replaced,
        _similar_word,
        _part,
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
        if not key.golds and not any(map(str.isalnum, gold)) and _gives_symbol(claim.text, gold):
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
    if closest.gold.in_question and not all(gold.in_question for gold in comparison.key.golds):
        return Ruling("gold in question", "unsure")  # Aliases include what the question is about.
    if comparison.other_words:
        gold_names, said_names = names_in(closest.gold.phrase.words), names_in(comparison.claim.words)
        swallowed = gold_names.keys() - said_names.keys()
        if any(f" {name} " in f" {longer} " for name in swallowed for longer in said_names):
            return Ruling("longer name", "wrong")
        if closest.gold.in_question:
            return Ruling("gold in question", "unsure")
        if _modifies_gold(comparison):
            return Ruling("gold with a modifier", "unsure")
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
    """A long answer may give the gold in other words, unless that is a country, an element or the like."""
    if comparison.closest.recall or comparison.closest.held:
        return None
    is_known_name = " ".join(comparison.closest.gold.phrase.words) in known_names()
    is_sentence = len(comparison.new_words) <= MAX_SENTENCE_WORDS and not comparison.abbreviates
    return (
        Ruling("nothing shared", "wrong") if comparison.is_brief or (is_known_name and is_sentence) else None
    )


def _other_member(comparison: Comparison) -> Ruling | None:
    """Another number, or another country, month or element, where the gold's is missing."""
    closest, gold = comparison.closest, comparison.closest.gold
    if closest.held or not comparison.is_brief:
        return None
    missing = {word for word in gold.telling if word not in closest.found}
    if any(map(is_number, missing)) and any(map(is_number, comparison.other_words)):
        return Ruling("other number", "wrong")
    gold_names = names_in(gold.phrase.words)
    missing_names = {name: classes for name, classes in gold_names.items() if missing & set(name.split())}
    gold_classes = known_names().get(" ".join(gold.phrase.words), frozenset())
    said_classes = known_names().get(" ".join(comparison.new_words), frozenset())
    if _names_another(comparison, missing_names) or gold_classes & said_classes:
        return Ruling("other name", "wrong")
    return None


def _word_replaced(comparison: Comparison) -> Ruling | None:
    """In a name or a term of two words, another word makes another thing. Elsewhere it may be a synonym."""
    closest = comparison.closest
    if closest.held or len(comparison.new_words) > MAX_SENTENCE_WORDS or not comparison.rivals:
        return None
    size = len(closest.gold.phrase.content)
    is_name = any(rival in comparison.claim.capitalised for _, rival in comparison.rivals)
    # A sentence may go on to give the gold in other words, so there only a plain pair of names counts.
    is_short = (
        size <= MAX_NAME_WORDS if comparison.is_brief else size == 2 == len(closest.gold.phrase.capitalised)
    )
    is_term = len(comparison.new_words) <= size == 2
    return Ruling("word replaced", "wrong") if (is_name and is_short) or is_term else None


def _similar_word(comparison: Comparison) -> Ruling | None:
    """A word that only resembles the gold's may be a misspelling, or "sulfite" for "sulfate"."""
    closest = comparison.closest
    exact = [closest.found[word] == word for word in closest.gold.telling if word in closest.found]
    if closest.held or all(exact):
        return None
    if not comparison.is_brief:  # Among many words, one that resembles the gold's turns up by chance.
        return None if any(exact) else Ruling("similar word", "unsure", may_be_wrong=True)
    if not any(exact) and closest.recall < 1 and comparison.other_words:
        return Ruling("nothing shared", "wrong")
    return Ruling("similar word", "unsure")


def _part(comparison: Comparison) -> Ruling | None:
    """The trees trust part of a gold, since strong systems mean the whole by it. Small models seldom do.

    A surname still gives a name, and "Landover" gives "Landover, Maryland". "Korea" is not "South Korea".
    """
    closest, gold = comparison.closest, comparison.closest.gold
    if closest.held or not closest.recall or len(comparison.new_words) > MAX_SENTENCE_WORDS:
        return None
    is_name = gold.phrase.capitalised.issuperset(gold.telling) and len(gold.telling) <= MAX_NAME_WORDS
    gives_surname = is_name and gold.telling[-1] in closest.found and gold.head == gold.phrase.content
    gives_head = any(word in gold.telling for word in gold.head) and set(gold.head) <= closest.found.keys()
    adds_words = comparison.rivals or (comparison.is_brief and comparison.other_words)
    is_enough = (gives_surname or gives_head) and " ".join(gold.phrase.words) not in known_names()
    if (closest.recall == 1 or is_enough) and not adds_words and not gold.in_question:
        return None
    return Ruling("part of the gold", "unsure", may_be_wrong=bool(comparison.other_words))


def _gives_symbol(text: str, symbol: str) -> bool:
    """Standing by itself, unlike the stars of **bold** type, or by its name."""
    name = unicodedata.name(symbol, "") if len(symbol) == 1 else ""
    alone = re.search(rf"""(?<![^\s("'`“‘]){re.escape(symbol)}(?![^\s)"'`”’.,])""", text)
    return bool(symbol.strip() and (alone or match(text, [name], "words")))


def _modifies_gold(comparison: Comparison) -> bool:
    """As "New York" does York, "Toy Story 2" Toy Story, and "non-metal" metal."""
    gold, words = comparison.closest.gold.phrase.words, ("", *comparison.claim.words, "")
    is_numbered = not any(is_number(word) or word in MONTHS for word in gold) and _NUMBERED.search(
        comparison.claim.text
    )
    return any(
        words[at - 1] in {"new", "non", "anti"}
        or (is_numbered and re.fullmatch(r"\d\d?", words[at + len(gold)]))
        for at in starts_of(gold, words)
    )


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
