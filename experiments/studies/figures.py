"""The experiments' figures, other than curves by layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments.finding import Finding
from experiments.studies.study import Study
from probes.plots.style import COLOURS, MARKERS, add_legend, house_style, labelled, save_figure


@contextmanager
def panels(
    finding: Finding,
    study: Study,
    titles: Sequence[str],
    columns: int = 3,
    size: tuple[float, float] = (3.9, 3.1),
) -> Iterator[list[Axes]]:
    """Yields an axis for each title, then saves the figure, with one legend, as the finding's."""
    if not titles:
        yield []
        return
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    with house_style():
        figure = Figure(figsize=(max(6, size[0] * columns), size[1] * rows + 0.4), layout="constrained")
        axes = [figure.add_subplot(rows, columns, at + 1) for at in range(len(titles))]
        for axis, title in zip(axes, titles, strict=True):
            axis.set_title(title, fontsize=9)
        yield axes
        add_legend(figure, labelled(axes))
    finding.figures.append(study.folder / f"{finding.name}.png")
    save_figure(figure, finding.figures[-1])


def draw_matrix(axis: Axes, table: pd.DataFrame, low: float = 0) -> None:
    axis.imshow(table.to_numpy(float), cmap="Blues", vmin=low, vmax=1, aspect="auto")
    axis.set_xticks(range(table.shape[1]), table.columns, rotation=30, ha="right", rotation_mode="anchor")
    axis.set_yticks(range(table.shape[0]), table.index)
    for (row, column), value in np.ndenumerate(table.to_numpy(float)):
        if not np.isnan(value):
            colour = "white" if value > low + 0.6 * (1 - low) else "black"
            axis.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=8)


def draw_shares(
    axis: Axes, x: Sequence, table: pd.DataFrame, name: str, number: int, joined: bool = True
) -> None:
    """`table` has the columns of `share`. The neutral floor is always black and dashed."""
    neutral = name == "neutral"
    errors = np.abs([table["share"] - table["share_low"], table["share_high"] - table["share"]])
    style = {
        "color": "black" if neutral else COLOURS[number % 6],
        "marker": MARKERS[number % 7],
        "markersize": 4,
    }
    line = ("--" if neutral else "-") if joined else "none"
    axis.errorbar(x, table["share"], errors, label=name, linestyle=line, linewidth=1, **style)  # type: ignore[arg-type]
    axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.grid(True, axis="y")
