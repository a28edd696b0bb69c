"""Do models know the same questions, and miss the same ones? Jaccard and agreement, beside chance."""

from collections.abc import Iterator, Set
from itertools import combinations
from math import nan

import pandas as pd

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.figures import draw_matrices
from experiments.studies.study import Study, names_of, tidy
from probes.stats import share
from wack_lens.labels.counts import flips_of


def measure(study: Study, finding: Finding) -> None:
    records = []
    for dataset, runs in study.grouped("dataset").items():
        whole = [run for run in runs if not _lacks(run, "correct", "hk_plus")]
        for run in (run for run in runs if run not in whole):
            finding.sentences.append(f"{run.title}: its known questions were not all imported.")
        for pair in combinations(whole, 2):
            first, second = (names_of(run)["model"] for run in pair)
            for name, found in _compare(*pair):
                key = {"model": first, "dataset": dataset, "other_model": second, "set": name}
                records.append({**key, **found})
                finding.sentences.append(f"{first} and {second} on {dataset}, {name}: {_described(found)}.")
    finding.table = tidy(records, ["model", "dataset", "other_model", "set"])
    draw_matrices(finding, study, _matrices(records), low=0)
    if not records:
        finding.sentences.append("Overlap needs two models on the same questions.")


def likeness(first: Set[str], second: Set[str], among: int | None) -> dict[str, float]:
    """Returns the Jaccard index of two sets of questions, and the share of questions on which they agree.

    The agreement and the chance levels need the number of questions that the sets are `among`. Chance is
    what independent sets of the same sizes would give.
    """
    both, either = len(first & second), len(first | second)
    found = {"first_size": len(first), "second_size": len(second), **_with_interval("jaccard", both, either)}
    if among:
        p, q = len(first) / among, len(second) / among
        found["jaccard_chance"] = p * q / (p + q - p * q) if either else nan
        found |= _with_interval("agreement", among - either + both, among)
        found |= {"agreement_chance": p * q + (1 - p) * (1 - q), "questions": among}
    return found


def _with_interval(name: str, hits: int, total: int) -> dict[str, float]:
    return {key.replace("share", name): value for key, value in share(hits, total).items() if key != "rows"}


def _described(found: dict[str, float]) -> str:
    parts = [f"sets of {found['first_size']:,} and {found['second_size']:,}"]
    for name in (name for name in ("jaccard", "agreement") if name in found):
        bounds = f"{found[f'{name}_low']:.2f} to {found[f'{name}_high']:.2f}"
        chance = f", chance {found[f'{name}_chance']:.2f}" if f"{name}_chance" in found else ""
        parts.append(f"{name} {found[name]:.2f} ({bounds}{chance})")
    return ", ".join(parts)


def _lacks(run: Run, *labels: str) -> bool:
    """Returns whether the run was imported without the file of one of these labels."""
    return any(("bad_shots", label) in run.missing for label in labels)


def _compare(*pair: Run) -> Iterator[tuple[str, dict[str, float]]]:
    """Yields the likeness of two runs' known questions, and then of their HK+ ones under each setting."""
    asked = [{row.id for row in run.labels} for run in pair]
    # Without its unknown questions, an import does not say what was asked, and absent means unknown.
    partial = any(_lacks(run, "hk_minus") for run in pair)
    common = asked[0] | asked[1] if partial else asked[0] & asked[1]
    known = [{row.id for row in run.labels if row.known} & common for run in pair]
    yield "known", likeness(known[0], known[1], None if partial else len(common))
    shared = known[0] & known[1]
    for setting in (name for name in pair[0].labels.settings if name in pair[1].labels.settings):
        first, second = (set(filter(flips_of(run.labels.under(setting)).get, shared)) for run in pair)
        yield f"hk_plus under {setting}", likeness(first, second, len(shared))


def _matrices(records: list[dict]) -> dict[str, pd.DataFrame]:
    """Returns the Jaccard matrices, with one data set above the diagonal and the next below it."""
    models = list(dict.fromkeys(record[key] for key in ("model", "other_model") for record in records))
    datasets = list(dict.fromkeys(record["dataset"] for record in records))
    matrices: dict[str, pd.DataFrame] = {}
    for record in records:
        figure, below = divmod(datasets.index(record["dataset"]), 2)
        sides = ", ".join(map(" ".join, zip(datasets[2 * figure :], ("above", "below"), strict=False)))
        matrix = matrices.setdefault(f"Jaccard: {record['set']}\n{sides}", pd.DataFrame(nan, models, models))
        row, column = sorted((record["model"], record["other_model"]), key=models.index, reverse=bool(below))
        matrix.loc[row, column] = record["jaccard"]
    return matrices
