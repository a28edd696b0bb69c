"""How well a run's detector tells whether the model knew, among its wrong answers to held-out questions.

python -m benchmarks.if_wrong RUN
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pandas as pd
import torch

from experiments import Run
from experiments.guard.detectors import SOURCE, fit_detector, observe
from experiments.guard.reliability import calibration_error
from experiments.guard.rows import RunRows
from probes.guard.detection.files import DetectorFile
from probes.guard.detection.training import Observation
from probes.stats import binary_auroc, interval, resample_weights


def without_question(seen: Observation) -> Observation:
    """Returns the observation with the same state for every question, from which nothing can be learnt."""
    blank = {name: torch.ones_like(state) for name, state in seen.features.question.items()}
    return replace(seen, features=replace(seen.features, question=blank))


def scores(detectors: Sequence[DetectorFile], wrong: Sequence[Observation], position: str) -> Iterator[dict]:
    """Yields the figures of the detector without the question's state, and then of the one with it."""
    known, seed = np.array([seen.known for seen in wrong]), detectors[0].builder.seed
    weights = np.vstack([np.ones(len(wrong)), resample_weights([seen.row.id for seen in wrong], seed)])
    blind = detectors[0].predict([without_question(seen).features for seen in wrong], position)
    found = {"without": blind, "with": detectors[1].predict([seen.features for seen in wrong], position)}
    for name, probabilities in found.items():
        area = binary_auroc(probabilities[:, 3], known, weights)
        lead = area - binary_auroc(blind[:, 3], known, weights)
        yield {
            "position": position,
            "question": name,
            "wrong": len(wrong),
            "known": known.sum(),
            "AUROC": area[0],
            "interval": interval(area[1:]).round(2),
            "lead": interval(lead[1:]).round(3),
            "calibration error": calibration_error(probabilities[:, 3], known),
            "mean": probabilities[:, 3].mean(),
            "HK+ likeliest": (probabilities[known, :3].argmax(1) == 1).sum(),
        }


@click.command(help=__doc__)
@click.argument("folder", type=Path)
def main(folder: Path) -> None:
    with Run(folder) as run:
        rows = RunRows(run)
        training = observe(run, taught := rows.training(), [SOURCE] * len(taught))
        tested = observe(run, rows.testing())
        click.echo(table(rows, training, tested).round(3).to_string(index=False))


def table(rows: RunRows, training: Sequence[Observation], tested: Sequence[Observation]) -> pd.DataFrame:
    """Scores all the test rows, and then those of each setting that has answers of both kinds."""
    detectors = [fit_detector(rows, seen)[0] for seen in (list(map(without_question, training)), training)]
    wrong = [seen for seen in tested if seen.row.verdict == "wrong" and seen.known is not None]
    groups = {"all": wrong} | {name: [s for s in wrong if s.row.setting == name] for name in rows.settings}
    return pd.DataFrame(
        {"prompts": name} | found
        for name, group in groups.items()
        if len({seen.known for seen in group}) == 2
        for position in ("pre", "post")
        for found in scores(detectors, group, position)
    )


if __name__ == "__main__":
    main()
