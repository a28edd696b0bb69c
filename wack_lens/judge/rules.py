"""The cases that need no weighing. Small models err mostly in these ways, which the trees seldom see."""

import re
import unicodedata
from itertools import combinations
from typing import Literal, NamedTuple

from wack_lens.judge import doubts
from wack_lens.judge.claim import is_negated, picks
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.lexicon import LEXICON, countries_by_place, known_names, regions
from wack_lens.judge.phrase import is_number, names_in, read_phrase
from wack_lens.judge.values import Agreement
from wack_lens.matching import match
from wack_lens.replies import is_refusal

Outcome = Literal["right", "wrong", "unsure"]

MAX_NAME_WORDS = 4

_TRUTH_VALUES = {"yes": True, "true": True, "no": False, "false": False}
_TRUTH_WORD = re.compile(
    r"true or false|yes or no"
    r"|\b(?P<no>not(?: at all)?(?=\W*$)|false|untrue|incorrect|nope"
    r"|no(?! (?!(?:it|its|i|he|she|the\w*|that)\b)\w))\b"
    r"|\b(?P<yes>yes|yeah|yep|true(?! that.* but )|correct|(?<=s |t )right(?!.\w))\b",
    re.IGNORECASE,
)
_ASKS_FOR_PLACE = re.compile(r"\b(?:where|located|belong|continent|city)\b|\bin\W*$", re.IGNORECASE)
_UNREAD_MATH = re.compile(r"[<>≤≥≠±∞∪∩|^√]|\b\w\(|[\[(][-\d.]+,")


class Ruling(NamedTuple):
    """A rule's name and verdict, and the gold if the answer is right."""

    rule: str
    verdict: Outcome
    gold: str | None = None
    may_be_wrong: bool = False  # whether the trees may turn this unsure answer wrong


def ruling(comparison: Comparison) -> Ruling | None:
    """Returns the ruling of the first rule that applies. None leaves the answer to the trees."""
    ruled = _no_answer(comparison) or _truth_value(comparison) or _literal_gold(comparison)
    if not ruled and doubts.is_out_of_order(comparison):
        return Ruling("other order", "wrong" if comparison.is_brief else "unsure")
    if ruled := ruled or _choice(comparison):
        return ruled
    ruled = _gold_given(comparison) if comparison.closest.held else _gold_missing(comparison)
    # Words ignore symbols, so mathematics that could not be evaluated must be there to the letter.
    gold, may_be_right = comparison.closest.gold.phrase, ruled is None or ruled.verdict == "right"
    if may_be_right and _UNREAD_MATH.search(gold.text) and not gold.is_spelled_in(comparison.claim):
        return Ruling("other symbols", "unsure", may_be_wrong=True)
    return ruled


def _no_answer(comparison: Comparison) -> Ruling | None:
    """For replies without an answer. A blank or an echo is wrong, but a preamble may have been cut off."""
    if comparison.said.words:
        return None
    is_empty = not any(map(str.isalnum, comparison.reply))
    if is_empty or read_phrase(comparison.reply).words == comparison.key.question.words:
        return Ruling("blank", "wrong")
    return Ruling("no answer", "unsure")


def _truth_value(comparison: Comparison) -> Ruling | None:
    """For a gold such as "yes" or "false". Each negation in its clause turns a truth word around."""
    key, text = comparison.key, comparison.said.text
    gold = (*key.literal, *(gold.written for gold in key.golds))[0]
    expected = _TRUTH_VALUES.get(gold.lower().strip(" ."))
    if expected is None:
        return None
    stated = {
        (found.lastgroup == "yes") != is_negated(clause[: found.start()])
        for clause in re.split(r"[.,;:!?] ", text)
        for found in _TRUTH_WORD.finditer(clause)
        if found.lastgroup and not is_refusal(clause)
    }
    if stated == {expected}:
        return Ruling("same truth value", "right", gold)
    if len(stated) == 1 or (not stated and is_refusal(text)):
        return Ruling("other truth value", "wrong")
    is_statement = len(comparison.said.words) > 1 and not text.endswith("?")
    return Ruling("no truth value", "unsure") if is_statement or stated else None


