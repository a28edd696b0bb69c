"""Score by layer, beside the controls."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from probes.sweeps.results import KEYS, Results
from wack_lens.errors import WackError
from wack_lens.files import committed

# Okabe and Ito's colours, which all readers can tell apart; the markers do the same in grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<>"
FORMATS = ("png", "pdf", "svg")
READABLE = {
    "pre": "pre: before the answer",
    "post": "post: after the answer",
    "three_way": "correct / HK+ / HK-",
    "hk_plus_vs_correct": "HK+ vs correct",
}


@contextmanager
def house_style() -> Iterator[None]:
    """Also keeps users' text as text: `$` starts no formula."""
    style: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "pdf.fonttype": 42}
    frame = {"axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True}
    with matplotlib.rc_context(style | frame | {"grid.color": "0.92", "legend.frameon": False}):
        yield


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in FORMATS:
        raise WackError(f"Cannot draw {path}: a figure's name ends in .png, .pdf or .svg.")
    with house_style(), committed(Path(path)) as draft:
        figure.savefig(draft, format=kind, dpi=150)


def plot_layers(
    results: Results,
    path: str | os.PathLike[str] | None = None,
    *,
    metric: str = "accuracy",
    lines: str = "position",
    title: str | None = None,
) -> Figure:
    """A panel for each hook, with a last one for the chosen probe and every control.

    `lines` is the column that tells the curves apart: "position", "task" or "setting". Each combination
    of the other two gets a row of panels. The figure is also saved if `path` is given.
    """
    if lines not in KEYS:
        raise WackError(f"lines is one of {', '.join(KEYS)}, not {lines!r}.")
    curves = results.curves(metric)
    hooks = list(curves.loc[curves["layer"].notna(), "hook"].unique())
    if not hooks:
        raise WackError("These results hold no probe by layer, so there is nothing to draw.")
    if lines == "task" and curves["position"].nunique() == 1:
        curves["position"] = ""
    panels = list(
        curves.groupby([key for key in ("setting", "task", "position") if key != lines], sort=False)
    )
    styles = dict(zip(curves[lines].unique(), cycle(zip(COLOURS, MARKERS, strict=True)), strict=False))
    with house_style():
        figure = Figure(
            figsize=(max(8, 3.1 * len(hooks) + 2.8), 2.45 * len(panels) + 1), layout="constrained"
        )
        widths = [1.0] * len(hooks) + [0.85]
        grid = figure.subplots(len(panels), len(widths), sharey="row", squeeze=False, width_ratios=widths)
        for axes, (key, own) in zip(grid, panels, strict=True):
            for line, series in own.groupby(lines, sort=False):
                offset = (list(styles).index(line) - (len(styles) - 1) / 2) * 0.5 / len(styles)
                _draw_curves(axes[:-1], hooks, series, *styles[line])
                _draw_controls(axes[-1], _summaries(own), series, offset, *styles[line])
            names = "\n".join(READABLE.get(str(part), str(part)) for part in key if part)
            axes[0].set_ylabel(f"{names}\n{'AUROC' if metric == 'auroc' else metric}")
            if metric == "accuracy":
                axes[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            for axis, heading in zip(axes, [*hooks, "chosen probe and controls"], strict=True):
                chance = own.loc[own["hook"] == "control:chance", "mean"].mean()
                axis.axhline(chance, color="0.3", linestyle=":", linewidth=1)
                axis.grid(axis="y")
                if axes[0] is grid[0, 0]:
                    axis.set_title(heading)
            axes[0].set_ylim(top=min(1.01, axes[0].get_ylim()[1]))
        for axis in grid[-1, :-1]:
            axis.set_xlabel("layer")
        _add_legend(figure, styles, bool(curves["bootstrap"].any()))
        if title:
            figure.suptitle(title)
    if path is not None:
        save_figure(figure, path)
    return figure


def _summaries(curves: pd.DataFrame) -> list[str]:
    return [
        h
        for h in curves["hook"].unique()
        if h == "best" or (h.startswith("control:") and h != "control:chance")
    ]


def _draw_curves(
    axes: Sequence[Axes], hooks: list[str], series: pd.DataFrame, colour: str, marker: str
) -> None:
    rival = series.loc[series["hook"].str.startswith("control:"), "mean"].max()
    for axis, hook in zip(axes, hooks, strict=True):
        own = series[series["hook"] == hook].sort_values("layer")
        layer = own["layer"].astype(int)
        axis.fill_between(layer, own["low"], own["high"], color=colour, alpha=0.16, linewidth=0)
        if len(own) == 1:  # a band needs two layers
            axis.vlines(layer, own["low"], own["high"], color=colour, alpha=0.25, linewidth=6)
        axis.plot(layer, own["mean"], color=colour, marker=marker, markersize=2.5, linewidth=1.3)
        # Out of step with the other series' dashes, since they often share one control.
        axis.axhline(rival, color=colour, linestyle=(4 * COLOURS.index(colour), (4, 4)), linewidth=1)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=7))


def _draw_controls(
    axis: Axes, order: list[str], series: pd.DataFrame, offset: float, colour: str, marker: str
) -> None:
    for row in series[series["hook"].isin(order)].to_dict("records"):
        x = order.index(row["hook"]) + offset
        fill = colour if row["hook"] == "best" else "white"
        axis.vlines(x, row["low"], row["high"], color=colour, linewidth=1)
        axis.plot(x, row["mean"], marker=marker, color=colour, markerfacecolor=fill, markersize=4.5)
    names = ["probe" if name == "best" else name.removeprefix("control:") for name in order]
    axis.set_xticks(range(len(order)), names, rotation=35, ha="right", rotation_mode="anchor")


def _add_legend(figure: Figure, styles: dict[str, tuple[str, str]], bootstrap: bool) -> None:
    spread = "95% bootstrap interval" if bootstrap else "±1 s.d. over seeds"
    entries = [
        (READABLE.get(name, name), Line2D([], [], color=c, marker=m, ms=4)) for name, (c, m) in styles.items()
    ]
    entries += [
        (spread, Line2D([], [], color="0.3", alpha=0.2, linewidth=8)),
        ("best control", Line2D([], [], color="0.3", linestyle="--", linewidth=1)),
        ("chance", Line2D([], [], color="0.3", linestyle=":", linewidth=1)),
    ]
    names, handles = zip(*entries, strict=True)
    figure.legend(handles, names, loc="outside lower center", ncols=min(len(names), 5))
