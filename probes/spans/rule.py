"""From a score for each word to spans: smoothing and thresholds, and their choice on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from jaxtyping import Bool, Float

from probes.spans.readings import Reading, Scores
from probes.spans.text.words import Words, group_means

RADII = (0, 1, 2, 4, 8)
SENTENCE_SHARES = (0.0, 0.5, 1.0)
# An answer that is wrong by its own score has a span: at least the words this near its highest log-odds.
MARGIN = 0.7
GAP = 3  # Its spans are joined over this many words of a sentence, since nothing has smoothed their scores.
_CUTS = np.geomspace(0.0005, 1, 80)  # the shares of words, or of answers, that a threshold may let through


@dataclass(frozen=True)
class Rule:
    radius: int = 0  # a word's score is the mean over this many words to each side,
    sentence_share: float = 0.0  # blended with its sentence's mean.
    threshold: float = 0.0  # A word at or above this is flagged,
    peak: float = 0.0  # if its answer's score, or else that of its highest word, reaches this.

    def smooth(self, scores: Scores, *answers: Words) -> Scores:
        """`scores` are those of the answers' words, one answer after another."""
        sizes = list(map(len, answers))
        stop = np.repeat(np.cumsum(sizes), sizes)
        start = stop - np.repeat(sizes, sizes)
        total, at = np.concatenate([[0], np.cumsum(scores, dtype=float)]), np.arange(len(scores))
        low, high = np.maximum(at - self.radius, start), np.minimum(at + self.radius + 1, stop)
        near = (total[high] - total[low]) / (high - low)
        sentence = np.concatenate([words.sentence for words in answers])
        sentence += start * (1 + sentence.max(initial=0))  # so that no two answers share one
        return near + self.sentence_share * (group_means(scores, sentence) - near)

    def flags(self, scores: Scores, words: Words, answer: float | None = None) -> Bool[np.ndarray, " word"]:
        smooth = self.smooth(scores, words)
        if answer is None:
            return (smooth >= self.threshold) & (smooth >= self.peak).any()
        flags = (smooth >= min(self.threshold, smooth.max(initial=-np.inf) - MARGIN)) & (answer >= self.peak)
        for left, right in pairwise(runs(flags)):
            if (
                right.start - left.stop <= GAP
                and words.sentence[left.stop - 1] == words.sentence[right.start]
            ):
                flags[left.stop : right.start] = True
        return flags


def runs(flags: Bool[np.ndarray, " word"]) -> list[slice]:
    """The stretches of flagged words."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def tune(
    scores: Sequence[Scores], readings: Sequence[Reading], answers: Sequence[float] | None = None
) -> tuple[Rule, dict[str, float]]:
    """The rule with the best sum of span F1 and example F1, and those two, counted on whole words.

    Every reading has words. Scores that come with `answers` are a sequence model's, and are not smoothed.
    """
    answer = np.repeat(np.arange(len(readings)), list(map(len, scores)))
    length = np.concatenate([reading.words.end - reading.words.start + 1 for reading in readings])
    wrong = length * np.concatenate([reading.wrong for reading in readings])
    gold = np.bincount(answer, wrong)
    joined, tried = np.concatenate(scores), []
    for radius, share in product(RADII, SENTENCE_SHARES) if answers is None else [(0, 0.0)]:
        if radius and share == 1:
            continue
        smooth = Rule(radius, share).smooth(joined, *(reading.words for reading in readings))
        highest = np.maximum.reduceat(smooth, np.flatnonzero(np.diff(answer, prepend=-1)))
        gate = highest if answers is None else np.array(answers)
        summits = _cuts(gate)
        for threshold in _cuts(smooth):
            if answers is None:
                flagged, peaks = smooth >= threshold, np.unique(summits.clip(threshold))
            else:
                flagged, peaks = smooth >= np.minimum(threshold, highest - MARGIN)[answer], summits
            passes = gate >= peaks[:, None]
            hit, said = (np.bincount(answer[flagged], size[flagged], len(gold)) for size in (wrong, length))
            span = 2 * (passes @ hit) / (passes @ said + gold.sum())
            example = 2 * (passes & (gold > 0)).sum(1) / (passes.sum(1) + (gold > 0).sum())
            at = (span + example).argmax()
            tried.append((Rule(radius, share, float(threshold), float(peaks[at])), span[at], example[at]))
    rule, span_f1, example_f1 = max(tried, key=lambda entry: entry[1] + entry[2])
    return rule, {"span_f1": float(span_f1), "example_f1": float(example_f1)}


def _cuts(values: Float[np.ndarray, " value"]) -> Float[np.ndarray, " cut"]:
    """Each lies midway between two values, so that no rounding moves a tied word across it."""
    distinct = np.unique(values.round(6))
    below = np.concatenate([[distinct[0] - 1], (distinct[1:] + distinct[:-1]) / 2])
    return np.unique(
        below[np.searchsorted(distinct, np.quantile(values.round(6), 1 - _CUTS, method="lower"))]
    )
