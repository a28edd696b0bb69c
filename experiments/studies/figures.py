"""The experiments' figures, other than curves by layer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from experiments.finding import Finding
from experiments.studies.study import Study
from probes.plots.style import COLOURS, MARKERS, SLANTED, add_legend, labelled, panel_figure
from wack_lens.prompts.settings import is_floor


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
