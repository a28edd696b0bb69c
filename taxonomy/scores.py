"""Precision, recall and F1 by example, by character, and by character with its category."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import pandas as pd

from taxonomy.samples import Sample, Span, TaxonomyError, check_offsets, located

ALL, _ANY = "all", "any category"
LEVELS = ("example", "span", "typed")


@dataclass(frozen=True)
class Counts:
    """The counts behind a precision, a recall and an F1. A ratio over nothing is 0.

    Attributes
    ----------
    overlap
        The units, such as characters, that were flagged rightly.
    predicted
        Those that were flagged.
    gold
        Those that should have been.

    Examples
    --------
    >>> Counts(overlap=1, predicted=2, gold=4).recall
    0.25
    """

    overlap: int = 0
    predicted: int = 0
    gold: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.overlap + other.overlap, self.predicted + other.predicted, self.gold + other.gold)

    @property
    def precision(self) -> float:
        """The share of the flagged units that should have been flagged."""
        return self.overlap / self.predicted if self.overlap else 0.0

    @property
    def recall(self) -> float:
        """The share of the units to be flagged that were."""
        return self.overlap / self.gold if self.overlap else 0.0

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.overlap / (self.predicted + self.gold) if self.overlap else 0.0


@dataclass(frozen=True)
class Scores:
    """How well predicted spans match the true ones, at three levels. The scores of parts add up with `+`.

    Attributes
    ----------
    example
        Counts of samples that have any span.
    span
        Counts of characters.
    typed
        Counts of characters together with their category.

    Examples
    --------
    >>> score(gold, detector.detect(gold)).span.f1
    """

    example: Counts = Counts()
    span: Counts = Counts()
    typed: Counts = Counts()

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.example + other.example, self.span + other.span, self.typed + other.typed)

    def _repr_html_(self) -> str:
        levels = vars(self).items()
        figures = {level: (counts.precision, counts.recall, counts.f1) for level, counts in levels}
        return pd.DataFrame(figures, index=["precision", "recall", "f1"]).T.to_html(float_format="%.3f")


def score(gold: Sequence[Sample], predicted: Sequence[Sequence[Span]]) -> Scores:
    """Scores predicted spans against the true ones. Counts are summed over samples; overlaps count once.

    Parameters
    ----------
    gold
        The samples, with their true spans in `labels`.
    predicted
        A list of spans for each sample, in the same order.

    Returns
    -------
    Scores
        The `example`, `span` and `typed` counts, each with its `precision`, `recall` and `f1`.

    Examples
    --------
    >>> score(gold, detector.detect(gold)).span.f1
    """
    return sum(_score_each(gold, predicted), Scores())


def score_table(gold: Sequence[Sample], predicted: Sequence[Sequence[Span]]) -> pd.DataFrame:
    """Scores predicted spans overall, for each modality and for each task. Synthetic samples stand apart.

    Parameters
    ----------
    gold, predicted
        As in `score`.

    Returns
    -------
    DataFrame
        The columns are `synthetic, modality, task, samples, level, precision, recall, f1, floor_f1`.
        `floor_f1` is what flagging every character scores, typed as the group's commonest category.
        A group whose gold spans lack categories has no `typed` row.

    Examples
    --------
    >>> score_table(gold, detector.detect(gold)).query("level == 'span'")
    """
    each, rows = _score_each(gold, predicted), []
    for key, indices in score_groups(gold).items():
        samples, scores = [gold[index] for index in indices], sum((each[i] for i in indices), Scores())
        category = commonest_category(samples)
        floor = score(samples, [flag_everything(sample, category) for sample in samples])
        is_typed = all(span.category for sample in samples for span in sample.labels)
        for level in LEVELS if is_typed else LEVELS[:2]:
            counts = getattr(scores, level)
            figures = (counts.precision, counts.recall, counts.f1, getattr(floor, level).f1)
            rows.append((*key, len(samples), level, *figures))
    columns = ["synthetic", "modality", "task", "samples", "level", "precision", "recall", "f1", "floor_f1"]
    return pd.DataFrame(rows, columns=columns)


def score_groups(samples: Sequence[Sample]) -> dict[tuple[bool, str, str], list[int]]:
    """Returns the indices of the samples that are scored together, by (synthetic, modality, task)."""
    groups = defaultdict(list)
    for index, sample in enumerate(samples):
        modality = sample.context_modality
        for group in {(ALL, ALL), (modality, ALL), (modality, sample.task_type)}:
            groups[sample.synthetic, *group].append(index)
    return {key: groups[key] for key in sorted(groups, key=lambda key: (*key[:2], key[2] != ALL, key[2]))}


def commonest_category(samples: Sequence[Sample]) -> str | None:
    """Returns the category whose spans cover most characters."""
    covered: Counter[str | None] = Counter()
    for sample in samples:
        for category in dict.fromkeys(span.category for span in sample.labels):
            covered[category] += _characters(sample.labels, category).bit_count()
    return max(covered, key=covered.__getitem__, default=None)


def flag_everything(sample: Sample, category: str | None) -> list[Span]:
    """Returns one span over the whole answer. Its scores are the floor under any detector's."""
    return [Span(start=0, end=len(sample.answer), category=category)] if sample.answer else []


def _score_each(gold: Sequence[Sample], predicted: Sequence[Sequence[Span]]) -> list[Scores]:
    if len(gold) != len(predicted):
        raise TaxonomyError(f"There are {len(predicted)} predictions for {len(gold)} gold samples.")
    each = []
    for number, (sample, spans) in enumerate(zip(gold, predicted, strict=True), 1):
        with located(f"prediction {number}"):
            check_offsets(spans, sample.answer)
        each.append(_score_one(sample.labels, spans))
    return each


def _score_one(gold: Sequence[Span], predicted: Sequence[Span]) -> Scores:
    def counts(category: str | None) -> Counts:
        true, said = _characters(gold, category), _characters(predicted, category)
        # Two spans without a category do not agree on one.
        return Counts((true & said).bit_count() if category else 0, said.bit_count(), true.bit_count())

    typed = sum(map(counts, {span.category for span in (*gold, *predicted)}), Counts())
    example = Counts(int(bool(gold and predicted)), int(bool(predicted)), int(bool(gold)))
    return Scores(example, counts(_ANY), typed)


def _characters(spans: Sequence[Span], category: str | None) -> int:
    """Returns the characters in the spans of a category, or of `_ANY`, as a number with a bit for each."""
    return reduce(or_, ((1 << s.end) - (1 << s.start) for s in spans if category in (_ANY, s.category)), 0)
