"""`Study`: runs side by side, and the tables and figures in which experiments give what they find."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from experiments.finding import Finding
from experiments.runs.config import run_names
from experiments.runs.run import Run
from probes.plots.style import COLOURS, MARKERS, SLANTED, add_legend, labelled, panel_figure
from wack_lens.hashing import shuffled
from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.settings import is_floor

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


@contextmanager
def panels(
    finding: Finding,
    study: Study,
    titles: Sequence[str],
    columns: int = 3,
    size: Sequence[float] = (3.9, 3.1),
) -> Iterator[list[Axes]]:
    """Yields an axis for each title, then saves the figure, with one legend, as the finding's.

    Without titles there is no figure, and one that an earlier study left is removed.
    """
    path = study.folder / f"{finding.name}.png"
    if not titles:
        yield []
        return path.unlink(missing_ok=True)
    with panel_figure(titles, columns, size, path) as (figure, axes):
        yield axes
        add_legend(figure, labelled(axes))
    finding.figures.append(path)


def draw_matrices(finding: Finding, study: Study, matrices: Mapping[str, pd.DataFrame], low: float) -> None:
    """Draws the finding's figure: a panel for each matrix, by its title. The colours run from `low` to 1."""
    with panels(finding, study, list(matrices), columns=2, size=(5.4, 3.6)) as axes:
        for axis, table in zip(axes, matrices.values(), strict=True):
            axis.imshow(table.to_numpy(float), cmap="Blues", vmin=low, vmax=1, aspect="auto")
            axis.set_xticks(range(table.shape[1]), table.columns, **SLANTED)
            axis.set(yticks=range(table.shape[0]), yticklabels=table.index, xlabel=table.columns.name)
            for (row, column), value in np.ndenumerate(table.to_numpy(float)):
                colour = "white" if value > low + 0.6 * (1 - low) else "black"
                text = "" if np.isnan(value) else f"{value:.2f}"
                axis.text(column, row, text, ha="center", va="center", color=colour, size=8)


def draw_shares(axis: Axes, x: Sequence, table: pd.DataFrame, name: str, number: int) -> None:
    """Draws the `number`th line of shares, with their intervals. `table` has the columns of `share`.

    A floor is always black and dashed.
    """
    colour, line = ("black", "--") if is_floor(name) else (COLOURS[number % 6], "-")
    errors = np.abs([table["share"] - table["share_low"], table["share_high"] - table["share"]])
    style = MARKERS[number % 7] + line
    axis.errorbar(x, table["share"], errors, fmt=style, color=colour, label=name, ms=4, lw=1)
    axis.yaxis.set_major_formatter("{x:.0%}")
    axis.grid(True, axis="y")
