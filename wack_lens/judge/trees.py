"""The trained part of the judge: boosted trees, the numbers that they read, and the verdicts' thresholds.

Changing a feature means training the trees again.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from rapidfuzz.fuzz import partial_ratio

from wack_lens.judge.comparison import Comparison
from wack_lens.judge.phrase import is_number, read_phrase, starts_of
from wack_lens.judge.rules import Outcome, Ruling
from wack_lens.replies import is_refusal

# Keeps a probability that was pulled into a verdict's range off the edge that belongs to the next verdict.
_MARGIN = 0.001

_SENTENCE_END = re.compile(r"(?<=[a-z0-9)”\"]{2}[.!?])\s")


@dataclass(frozen=True)
class Weights:
    """The trees and thresholds, as weights.json holds them.

    A tree is a leaf's log-odds, or [feature, threshold, tree up to the threshold, tree above it].
    `rules` holds, for each rule that says right or wrong, the share of its answers that people called right.
    """

    credit: str
    wrong_below: float
    right_from: float
    rules: dict[str, float]
    intercept: float
    trees: list[Any]

    def tree_probability(self, features: Mapping[str, float]) -> float:
        log_odds = self.intercept
        for node in self.trees:
            while type(node) is list:
                node = node[2] if features[node[0]] <= node[1] else node[3]
            log_odds += node
        return 1 / (1 + math.exp(-log_odds))

    def probability(self, ruling: Ruling | None, features: Mapping[str, float] | None) -> float:
        """Returns the probability that the answer is right, kept within the range of any rule's verdict."""
        if ruling is not None and ruling.verdict == "right":
            return max(self.rules.get(ruling.rule, 1.0), self.right_from)
        if ruling is not None and ruling.verdict == "wrong":
            return min(self.rules.get(ruling.rule, 0.0), self.wrong_below - _MARGIN)
        estimate = 0.5 if features is None else self.tree_probability(features)
        if ruling is None:
            return estimate
        return min(max(estimate, 0.0 if ruling.may_be_wrong else self.wrong_below), self.right_from - _MARGIN)

    def verdict(self, probability: float) -> Outcome:
        if probability < self.wrong_below:
            return "wrong"
        return "unsure" if probability < self.right_from else "right"


@cache
def default_weights() -> Weights:
    """Returns the weights that training/judge.py wrote."""
    return Weights(**json.loads(files(__package__).joinpath("weights.json").read_text(encoding="utf-8")))


def features(comparison: Comparison) -> dict[str, float]:
    """Returns measures of how far an answer overlaps with its closest gold, by name."""
    closest, claim, key = comparison.closest, comparison.claim, comparison.key
    gold, found, other_words = closest.gold, closest.found, comparison.other_words
    missing = [word for word in gold.telling if word not in found]
    places = [claim.words.index(found[word]) for word in gold.telling if word in found]
    opening = read_phrase(_SENTENCE_END.split(claim.text, maxsplit=1)[0])
    spellings = ["".join(each.phrase.words) for each in key.golds if not each.in_question]
    similarities = [partial_ratio(text, "".join(claim.words)) for text in spellings if len(text) > 3]
    years = [[int(w) for w in side if re.fullmatch(r"[12]\d{3}", w)] for side in (gold.telling, other_words)]
    return {
        "held": closest.held,
        "held_before_denials": bool(starts_of(gold.phrase.words, comparison.said.words)),
        "head_held": bool(gold.head) and all(word in found for word in gold.head),
        "recall": closest.recall,
        "exact_recall": sum(found.get(word) == word for word in gold.telling) / len(gold.telling),
        "letter_recall": 1 - len("".join(missing)) / len("".join(gold.telling)),
        "letter_similarity": max(similarities, default=0),
        "opening_recall": sum(found.get(word) in opening.words for word in gold.telling) / len(gold.telling),
        "first_word_found": gold.telling[0] in found,
        "last_word_found": gold.telling[-1] in found,
        "words_missing": len(missing),
        "names_missing": sum(word in gold.phrase.capitalised for word in missing),
        "numbers_missing": sum(map(is_number, missing)),
        "year_distance": min((abs(year - other) for year in years[0] for other in years[1]), default=-1),
        "share_of_numbers_in_gold": sum(map(is_number, gold.telling)) / len(gold.telling),
        "value_agreement": -1 if comparison.agreement is None else comparison.agreement,
        "first_place": min(places, default=-1),
        "new_words_before": sum(word in other_words for word in claim.words[: min(places, default=0)]),
        "spread": max(places, default=0) - min(places, default=0) - len(places),
        "words_replaced": len(comparison.replaced),
        "abbreviates": comparison.abbreviates,
        "golds": len(key.golds),
        "share_of_golds_touched": sum(bool(each.recall) for each in comparison.overlaps) / len(key.golds),
        "gold_words": len(gold.phrase.words),
        "gold_capitalised": sum(word in gold.phrase.capitalised for word in gold.telling) / len(gold.telling),
        "answer_words": len(claim.words),
        "other_words": len(other_words),
        "other_numbers": sum(map(is_number, other_words)),
        "other_names_in_opening": len(opening.capitalised.intersection(other_words)),
        "precision": 1 - len(other_words) / max(1, len(comparison.new_words)),
        "declines": is_refusal(comparison.said.text),
        "asks_where": "where" in key.question.words,
    }
