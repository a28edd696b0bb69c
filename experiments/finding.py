"""What an experiment gives back."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from probes.sweeps.results import Results


@dataclass
class Finding:
    """`table` is tidy, with `model` and `dataset` first. `sentences` say what can be believed."""

    name: str
    about: str
    table: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["model", "dataset", "metric", "value"]), repr=False
    )
    sentences: list[str] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    # Per run's title: a sweep that the report draws itself, and the column that tells its curves apart.
    sweeps: list[tuple[str, Results, str]] = field(default_factory=list, repr=False)
