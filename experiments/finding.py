"""What an experiment gives back."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from probes.sweeps.results import Results

_COLUMNS = ["model", "dataset", "metric", "value"]


@dataclass
class Finding:
    """The result of one experiment, over all the runs of a study.

    Attributes
    ----------
    name
        The experiment's name.
    about
        The question that it asks.
    table
        One value a row, with `model` and `dataset` as the first columns.
    sentences
        What was found, in words.
    figures
        The pictures that it wrote.
    sweeps
        For each run that was probed: its title, its results, and the column that tells the curves of one
        panel apart. The report draws these itself.

    Examples
    --------
    >>> run_study("studies/laptop.toml", "runs/laptop")["transfer"].table
    """

    name: str
    about: str
    table: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_COLUMNS), repr=False)
    sentences: list[str] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    sweeps: list[tuple[str, Results, str]] = field(default_factory=list, repr=False)
