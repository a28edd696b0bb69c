"""The trained part of a detector, which turns an answer's features into typed spans."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.special import expit
from torch import Tensor

from probes.spans.answers import EncodedAnswer, LabelPair, PerWord, context_of, modality_of
from probes.spans.rule import Rule, runs
from probes.spans.text.segments import segments
from taxonomy import Sample, Span, Taxonomy
from taxonomy.errors import located
from wack_lens.errors import WackError
from wack_lens.replies import is_refusal

SHORT_PROSE = 60  # words, punctuation included
CERTAIN = 20.0  # log-odds that pass every threshold


class WordScores(NamedTuple):
    """What a scorer makes of an answer."""

    words: PerWord  # the log-odds that each word is wrong
    kinds: Float[np.ndarray, "word pair"]  # the probability of each pair, if the word is wrong
    answer: float | None = None  # the log-odds that anything is wrong, if the scorer has its own


class WordScorer(Protocol):
    """A back end's trained model."""

    def __call__(self, answer: EncodedAnswer) -> WordScores:
        """Scores an answer that its own back end has encoded, and that has at least one word."""

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Returns the tensors and header fields from which its back end's `restore` makes it again."""


@dataclass(frozen=True)
class Tagger:
    """A scorer of words, the labels that it knows, and the rules that turn its scores into spans."""

    scorer: WordScorer
    pairs: list[LabelPair]
    rule: Rule
    trials: list[dict]  # the scores of each candidate on the validation answers, in order
    rules: dict[str, Rule] = field(default_factory=dict)  # by `genre_of`; each replaces `rule`

    def score(self, answer: EncodedAnswer) -> WordScores:
        """Returns the scorer's scores. An empty context supports nothing, so then only a refusal passes."""
        if not len(answer.words):
            return WordScores(np.zeros(0), np.zeros((0, len(self.pairs))))
        scores = self.scorer(answer)
        if any(map(str.isalnum, context_of(answer.sample))):
            return scores
        text, words = answer.sample.answer, np.full(len(answer.words), CERTAIN)
        for start, end in segments(text, 0, len(text)):
            if is_refusal(text[start:end]):
                words[answer.words.inside(Span(start=start, end=end))] = -CERTAIN
        kinds = scores.kinds + [100 * (category == "unsupported_addition") for category, _ in self.pairs]
        return WordScores(words, kinds / kinds.sum(1, keepdims=True), words.max())

    def flags(self, answer: EncodedAnswer) -> tuple[np.ndarray, PerWord, Float[np.ndarray, "word pair"]]:
        """Returns, for each word, whether it is flagged, its probability of being wrong, and its kinds."""
        scores, rule = self.score(answer), self.rules.get(genre_of(answer), self.rule)
        probabilities = expit(rule.smooth(scores.words, answer.words))
        return rule.flags(scores.words, answer.words, scores.answer), probabilities, scores.kinds

    def spans(self, answer: EncodedAnswer) -> list[Span]:
        """Returns each run of flagged words, with its likeliest category and that one's likeliest pair."""
        flags, probabilities, kinds = self.flags(answer)
        found = []
        for run in runs(flags):
            shares = dict(zip(self.pairs, kinds[run].mean(0), strict=True))
            categories = self.category_shares(kinds[run])
            category, subcategory = max(shares, key=lambda pair: (categories[pair[0]], shares[pair]))
            start, end = answer.words.offsets(run)
            about = {"text": answer.sample.answer[start:end], "confidence": probabilities[run].max()}
            found.append(Span(start=start, end=end, category=category, subcategory=subcategory, **about))
        return found

    def category_shares(self, kinds: Float[np.ndarray, "word pair"]) -> dict[str, float]:
        """Returns the probability of each category, averaged over some words."""
        shares: dict[str, float] = defaultdict(float)
        for (category, _), share in zip(self.pairs, kinds.mean(0), strict=True):
            shares[category] += share
        return shares


def genre_of(answer: EncodedAnswer) -> str:
    """Returns the modality, with short prose apart. Each genre gets thresholds of its own.

    Faults are vague and rare in a long text and sharp in a line of code, so no threshold suits both.
    """
    modality = modality_of(answer.sample)
    return "short prose" if modality == "prose" and len(answer.words) < SHORT_PROSE else modality


def check_labels(samples: Sequence[Sample], taxonomy: Taxonomy) -> None:
    """Raises unless every span's label is in the taxonomy. A detector answers with those that it saw."""
    for category, subcategory in {(span.category, span.subcategory) for s in samples for span in s.labels}:
        if category is None:
            raise WackError("Some spans have no category; convert the samples with apply-taxonomy first.")
        with located("A span's label is not in the taxonomy"):
            taxonomy.describe(category, subcategory)
