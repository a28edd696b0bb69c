"""The numbers that the trees read from a comparison. Changing one means training the trees again."""

import re

from rapidfuzz.fuzz import partial_ratio

from wack_lens.judge.comparison import Comparison
from wack_lens.judge.lexicon import MONTHS
from wack_lens.judge.phrase import is_number, read_phrase, starts_of

_SENTENCE_END = re.compile(r"(?<=[a-z0-9)”\"]{2}[.!?])\s")
DECLINES = re.compile(
    r"sorry|unclear|not (?:sure|clear|known|able|possible)|(?:could|can|do)(?: ?not|n.t) (?:find|know|have)"
    r"|there (?:is|are|was|has been) no|please (?:provide|clarify|specify)|as an ai",
    re.IGNORECASE,
)
YEAR = re.compile(r"1\d{3}|20\d\d")


def features(comparison: Comparison) -> dict[str, float]:
    closest, claim, key = comparison.closest, comparison.claim, comparison.key
    gold, found = closest.gold, closest.found
    missing = [word for word in gold.telling if word not in found]
    other_words = comparison.other_words
    other_numbers = [word for word in other_words if is_number(word)]
    gold_numbers = [word for word in gold.telling if is_number(word)]
    gold_years = [word for word in gold_numbers if YEAR.fullmatch(word)]
    places = [claim.words.index(found[word]) for word in gold.telling if word in found]
    opening = read_phrase(_SENTENCE_END.split(claim.text, maxsplit=1)[0])
    joined_claim = "".join(claim.words)
    joined_golds = ["".join(each.phrase.words) for each in key.golds if not each.in_question]
    asked = set(key.question.words)
    return {
        # How much of the closest gold is there
        "held": closest.held,
        "held_before_denials": bool(starts_of(gold.phrase.words, comparison.said.words)),
        "head_held": bool(gold.head) and all(word in found for word in gold.head),
        "recall": closest.recall,
        "exact_recall": sum(found.get(word) == word for word in gold.telling) / len(gold.telling),
        "letter_recall": 1 - len("".join(missing)) / len("".join(gold.telling)),
        "opening_recall": sum(found.get(word) in opening.words for word in gold.telling) / len(gold.telling),
        "first_word_found": gold.telling[0] in found,
        "last_word_found": gold.telling[-1] in found,
        "words_found": len(places),
        "words_missing": len(missing),
        "names_missing": sum(word in gold.phrase.capitalised for word in missing),
        "first_place": min(places, default=-1),
        "new_words_before": sum(word in other_words for word in claim.words[: min(places, default=0)]),
        "spread": max(places, default=0) - min(places, default=0) - len(places),
        "rivals": len(comparison.rivals),
        "capitalised_rival": any(rival in claim.capitalised for _, rival in comparison.rivals),
        # All the golds
        "golds": len(key.golds),
        "share_of_golds_touched": sum(bool(each.recall) for each in comparison.overlaps) / len(key.golds),
        "inside_a_word": any(len(joined) > 3 and joined in joined_claim for joined in joined_golds),
        "letter_similarity": max(
            (partial_ratio(j, joined_claim) for j in joined_golds if len(j) > 3), default=0
        ),
        "abbreviates": comparison.abbreviates,
        # Numbers and dates
        "share_of_numbers_in_gold": len(gold_numbers) / len(gold.telling),
        "numbers_missing": sum(word not in found for word in gold_numbers),
        "other_numbers": len(other_numbers),
        "year_found": any(year in found for year in gold_years) if gold_years else -1,
        "year_distance": min(
            (
                abs(int(year) - int(other))
                for year in gold_years
                for other in other_numbers
                if YEAR.fullmatch(other)
            ),
            default=-1,
        ),
        "month_missing": bool(MONTHS.intersection(missing)),
        "other_month": bool(MONTHS.intersection(other_words)),
        "approximates": comparison.approximates,
        # The gold, the answer and the question, each by itself
        "gold_words": len(gold.phrase.words),
        "gold_capitalised": sum(word in gold.phrase.capitalised for word in gold.telling) / len(gold.telling),
        "gold_in_question": gold.in_question,
        "gold_is_alternative": gold.is_alternative,
        "answer_words": len(claim.words),
        "other_words": len(other_words),
        "precision": 1 - len(other_words) / max(1, len(comparison.new_words)),
        "other_names_in_opening": len(opening.capitalised.intersection(other_words)),
        "declines": bool(DECLINES.search(comparison.said.text)),
        "denies": claim.text != comparison.said.text,
        "asks_who": "who" in asked,
        "asks_when": bool(asked & {"when", "year", "date"}),
        "asks_where": "where" in asked,
        "asks_how_many": bool(asked & {"many", "much"}),
    }
