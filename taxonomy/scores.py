"""Precision, recall and F1 by example, by character, and by character with its category."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from taxonomy.errors import TaxonomyError, located
from taxonomy.samples import Sample, Span, check_offsets

if TYPE_CHECKING:
    import pandas as pd

ALL = "all"
LEVELS = ("example", "span", "typed")


@dataclass(frozen=True)
class Counts:
    """How many units were flagged rightly, flagged at all, and to be flagged. A ratio over nothing is 0."""

    overlap: int = 0
    predicted: int = 0
    gold: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.overlap + other.overlap, self.predicted + other.predicted, self.gold + other.gold)

    @property
    def precision(self) -> float:
        return self.overlap / self.predicted if self.overlap else 0.0

    @property
    def recall(self) -> float:
        return self.overlap / self.gold if self.overlap else 0.0

    @property
    def f1(self) -> float:
        return 2 * self.overlap / (self.predicted + self.gold) if self.overlap else 0.0


@dataclass(frozen=True)
class Scores:
    """Counts of samples, of characters, and of (character, category) pairs. Scores of parts add up."""

    example: Counts = Counts()
    span: Counts = Counts()
    typed: Counts = Counts()

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.example + other.example, self.span + other.span, self.typed + other.typed)


def score(gold: Sequence[Sample], predicted: Sequence[Sequence[Span]]) -> Scores:
    """Scores predicted spans against the true ones. Counts are summed over samples; overlaps count once.

    Parameters
    ----------
    gold : the samples, with their true spans in `labels`.
    predicted : a list of spans for each sample, in the same order.

    Returns
    -------
    The `example`, `span` and `typed` counts, each with its `precision`, `recall` and `f1`.

    Examples
    --------
    >>> score(gold, detector.detect(gold)).span.f1
    """
    return sum(_score_each(gold, predicted), Scores())


def score_table(gold: Sequence[Sample], predicted: Sequence[Sequence[Span]]) -> "pd.DataFrame":
    """Returns the scores overall, per modality and per task. Synthetic samples stand apart.

    The columns are `synthetic, modality, task, samples, level, precision, recall, f1, floor_f1`.
    `floor_f1` is what flagging every character scores, typed as the group's commonest category.
    A group whose gold spans lack categories has no `typed` row.
    """
    import pandas as pd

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
            covered[category] += _covered(span for span in sample.labels if span.category == category)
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
    typed = Counts()
    for category in {span.category for span in (*gold, *predicted)}:
        true, said = ([span for span in spans if span.category == category] for spans in (gold, predicted))
        counts = _characters(true, said)
        # Two spans without a category do not agree on one.
        typed += counts if category else Counts(0, counts.predicted, counts.gold)
    example = Counts(int(bool(gold and predicted)), int(bool(predicted)), int(bool(gold)))
    return Scores(example, _characters(gold, predicted), typed)


def _characters(gold: Sequence[Span], predicted: Sequence[Span]) -> Counts:
    in_gold, in_predicted = _covered(gold), _covered(predicted)
    return Counts(in_gold + in_predicted - _covered([*gold, *predicted]), in_predicted, in_gold)


def _covered(spans: Iterable[Span]) -> int:
    """Returns the number of characters inside at least one span."""
    total = reached = 0
    for start, end in sorted((span.start, span.end) for span in spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