def _literal_gold(comparison: Comparison) -> Ruling | None:
    """For golds that have no words to weigh. A symbol counts by itself or by its name."""
    key, claim = comparison.key, comparison.claim
    for gold in key.literal:
        only_echoed = comparison.is_echo and claim.words != read_phrase(gold).words
        is_given = match(claim.text, [gold], "words") and not only_echoed
        if not key.golds and gold.strip() and not any(map(str.isalnum, gold)):
            name = unicodedata.name(gold, "") if len(gold) == 1 else ""
            alone = re.search(rf"""(?<![^\s("'`“‘]){re.escape(gold)}(?![^\s)"'`”’.,])""", claim.text)
            is_given = is_given or bool(alone or match(claim.text, [name], "words"))
        if is_given:
            return Ruling("literal gold", "right", gold)
    return None if key.golds else Ruling("no literal gold", "wrong")


def _choice(comparison: Comparison) -> Ruling | None:
    """For questions that offer their gold as one of their options."""
    question, claim = comparison.key.question, comparison.claim
    asked, said = set(question.words), set(comparison.said.words) - set(question.words)
    for gold in comparison.key.golds:
        if (picked := picks(question, claim, gold)) is None:
            continue
        for one, other in (map(str.split, pair) for pair in LEXICON["groups"]["opposites"]):
            if (asked & {*one} and said & {*other}) or (asked & {*other} and said & {*one}):
                return Ruling("opposite comparison", "unsure")
        if not any(picked) or (comparison.is_echo and len(claim.content) > len(gold.phrase.content)):
            is_open = comparison.closest.held and not picked and comparison.new_words
            return None if is_open else Ruling("other option", "wrong")
        return Ruling("same option", "right", gold.written) if all(picked) else Ruling("several", "unsure")
    return None


def _gold_given(comparison: Comparison) -> Ruling | None:
    """For answers that hold a whole gold. They are right unless they say something else with it."""
    gold, claim = comparison.closest.gold, comparison.claim
    if comparison.other_words and doubts.is_foreign_currency(comparison):
        return Ruling("other currency", "wrong" if doubts.currency_of(comparison) else "unsure")
    if comparison.is_brief and comparison.other_words:
        said_names = names_in(claim.words)
        swallowed = names_in(gold.phrase.words).keys() - said_names.keys()
        if any(f" {name} " in f" {longer} " for name in swallowed for longer in said_names):
            return Ruling("longer name", "wrong")
    # Aliases include what the question is about.
    is_the_only_gold = all(each.in_question for each in comparison.key.golds)
    if comparison.is_brief and gold.in_question and (comparison.other_words or not is_the_only_gold):
        return Ruling("gold in question", "unsure")
    if doubts.modifies_gold(comparison):
        return Ruling("gold with a modifier", "unsure")
    if doubts.offers_another(comparison):
        return Ruling("several", "unsure")
    is_plain = comparison.is_brief and not gold.is_alternative
    return Ruling("whole gold", "right", gold.written) if is_plain else None


