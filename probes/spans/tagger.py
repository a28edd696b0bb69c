"""The trained part of a detector, which turns the scores of an answer's words into typed spans."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit
from torch import Tensor

from probes.spans.answers import Answers, EncodedAnswer, LabelPair, PerWord, context_of, modality_of
from probes.spans.text.segments import segments
from probes.spans.text.words import Words, group_means
from taxonomy import Sample, Span, Taxonomy
from taxonomy.samples import located
from wack_lens.errors import WackError
from wack_lens.replies import is_refusal

RADII = (0, 1, 2, 4, 8)
SENTENCE_SHARES = (0.0, 0.5, 1.0)
# For a scorer that also scores the whole answer. If that score is high enough, the answer must get a span,
# so the words within MARGIN of its highest log-odds are flagged. Such a scorer's words are not smoothed, so
# spans that are up to GAP words apart in one sentence are joined.
MARGIN, GAP = 0.7, 3
_CUTS = np.geomspace(0.0005, 1, 80)  # the shares of words, or of answers, that a threshold may let through

SHORT_PROSE = 60  # words, punctuation included
CERTAIN = 20.0  # log-odds that pass every threshold


@dataclass(frozen=True)
class Rule:
    """The smoothing and the two thresholds."""

    radius: int = 0  # a word's score is the mean over this many words to each side,
    sentence_share: float = 0.0  # blended with its sentence's mean.
    threshold: float = 0.0  # A word at or above this is flagged,
    peak: float = 0.0  # if its answer's score, or else that of its highest word, reaches this.

    def smooth(self, scores: PerWord, *answers: Words) -> PerWord:
        """Returns the smoothed scores. `scores` are those of the answers' words, one answer after another."""
        sizes = list(map(len, answers))
        stop = np.repeat(np.cumsum(sizes), sizes)
        start = stop - np.repeat(sizes, sizes)
        total, at = np.concatenate([[0], np.cumsum(scores, dtype=float)]), np.arange(len(scores))
        low, high = np.maximum(at - self.radius, start), np.minimum(at + self.radius + 1, stop)
        near = (total[high] - total[low]) / (high - low)
        sentence = np.concatenate([words.sentence for words in answers])
        sentence += start * (1 + sentence.max(initial=0))  # so that no two answers share one
        return near + self.sentence_share * (group_means(scores, sentence) - near)

    def flags(self, scores: PerWord, words: Words, answer: float | None = None) -> Bool[np.ndarray, " word"]:
        """Returns which words are flagged. `answer` is the score of the whole answer, if there is one."""
        smooth = self.smooth(scores, words)
        if answer is None:
            return (smooth >= self.threshold) & (smooth >= self.peak).any()
        flags = (smooth >= min(self.threshold, smooth.max(initial=-np.inf) - MARGIN)) & (answer >= self.peak)
        for left, right in pairwise(runs(flags)):
            is_one_sentence = words.sentence[left.stop - 1] == words.sentence[right.start]
            if is_one_sentence and right.start - left.stop <= GAP:
                flags[left.stop : right.start] = True
        return flags


def runs(flags: Bool[np.ndarray, " word"]) -> list[slice]:
    """Returns the stretches of flagged words."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def tune(scores: Sequence[PerWord], answers: Answers, answer_scores: Sequence = ()) -> tuple[Rule, dict]:
    """Returns the rule with the best sum of span F1 and example F1, and those two, counted on whole words.

    Every answer must have a word. Scores that come with `answer_scores` are not smoothed.
    """
    owner = np.repeat(np.arange(len(answers)), list(map(len, scores)))
    length = np.concatenate([answer.words.end - answer.words.start + 1 for answer in answers])
    wrong = length * np.concatenate([answer.wrong for answer in answers])
    gold = np.bincount(owner, wrong)
    joined, tried = np.concatenate(scores), []
    for radius, share in product(RADII, SENTENCE_SHARES) if not answer_scores else [(0, 0.0)]:
        if radius and share == 1:
            continue
        smooth = Rule(radius, share).smooth(joined, *(answer.words for answer in answers))
        highest = np.maximum.reduceat(smooth, np.flatnonzero(np.diff(owner, prepend=-1)))
        gate = np.array(answer_scores) if answer_scores else highest
        summits = _cuts(gate)
        for threshold in _cuts(smooth):
            if not answer_scores:
                flagged, peaks = smooth >= threshold, np.unique(summits.clip(threshold))
            else:
                flagged, peaks = smooth >= np.minimum(threshold, highest - MARGIN)[owner], summits
            passes = gate >= peaks[:, None]
            hit, said = (np.bincount(owner[flagged], size[flagged], len(gold)) for size in (wrong, length))
            span = 2 * (passes @ hit) / (passes @ said + gold.sum())
            example = 2 * (passes & (gold > 0)).sum(1) / (passes.sum(1) + (gold > 0).sum())
            at = (span + example).argmax()
            tried.append((Rule(radius, share, float(threshold), float(peaks[at])), span[at], example[at]))
    rule, span_f1, example_f1 = max(tried, key=lambda entry: entry[1] + entry[2])
    return rule, {"span_f1": float(span_f1), "example_f1": float(example_f1)}


def _cuts(values: Float[np.ndarray, " value"]) -> Float[np.ndarray, " cut"]:
    """Returns the thresholds to try. Each lies midway between two values, where rounding cannot matter."""
    distinct = np.unique(values.round(6))
    below = np.concatenate([[distinct[0] - 1], (distinct[1:] + distinct[:-1]) / 2])
    quantiles = np.quantile(values.round(6), 1 - _CUTS, method="lower")
    return np.unique(below[np.searchsorted(distinct, quantiles)])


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
