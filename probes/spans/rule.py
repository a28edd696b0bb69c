"""From a score for each word to spans: smoothing and thresholds, and their choice on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from jaxtyping import Bool, Float

from probes.spans.reading import Reading
from probes.spans.words import Words, group_means

Scores = Float[np.ndarray, " word"]

RADII = (0, 1, 2, 4, 8)
SENTENCE_SHARES = (0.0, 0.5, 1.0)
_CUTS = np.geomspace(0.0005, 1, 80)  # the shares of words, or of answers, that a threshold may let through


@dataclass(frozen=True)
class Rule:
    radius: int = 0  # a word's score is the mean over this many words to each side,
    sentence_share: float = 0.0  # blended with its sentence's mean.
    threshold: float = 0.0  # A word at or above this is flagged,
    peak: float = 0.0  # if any word of its answer reaches this.

    def smooth(self, scores: Scores, *answers: Words) -> Scores:
        """`scores` are those of the answers' words, one answer after another."""
        sizes = list(map(len, answers))
        stop = np.repeat(np.cumsum(sizes), sizes)
        start = stop - np.repeat(sizes, sizes)
        total, at = np.concatenate([[0], np.cumsum(scores, dtype=float)]), np.arange(len(scores))
        low, high = np.maximum(at - self.radius, start), np.minimum(at + self.radius + 1, stop)
        near = (total[high] - total[low]) / (high - low)
        sentence = np.concatenate([own.sentence for own in answers])
        sentence += start * (1 + sentence.max(initial=0))  # so that no two answers share one
        return near + self.sentence_share * (group_means(scores, sentence) - near)

    def flags(self, scores: Scores, words: Words) -> Bool[np.ndarray, " word"]:
        smooth = self.smooth(scores, words)
        return (smooth >= self.threshold) & (smooth >= self.peak).any()


def runs(flags: Bool[np.ndarray, " word"]) -> list[slice]:
    """The stretches of flagged words."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def tune(scores: Sequence[Scores], readings: Sequence[Reading]) -> tuple[Rule, dict[str, float]]:
    """The rule with the best sum of span F1 and example F1, and those two, counted on whole words."""
    pairs = [(own, reading) for own, reading in zip(scores, readings, strict=True) if len(own)]
    answer = np.repeat(np.arange(len(pairs)), [len(own) for own, _ in pairs])
    length = np.concatenate([r.words.end - r.words.start + 1 for _, r in pairs])
    wrong = length * np.concatenate([reading.wrong for _, reading in pairs])
    positive = np.bincount(answer, wrong) > 0
    joined, tried = np.concatenate([own for own, _ in pairs]), []
    for radius, share in product(RADII, SENTENCE_SHARES):
        if radius and share == 1:
            continue
        smooth = Rule(radius, share).smooth(joined, *(reading.words for _, reading in pairs))
        highest = np.maximum.reduceat(smooth, np.flatnonzero(np.diff(answer, prepend=-1)))
        summits = _cuts(highest)
        for threshold in _cuts(smooth):
            flagged = np.flatnonzero(smooth >= threshold)
            peaks = np.unique(summits.clip(threshold))
            passes = highest >= peaks[:, None]
            hit, said = (
                passes @ np.bincount(answer[flagged], n[flagged], len(pairs)) for n in (wrong, length)
            )
            span = 2 * hit / (said + wrong.sum())
            example = 2 * (passes & positive).sum(1) / (passes.sum(1) + positive.sum())
            at = (span + example).argmax()
            tried.append((Rule(radius, share, float(threshold), float(peaks[at])), span[at], example[at]))
    rule, span_f1, example_f1 = max(tried, key=lambda entry: entry[1] + entry[2])
    return rule, {"span_f1": float(span_f1), "example_f1": float(example_f1)}


def _cuts(values: Scores) -> Scores:
    """Each lies midway between two values, so that no rounding moves a tied word across it."""
    distinct = np.unique(values.round(6))
    below = np.concatenate([[distinct[0] - 1], (distinct[1:] + distinct[:-1]) / 2])
    return np.unique(
        below[np.searchsorted(distinct, np.quantile(values.round(6), 1 - _CUTS, method="lower"))]
    )
