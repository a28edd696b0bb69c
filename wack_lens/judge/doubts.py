"""The ways in which an answer can hold its whole gold and yet not assert it."""

import re

from wack_lens.judge.comparison import Comparison
from wack_lens.judge.lexicon import FORMS, WORDS, known_names, regions
from wack_lens.judge.phrase import Phrase, is_number, names_in, read_phrase, related, starts_of
from wack_lens.judge.units import currency_codes, read_unit
from wack_lens.replies import SMALL_TALK

_CLAUSE_BREAK = re.compile(r"((?<![A-Z])\. |[,;/|!?]\s*|\b[A-H]\) |\b(?:or|vs|and|but|while|although)\b)")
_CONCLUDES = re.compile(r"(?:=|\b(?:so|therefore|thus|hence|total)\b)\D{0,80}\d", re.IGNORECASE)
_ASKS_FOR_ORDER = re.compile(
    r"^\W*(?:order|sort|rank|arrange|reverse)\b|\bin (?:\w+ )?order\b(?! to)"
    r"|\bfrom \w+est to\b|\brespectively\b",
    re.IGNORECASE,
)
_SENTENCE_BREAKS = {"", ".", ";", "!", "?", "but"}
_PREPOSITIONS = {"in", "of", "to", "at", "on", "from", "for", "as"}


def modifies_gold(comparison: Comparison) -> bool:
    """Returns whether the answer only names something by way of the gold.

    Examples are "New York" for York, "Toy Story 2" for Toy Story, and "Jane Austen's brother".
    """
    gold, new = comparison.closest.gold.phrase, set(comparison.new_words) - comparison.key.gold_words
    befores = WORDS["modifiers_before"] | ({"before", "after"} if comparison.closest.gold.values else set())
    afters, relations = WORDS["modifiers_after"] | WORDS["relations"], new & WORDS["relations"]
    if comparison.adds_little:
        if gold.capitalised and gold.name not in known_names():  # "The Horn of Africa" is in Africa.
            relations = new - WORDS["sorts"] - WORDS["kinds"]
        afters |= set(re.findall(r"['’]s (\w+)", comparison.claim.text))
        if gold.words[-1] in gold.capitalised - WORDS["months"]:
            afters |= set(map(str, range(30)))
        if gold.name in known_names():  # "Ottawa Senators", but not "Washington DC" or "Paris France"
            afters |= {name for name in comparison.claim.capitalised - WORDS["sorts"] if len(name) > 3}
    befores, afters, modified = befores & {*new, "no"}, afters & new - regions().keys(), []
    for clause in re.split(r"[,;:(]|\. ", comparison.claim.text):
        words = ("", "", *read_phrase(clause).words, "")
        for at in starts_of(gold.words, words):
            is_related = words[at - 1] == "of" and words[at - 2] in relations
            modified.append(is_related or words[at - 1] in befores or words[at + len(gold.words)] in afters)
    return bool(modified) and all(modified)


def offers_another(comparison: Comparison) -> bool:
    """Returns whether the answer has another candidate beside the gold: "Paris or Lyon", or "12, 13, 14".

    A long answer names many things. There a candidate counts only as a statement of its own that comes before
    the gold, follows "but", or repeats the whole question.
    """
    gold, is_brief = comparison.closest.gold.phrase, comparison.adds_little
    gold_classes = names_in(gold.words).values()
    if (is_brief and comparison.names_one_of(gold_classes)) or _is_only_a_step(comparison):
        return True
    pieces = ["", *_CLAUSE_BREAK.split(comparison.claim.text), ""]
    joints, clauses = [joint.strip() for joint in pieces[::2]], list(map(read_phrase, pieces[1::2]))
    has_gold = [not comparison.key.gold_words.isdisjoint(clause.content) for clause in clauses]
    is_bare_list = all(len(clause.words) <= max(3, len(gold.words)) for clause in clauses)
    is_region = any(classes & {"country", "state", "continent"} for classes in gold_classes)
    opening_name = set(comparison.claim.words[:2]) & comparison.claim.capitalised & {*comparison.other_words}
    if len(opening_name) == 2 and comparison.is_sentence and joints[[*has_gold, True].index(True)] == "but":
        return True  # "Aretha Franklin sang it first, but Bobby McFerrin made it famous."
    listed = 0
    for at, clause in enumerate(clauses):
        around = set(joints[at : at + 2])
        # "Paris, France" and "Austin, TX" are one place each.
        is_qualifier = is_region or clause.name in regions() or clause.text.isupper()
        if not _is_candidate(comparison, clause) or ("," in around and is_qualifier and len(clauses) < 4):
            continue
        is_alternative = around & {"or", "vs", "/", "|"} and any(has_gold[max(at - 1, 0) : at + 2])
        opens_with_name = at == 0 and comparison.is_sentence and set(clause.words) <= clause.capitalised
        is_statement = opens_with_name or around <= _SENTENCE_BREAKS or {"is", "was"} & set(clause.words)
        restates = set(clause.content) > set(comparison.key.question.content)
        stands_out = is_brief or restates or joints[at] == "but" or not any(has_gold[:at])
        if is_bare_list or (is_alternative and comparison.is_sentence) or (is_statement and stands_out):
            return True
        listed += 2 if at == 0 else 1
    return is_brief and listed > 1


