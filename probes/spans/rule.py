"""Turns a score for each word into flags, by smoothing and thresholds that are chosen on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from jaxtyping import Bool, Float

from probes.spans.answers import Answers, PerWord
from probes.spans.text.words import Words, group_means

RADII = (0, 1, 2, 4, 8)
SENTENCE_SHARES = (0.0, 0.5, 1.0)
# For a scorer that also scores the whole answer. If that score is high enough, the answer must get a span,
# so the words within MARGIN of its highest log-odds are flagged. Such a scorer's words are not smoothed, so
# spans that are up to GAP words apart in one sentence are joined.
MARGIN, GAP = 0.7, 3
_CUTS = np.geomspace(0.0005, 1, 80)  # the shares of words, or of answers, that a threshold may let through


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
