"""Measures and trains the built-in span detector. Each step keeps the model's features, and resumes.

python -m training.spans --ragtruth samples/ragtruth --markdown DOCS scores labels weights
"""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import pandas as pd

from experiments.report.spans import show_scores
from probes.spans.answers import EncodedAnswer
from probes.spans.backend import Backend
from probes.spans.detector import BUILTIN_FILE, SpanDetector
from probes.spans.entailment.backend import EntailmentBackend
from probes.spans.evaluation.comparison import Fold, hold_out, predict, score_methods
from probes.spans.labels import AnswerSpan, make_labels, retyped
from probes.spans.scope import Scope
from probes.splits import fold_of
from probes.stats import interval, resample_weights
from taxonomy import Taxonomy, read_samples
from training.span_samples import all_samples, development_sources, first_sources

FOLDS, SEED = 5, 0
HELD_OUT = (
    "fabricated_reference/identifier",
    "contradiction/value",
    "unsupported_addition/behavior",
    "contradiction/numerical",
    "contradiction/temporal",
    "contradiction/entity",
    "contradiction/relational",
    "unsupported_addition/claim",
    "fabricated_reference/section",
)
# Under names that the taxonomy lacks, so that nothing but the description says what they mean.
RAGTRUTH_LABELS = {
    "conflict": "contradicts the source text",
    "baseless": "adds information that the source text does not mention",
}
_PATH = click.Path(path_type=Path)


@click.command(help=__doc__)
@click.argument("steps", nargs=-1, required=True, type=click.Choice(["scores", "labels", "weights"]))
@click.option("--ragtruth", type=_PATH, required=True, help="RAGTruth, as apply-taxonomy writes it.")
@click.option("--markdown", type=_PATH, multiple=True, required=True, help="A folder of documentation.")
@click.option("--out", type=_PATH, default="runs/builtin-spans", show_default=True)
@click.option("--sources", type=click.IntRange(FOLDS), help="Read only so many sources of each task.")
@click.option("--device")
@click.option("--dtype")
def main(
    steps: Sequence[str],
    ragtruth: Path,
    markdown: Sequence[Path],
    out: Path,
    sources: int | None,
    device: str | None,
    dtype: str | None,
) -> None:
    samples = all_samples(read_samples(ragtruth), markdown)
    development = development_sources(samples)
    samples = first_sources(samples, sources or len(samples), development)
    backend = EntailmentBackend(None, device=device, dtype=dtype)
    pooled = [sample.model_copy(update={"split": "train"}) for sample in samples]
    answers = backend.encode(pooled, out, progress=True)
    if "scores" in steps:
        found, _ = predict(backend, answers, folds(answers, development), SEED, None, True)
        table = score_methods(pooled, found, SEED)
        table.to_csv(out / "scores.csv", index=False)
        show_scores(table)
    if "labels" in steps:
        training, tested = folds(answers, development, 2)[0]  # a fit for each label is slow enough
        synthetic = [n for n in tested if answers[n].sample.dataset != "ragtruth"]
        table = hold_out(backend, answers, [(training, synthetic)], HELD_OUT, Taxonomy(), SEED)
        real = conflict_or_baseless(backend, training, [answers[n] for n in tested])
        for name, result in (("held_out.csv", table), ("conflict_or_baseless.csv", real)):
            result.to_csv(out / name, index=False)
            click.echo(result.round(3).to_string(index=False))
    if "weights" in steps:
        SpanDetector(backend, backend.fit(answers, SEED), Scope.of(samples)).save(BUILTIN_FILE)


def folds(answers: Sequence[EncodedAnswer], development: set[str], count: int = FOLDS) -> list[Fold]:
    """Returns the folds. The development sources, on which every choice was made, are never scored."""
    homes = [None if a.source in development else fold_of(a.source, count, SEED) for a in answers]
    return [
        (
            [answer for answer, home in zip(answers, homes, strict=True) if home != fold],
            [number for number, home in enumerate(homes) if home == fold],
        )
        for fold in range(count)
    ]


def conflict_or_baseless(
    backend: Backend, training: Sequence[EncodedAnswer], tested: Sequence[EncodedAnswer]
) -> pd.DataFrame:
    """Types RAGTruth's spans from two descriptions, with detectors trained with and without its labels."""
    golds = [
        AnswerSpan(answer, span)
        for answer in tested
        for span in answer.sample.labels
        if answer.sample.dataset == "ragtruth" and answer.words.inside(span).any()
    ]
    labels = make_labels(RAGTRUTH_LABELS, None)
    affinities = backend.affinities(labels, golds)
    is_conflict = np.array(["Conflict" in gold.span.label for gold in golds])
    commonest = is_conflict == (is_conflict.mean() > 0.5)
    weights = resample_weights([gold.answer.source for gold in golds], SEED)
    synthetic = [answer for answer in training if answer.sample.dataset != "ragtruth"]
    rows = []
    for name, trained_on in (("synthetic faults alone", synthetic), ("all", training)):
        said = retyped(backend.fit(trained_on, SEED), golds, labels, affinities)
        right = np.array([span.subcategory == "conflict" for span in said]) == is_conflict
        accuracy, guess = (weights @ hits / weights.sum(1) for hits in (right, commonest))
        figures = (right.mean(), *interval(accuracy), commonest.mean(), *interval(accuracy - guess))
        rows.append((name, len(golds), *figures))
    columns = ["trained_on", "spans", "accuracy", "low", "high", "commonest_class", "gap_low", "gap_high"]
    return pd.DataFrame(rows, columns=columns)


if __name__ == "__main__":
    main()