def is_out_of_order(comparison: Comparison) -> bool:
    """Returns whether the question asks for an order, and the answer has the gold's items in another."""
    items = re.split(r"\s*(?:[,;>]|\band\b)[\s,]*", comparison.closest.gold.written)
    patterns = [rf"(?<!\w){re.escape(item)}(?!\w)" for item in items if item]
    places = [re.search(pattern, comparison.said.text, re.IGNORECASE) for pattern in patterns]
    starts = [place.start() for place in places if place]
    return starts != sorted(starts) and _ASKS_FOR_ORDER.search(comparison.key.question.text) is not None


def currency_of(comparison: Comparison) -> set[str]:
    """Returns the code of any currency that a gold names in full, as "AUD" for "Australian Dollar"."""
    codes = (currency_codes().get(gold.written.lower(), set()) for gold in comparison.key.golds)
    return next((each for each in codes if len(each) == 1), set())


def is_foreign_currency(comparison: Comparison) -> bool:
    """Returns whether a gold such as "dollar" follows the name of another country than the question's."""
    key, unit = comparison.key, comparison.closest.gold.phrase.words[-1]
    if not (currency_of(comparison) or "currency" in key.question.words):
        return False
    places = {word for name in currency_codes() for word in name.split()[:-1]} | {*regions(), *FORMS}
    own = {*key.question.content, *key.gold_words}
    words = ("", *(word for word in comparison.claim.words if word == unit or word not in own))
    before = {words[at - 1] for at in starts_of((unit,), words)}
    is_own = any(word[:5] == other[:5] or related(word, other) for word in before for other in own)
    return bool(before) and before <= places and not is_own


def _is_candidate(comparison: Comparison, clause: Phrase) -> bool:
    """Returns whether a clause adds only a name, or a thing of the gold's sort, to the question's words."""
    gold, others = comparison.closest.gold, set(comparison.other_words)
    new = set(clause.content).intersection(comparison.new_words) - WORDS["titles"] - SMALL_TALK
    is_aside = not _PREPOSITIONS.isdisjoint(clause.words) and {"is", "was"}.isdisjoint(clause.words)
    if is_aside or not new & others:
        return False
    if is_number(gold.phrase.content[0]) or (gold.values and gold.values[0].readings):
        is_alone = not starts_of(gold.phrase.words, clause.words) or all(map(is_number, clause.words))
        is_value = all(is_number(word) or word in WORDS["months"] or read_unit(word) for word in new)
        return is_alone and is_value and any(map(is_number, new & others))
    is_like_gold = not gold.phrase.capitalised and len(clause.content) <= len(gold.phrase.content)
    return new <= others and (new <= clause.capitalised or is_like_gold)


def _is_only_a_step(comparison: Comparison) -> bool:
    """Returns whether the gold is a number in a calculation that goes on to end with another."""
    numbers = [word for word in comparison.new_words if is_number(word)]
    is_passed = comparison.closest.gold.phrase.name in numbers and numbers[-1] in comparison.other_words
    return is_passed and _CONCLUDES.search(comparison.said.text) is not None
