"""A trained scorer with its rule, which together turn a reading into typed spans."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float
from scipy.special import expit
from torch import Tensor

from probes.spans.readings import Judgement, Pair, Reading
from probes.spans.rule import Rule, runs
from probes.spans.scope import modality_of
from taxonomy import Sample, Span, Taxonomy, TaxonomyError
from wack_lens.errors import WackError

SHORT_PROSE = 60  # words, punctuation included


class Scorer(Protocol):
    def __call__(self, reading: Any) -> Judgement:
        """Takes a reading of its own back end, with at least one word."""

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and header fields from which its back end's `restore` makes it again."""


@dataclass(frozen=True)
class Fit:
    scorer: Scorer
    pairs: list[Pair]
    rule: Rule
    trials: list[dict]  # each candidate that validation saw, in order
    rules: dict[str, Rule] = field(default_factory=dict)  # they replace `rule` for a `genre_of`

    def rule_for(self, reading: Reading) -> Rule:
        return self.rules.get(genre_of(reading), self.rule)

    def judge(self, reading: Reading) -> Judgement:
        if not len(reading.words):
            return Judgement(np.zeros(0), np.zeros((0, len(self.pairs))))
        return self.scorer(reading)

    def spans(self, reading: Reading) -> list[Span]:
        judgement, words, rule = self.judge(reading), reading.words, self.rule_for(reading)
        chance = expit(rule.smooth(judgement.words, words))
        found = []
        for run in runs(rule.flags(judgement.words, words, judgement.answer)):
            start, end = int(words.start[run][0]), int(words.end[run][-1])
            shares = judgement.kinds[run].mean(0)
            categories = self.category_shares(shares)
            _, _, (category, subcategory) = max(
                ((categories[pair[0]], share, pair) for pair, share in zip(self.pairs, shares, strict=True)),
                key=lambda option: option[:2],
            )
            evidence = reading.evidence(run, category)
            found.append(
                Span(
                    start=start,
                    end=end,
                    text=reading.sample.answer[start:end],
                    confidence=float(chance[run].max()),
                    category=category,
                    subcategory=subcategory,
                    **({} if evidence is None else {"evidence": evidence}),
                )
            )
        return found

    def category_shares(self, shares: Float[np.ndarray, " pair"]) -> dict[str, float]:
        total: dict[str, float] = defaultdict(float)
        for (category, _), share in zip(self.pairs, shares, strict=True):
            total[category] += share
        return total


def genre_of(reading: Reading) -> str:
    """Faults are vague and rare in a long text and sharp in a line of code, so no threshold suits both."""
    modality = modality_of(reading.sample)
    return "short prose" if modality == "prose" and len(reading.words) < SHORT_PROSE else modality


def check_types(samples: Sequence[Sample], taxonomy: Taxonomy | None) -> None:
    """The detector answers only with pairs that it was trained on, so those must be valid."""
    taxonomy = taxonomy or Taxonomy()
    for pair in {(span.category, span.subcategory) for sample in samples for span in sample.labels}:
        if pair[0] is None:
            raise WackError("Some spans have no category; convert the samples with apply-taxonomy first.")
        try:
            taxonomy.describe(pair[0], pair[1])
        except TaxonomyError as error:
            raise WackError(f"A span's label is not in the taxonomy: {error}") from None
