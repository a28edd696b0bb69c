"""Precision, recall and F1 by example, by character, and by character with its category."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from taxonomy.errors import TaxonomyError
from taxonomy.samples import Sample, Span, check_offsets
from taxonomy.validation import located

if TYPE_CHECKING:
    import pandas as pd

ALL = "all"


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
    """Micro-averaged scores of `predicted[i]` against `gold[i].labels`. Overlapping spans count once."""
    return sum(_score_each(gold, predicted), Scores())


def score_table(gold: Sequence[Sample], predicted: Sequence[Sequence[Span]]) -> "pd.DataFrame":
    """Scores overall, per modality and per task, with synthetic samples never pooled with the others.

    The columns are `synthetic, modality, task, samples, level, precision, recall, f1, floor_f1`.
    `floor_f1` is what flagging every character scores, typed as the group's commonest category.
    A group whose gold spans lack categories has no `typed` row.
    """
    import pandas as pd

    each = _score_each(gold, predicted)
    groups = defaultdict(list)
    for index, sample in enumerate(gold):
        modality = sample.context_modality
        for group in {(ALL, ALL), (modality, ALL), (modality, sample.task_type)}:
            groups[bool(sample.metadata.get("synthetic")), *group].append(index)

    rows = []
    for key in sorted(groups, key=lambda key: (key[0], key[1], key[2] != ALL, key[2])):
        samples = [gold[index] for index in groups[key]]
        scores = sum((each[index] for index in groups[key]), Scores())
        floor = _floor(samples, scores)
        is_typed = all(span.category for sample in samples for span in sample.labels)
        for level in ("example", "span", "typed") if is_typed else ("example", "span"):
            counts = getattr(scores, level)
            figures = (counts.precision, counts.recall, counts.f1, getattr(floor, level).f1)
            rows.append((*key, len(samples), level, *figures))
    columns = ["synthetic", "modality", "task", "samples", "level", "precision", "recall", "f1", "floor_f1"]
    return pd.DataFrame(rows, columns=columns)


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
        counts = _characters(
            [span for span in gold if span.category == category],
            [span for span in predicted if span.category == category],
        )
        # Two spans without a category do not agree on one.
        typed += counts if category else Counts(0, counts.predicted, counts.gold)
    example = Counts(int(bool(gold and predicted)), int(bool(predicted)), int(bool(gold)))
    return Scores(example, _characters(gold, predicted), typed)


def _characters(gold: Sequence[Span], predicted: Sequence[Span]) -> Counts:
    in_gold, in_predicted = _covered(gold), _covered(predicted)
    return Counts(in_gold + in_predicted - _covered([*gold, *predicted]), in_predicted, in_gold)


def _covered(spans: Iterable[Span]) -> int:
    """The number of characters inside at least one span."""
    total = reached = 0
    for start, end in sorted((span.start, span.end) for span in spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _floor(samples: Sequence[Sample], scores: Scores) -> Scores:
    """What flagging every character would score. The gold counts are those of any other prediction."""
    answers = sum(bool(sample.answer) for sample in samples)
    characters = sum(len(sample.answer) for sample in samples)
    by_category: Counter[str | None] = Counter()
    for sample in samples:
        for category in {span.category for span in sample.labels}:
            by_category[category] += _covered(span for span in sample.labels if span.category == category)
    return Scores(
        Counts(scores.example.gold, answers, scores.example.gold),
        Counts(scores.span.gold, characters, scores.span.gold),
        Counts(max(by_category.values(), default=0), characters, scores.typed.gold),
    )
