"""Do models know the same questions, and miss the same ones? Jaccard and agreement, each beside chance."""

from collections.abc import Iterator, Set
from itertools import combinations
from math import nan

import pandas as pd

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.figures import draw_matrix, panels
from experiments.studies.study import Study, names_of, tidy
from probes.stats import share


def likeness(first: Set[str], second: Set[str], among: int | None) -> dict[str, float]:
    """Chance is for independent sets of the same sizes, and needs the number of questions `among`."""
    both, either = len(first & second), len(first | second)
    found = {"first_size": len(first), "second_size": len(second), **_with_interval("jaccard", both, either)}
    if not among:
        return found
    p, q = len(first) / among, len(second) / among
    return found | {
        "jaccard_chance": p * q / (p + q - p * q) if either else nan,
        **_with_interval("agreement", among - either + both, among),
        "agreement_chance": p * q + (1 - p) * (1 - q),
        "questions": among,
    }


def _with_interval(name: str, hits: int, total: int) -> dict[str, float]:
    return {key.replace("share", name): value for key, value in share(hits, total).items() if key != "rows"}


def _described(found: dict[str, float]) -> str:
    parts = [f"sets of {found['first_size']:,} and {found['second_size']:,}"]
    for name in (name for name in ("jaccard", "agreement") if name in found):
        chance = f", chance {found[f'{name}_chance']:.2f}" if f"{name}_chance" in found else ""
        parts.append(
            f"{name} {found[name]:.2f} ({found[f'{name}_low']:.2f} to {found[f'{name}_high']:.2f}{chance})"
        )
    return ", ".join(parts)


def measure(study: Study, finding: Finding) -> None:
    records = []
    for dataset, runs in study.grouped("dataset").items():
        whole = [run for run in runs if not _lacks(run, "correct", "hk_plus")]
        finding.sentences += [
            f"{run.title}: its known questions were not all imported." for run in runs if run not in whole
        ]
        for first, second in combinations(whole, 2):
            pair = {
                "model": names_of(first)["model"],
                "dataset": dataset,
                "other_model": names_of(second)["model"],
            }
            for name, found in _compare(first, second):
                records.append({**pair, "set": name, **found})
                finding.sentences.append(
                    f"{pair['model']} and {pair['other_model']} on {dataset}, {name}: {_described(found)}."
                )
    finding.table = tidy(records, ["model", "dataset", "other_model", "set"])
    if records:
        _draw(finding, study, pd.DataFrame(records))
    else:
        finding.sentences.append("Overlap needs two models on the same questions.")


def _lacks(run: Run, *labels: str) -> bool:
    return any(("bad_shots", label) in run.missing for label in labels)


def _compare(*pair: Run) -> Iterator[tuple[str, dict[str, float]]]:
    asked = [{row.id for row in run.labels} for run in pair]
    # Without its unknown questions, an import does not say what was asked, and absent means unknown.
    partial = any(_lacks(run, "hk_minus") for run in pair)
    common = asked[0] | asked[1] if partial else asked[0] & asked[1]
    known = [{row.id for row in run.labels if row.known} & common for run in pair]
    yield "known", likeness(known[0], known[1], None if partial else len(common))
    shared = known[0] & known[1]
    for setting in (name for name in pair[0].labels.settings if name in pair[1].labels.settings):
        missed = [
            {
                id
                for id, row in run.labels.under(setting).items()
                if row.label == "hk_plus" and not row.refused
            }
            & shared
            for run in pair
        ]
        yield f"hk_plus under {setting}", likeness(missed[0], missed[1], len(shared))


def _draw(finding: Finding, study: Study, table: pd.DataFrame) -> None:
    """As in the paper, one data set lies above the diagonal and the next below it."""
    models, datasets = (
        list(dict.fromkeys([*table["model"], *table["other_model"]])),
        list(table["dataset"].unique()),
    )
    matrices = {}
    for halves in (datasets[at : at + 2] for at in range(0, len(datasets), 2)):
        sides = ", ".join(f"{name} {side}" for name, side in zip(halves, ("above", "below"), strict=False))
        for name, rows in table[table["dataset"].isin(halves)].groupby("set", sort=False):
            matrix = matrices[f"Jaccard: {name}\n{sides}"] = pd.DataFrame(nan, models, models)
            for row in rows.to_dict("records"):
                cell = sorted(
                    (row["model"], row["other_model"]), key=models.index, reverse=row["dataset"] != halves[0]
                )
                matrix.loc[cell[0], cell[1]] = row["jaccard"]
    with panels(finding, study, list(matrices), columns=2, size=(5.2, 3.4)) as axes:
        for axis, matrix in zip(axes, matrices.values(), strict=True):
            draw_matrix(axis, matrix)