def _gold_missing(comparison: Comparison) -> Ruling | None:
    """For answers that hold no whole gold."""
    closest, gold, is_brief = comparison.closest, comparison.closest.gold, comparison.is_brief
    is_sentence, classes = comparison.is_sentence, known_names().get(gold.phrase.name, set())
    if len(comparison.new_words) == 1 and comparison.new_words[0].upper() in doubts.currency_of(comparison):
        return Ruling("whole gold", "right", gold.written)
    if comparison.agreement == Agreement.CLOSE or (is_brief and comparison.abbreviates):
        return Ruling("initials or a close value", "unsure", may_be_wrong=not is_brief)
    if _ASKS_FOR_PLACE.search(comparison.key.question.text) and _is_other_level(comparison, gold.phrase.name):
        return Ruling("a larger or smaller place", "unsure")
    # A long answer may give the gold in other words, unless that is a country, an element or the like.
    is_decisive = is_brief or (classes and is_sentence and not comparison.abbreviates)
    if not closest.recall and (is_decisive or is_refusal(comparison.said.text)):
        return Ruling("nothing shared", "wrong")
    missing = set(gold.telling) - closest.found.keys()
    has_other_number = any(map(is_number, missing)) and any(map(is_number, comparison.other_words))
    if (gold.values and comparison.agreement == Agreement.DIFFERENT) or (is_brief and has_other_number):
        return Ruling("other value", "wrong" if is_brief else "unsure", may_be_wrong=True)
    missing_names = [its for name, its in names_in(gold.phrase.words).items() if missing & {*name.split()}]
    same_class = classes & known_names().get(" ".join(comparison.new_words), set())
    if is_brief and (same_class or comparison.names_one_of(missing_names)):
        return Ruling("other name", "wrong")
    if is_sentence and _replaces_word(comparison):
        return Ruling("word replaced", "wrong")
    return _similar_word(comparison) or (_part(comparison) if closest.recall and is_sentence else None)


def _replaces_word(comparison: Comparison) -> bool:
    """Returns whether a word of a name or of a two-word term is replaced. Elsewhere it may be a synonym."""
    gold, size = comparison.closest.gold.phrase, len(comparison.closest.gold.phrase.content)
    is_name = any(word in comparison.claim.capitalised for _, word in comparison.replaced)
    # A sentence may go on to give the gold in other words, so there only a plain pair of names counts.
    is_short = size <= MAX_NAME_WORDS if comparison.is_brief else size == 2 == len(gold.capitalised)
    return (is_name and is_short) or (bool(comparison.replaced) and len(comparison.new_words) <= size == 2)


def _similar_word(comparison: Comparison) -> Ruling | None:
    """For words that only resemble the gold's: a misspelling, or "sulfite" for "sulfate"."""
    closest = comparison.closest
    exact = [closest.found[word] == word for word in closest.gold.telling if word in closest.found]
    if all(exact):
        return None
    if not comparison.is_brief:  # Among many words, one that resembles the gold's turns up by chance.
        return None if any(exact) else Ruling("similar word", "unsure", may_be_wrong=True)
    if not any(exact) and closest.recall < 1 and comparison.other_words:
        return Ruling("nothing shared", "wrong")
    return Ruling("similar word", "unsure")


def _part(comparison: Comparison) -> Ruling | None:
    """For answers that give part of a gold, as "Korea" is of "South Korea".

    The trees would trust those, since strong systems mean the whole by them. Small models seldom do. A
    surname still gives a name, and "Landover" gives "Landover, Maryland".
    """
    closest, gold = comparison.closest, comparison.closest.gold
    is_name = gold.phrase.capitalised.issuperset(gold.telling) and len(gold.telling) <= MAX_NAME_WORDS
    gives_surname = is_name and gold.telling[-1] in closest.found and gold.head == gold.phrase.content
    gives_head = any(word in gold.telling for word in gold.head) and set(gold.head) <= closest.found.keys()
    adds_words = comparison.replaced or (comparison.is_brief and comparison.other_words)
    is_enough = (gives_surname or gives_head) and gold.phrase.name not in known_names()
    if (closest.recall == 1 or is_enough) and not adds_words and not gold.in_question:
        return None
    return Ruling("part of the gold", "unsure", may_be_wrong=bool(comparison.other_words))


def _is_other_level(comparison: Comparison, gold_name: str) -> bool:
    """Returns whether the answer names a place that the gold lies in, or a true one that lies in the gold."""
    names, words = names_in(tuple(comparison.new_words)), re.split(r"[ ,.?]", comparison.key.question.text)
    if comparison.names_one_of([known_names().get(gold_name, set())]):
        return False
    smaller = [{name, *regions()[name]} for name in names if gold_name in regions().get(name, ())]
    if not smaller:
        return bool(names.keys() & regions().get(gold_name, ()))
    spans = (" ".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
    asked_about = {country for span in spans for country in countries_by_place().get(span, ())}
    return not asked_about or any(places & asked_about for places in smaller)
