"""A sample as a back end has read it, and what a trained scorer makes of that."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from probes.spans.text.words import Words, read_words
from taxonomy import Sample
from wack_lens.hashing import digest

Scores = Float[np.ndarray, " word"]
Pair = tuple[str, str | None]  # a category and a subcategory


@dataclass(frozen=True)
class Reading:
    """Each back end adds its features."""

    sample: Sample
    words: Words

    @property
    def source(self) -> str:
        return source_of(self.sample)

    @cached_property
    def wrong(self) -> Bool[np.ndarray, " word"]:
        return np.any([np.zeros(len(self.words), bool), *map(self.words.inside, self.sample.labels)], axis=0)

    def wrong_pairs(self) -> list[Pair]:
        """The label of each wrong word. Where spans overlap, the first listed decides."""
        covers = [(self.words.inside(span), span) for span in self.sample.labels]
        spans = [next(span for inside, span in covers if inside[word]) for word in np.flatnonzero(self.wrong)]
        return [(str(span.category), span.subcategory) for span in spans]

    def untrained_scores(self) -> dict[str, Scores]:
        """What the back end's model says with no probe on it, by the name that it gets as a baseline."""
        return {}

    def evidence(self, words: slice, category: str) -> str | None:
        """The passage of the context that bears most on these words, which are a fault of `category`."""
        return None


class Judgement(NamedTuple):
    words: Scores  # the log-odds that each word is wrong
    kinds: Float[np.ndarray, "word pair"]  # the probability of each pair, if it is
    answer: float | None = None  # the log-odds that anything is wrong, from a scorer that has its own


def context_of(sample: Sample) -> str:
    return sample.context or sample.prompt


def source_of(sample: Sample) -> str:
    return str(sample.metadata.get("source_id") or digest(context_of(sample)))


def words_of(sample: Sample) -> Words:
    return read_words(sample.answer, f"{context_of(sample)}\n{sample.question or ''}")


def group_of(sample: Sample) -> tuple[bool, str]:
    """Samples whose scores may be pooled: of one modality, and all synthetic or all real."""
    return bool(sample.metadata.get("synthetic")), sample.context_modality
