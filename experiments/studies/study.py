"""`Study`: runs side by side, and a folder for what the experiments find."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.runs.config import run_names
from experiments.runs.run import Run
from wack_lens.hashing import shuffled
from wack_lens.labels.rows import LabelRow

# How many questions an experiment asks the model again: for logit-lens, of each class; for
# mitigation, in each trial.
SAMPLES = {"stability": 1000, "spectrum": 2000, "logit-lens": 200, "mitigation": 1000, "patching": 100}
REPAIR_STEPS_PER_QUESTION = 3  # so that a small sample also means a short training


@dataclass
class Study:
    """What every experiment is given. `generator` invents wrong answers, and `samples` replace `SAMPLES`."""

    runs: Sequence[Run]
    folder: Path
    generator: str | None = None
    samples: Mapping[str, int] = field(default_factory=dict)

    def grouped(self, by: str) -> dict[str, list[Run]]:
        """Returns the runs of each "model", or of each "dataset"."""
        groups = defaultdict(list)
        for run in self.runs:
            groups[names_of(run)[by]].append(run)
        return groups

    def sample(self, experiment: str, run: Run, rows: Iterable[LabelRow]) -> list[LabelRow]:
        """Returns the seeded sample of `rows` that an experiment asks the model again."""
        size = {**SAMPLES, **self.samples}[experiment]
        return shuffled(rows, run.seed, "sample", name=lambda row: row.id)[:size]


def names_of(run: Run) -> dict[str, str]:
    """Returns the `model` and `dataset` columns that stand for a run in a table."""
    return dict(zip(("model", "dataset"), run_names(run.options), strict=True))


def tidy(records: Iterable[Mapping[str, Any]], keys: Sequence[str]) -> pd.DataFrame:
    """Returns a table with one value a row. Every entry of a record that is not among `keys` is a metric."""
    rows = [
        {**{key: record[key] for key in keys}, "metric": metric, "value": value}
        for record in records
        for metric, value in record.items()
        if metric not in keys
    ]
    return pd.DataFrame(rows, columns=[*keys, "metric", "value"])
