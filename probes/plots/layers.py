"""Score by layer, beside the controls."""

import os
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from probes.plots.style import COLOURS, MARKERS, PAPER_WIDTH, add_legend, house_style, readable, save_figure
from probes.sweeps.results import KEYS, Results
from wack_lens.errors import WackError

Styles = dict[str, tuple[str, str]]  # each line's colour and marker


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
    curves, metric = _layer_curves(results, metric)
    hooks = list(curves.loc[curves["layer"].notna(), "hook"].unique())
    if lines == "task" and curves["position"].nunique() == 1:
        curves["position"] = ""
    panels = list(
        curves.groupby([key for key in ("setting", "task", "position") if key != lines], sort=False)
    )
    styles = _styles(curves[lines])
    with house_style():
        figure = Figure(figsize=(max(8, 3.1 * len(hooks) + 3), 2.45 * len(panels) + 1), layout="constrained")
        widths = [1.0] * len(hooks) + [0.95]
        grid = figure.subplots(len(panels), len(widths), sharey="row", squeeze=False, width_ratios=widths)
        for axes, (key, panel) in zip(grid, panels, strict=True):
            for line, series in panel.groupby(lines, sort=False):
                offset = (list(styles).index(line) - (len(styles) - 1) / 2) * 0.5 / len(styles)
                for axis, hook in zip(axes, hooks, strict=False):
                    _draw_curve(axis, hook, series, *styles[line])
                _draw_controls(axes[-1], _summaries(panel), series, offset, *styles[line])
            axes[0].set_ylabel(f"{readable(*key, joiner=chr(10))}\n{_axis_name(panel, metric)}")
            for axis, heading in zip(axes, [*hooks, "chosen probe and controls"], strict=True):
                _finish_axis(axis, panel, metric)
                if axes[0] is grid[0, 0]:
                    axis.set_title(heading)
        for axis in grid[-1, :-1]:
            axis.set_xlabel("layer")
        _add_legend(figure, styles, bool(curves["bootstrap"].any()))
        if title:
            figure.suptitle(title)
    if path is not None:
        save_figure(figure, path)
    return figure


def plot_panel(
    results: Results,
    path: str | os.PathLike[str] | None = None,
    *,
    task: str | None = None,
    setting: str | None = None,
    hook: str | None = None,
    metric: str = "accuracy",
) -> Figure:
    """One panel of `plot_layers`, a paper's column wide. A choice that is left out is the first."""
    curves, metric = _layer_curves(results, metric)
    for column, wanted in (("task", task), ("setting", setting)):
        curves = curves[curves[column] == _one_of(curves[column], wanted, column)]
    hook, styles = (
        _one_of(curves.loc[curves["layer"].notna(), "hook"], hook, "hook"),
        _styles(curves["position"]),
    )
    with house_style():
        figure = Figure(figsize=(PAPER_WIDTH, 3.1), layout="constrained")
        axis = figure.add_subplot()
        for position, series in curves.groupby("position", sort=False):
            _draw_curve(axis, hook, series, *styles[position])
        _finish_axis(axis, curves, metric)
        axis.set(xlabel=f"layer of {hook}", ylabel=_axis_name(curves, metric))
        axis.set_title(readable(*curves[["task", "setting"]].iloc[0]), fontsize=9)
        _add_legend(figure, styles, bool(curves["bootstrap"].any()), size=7)
    if path is not None:
        save_figure(figure, path)
    return figure


def _one_of(held: pd.Series, wanted: str | None, what: str) -> str:
    if wanted is not None and wanted not in set(held):
        raise WackError(f"These results have no {what} {wanted!r}, only {', '.join(held.unique())}.")
    return held.iloc[0] if wanted is None else wanted


def _layer_curves(results: Results, metric: str) -> tuple[pd.DataFrame, str]:
    """Without single heads, and with each task's `rows` a class."""
    curves, table = results.curves(metric), results.table
    if curves["layer"].isna().all():
        raise WackError("These results hold no probe by layer, so there is nothing to draw.")
    sizes = table.loc[table["metric"] == "rows_per_class", [*KEYS, "value"]].rename(columns={"value": "rows"})
    continuous = metric == "accuracy" and not (table["metric"] == metric).any()
    return curves[curves["head"].isna()].merge(sizes, on=KEYS, how="left"), "r2" if continuous else metric


def _styles(lines: pd.Series) -> Styles:
    return dict(zip(lines.unique(), cycle(zip(COLOURS, MARKERS, strict=True)), strict=False))


def _axis_name(panel: pd.DataFrame, metric: str) -> str:
    low, high = panel["rows"].min(), panel["rows"].max()
    size = f"{low:,.0f}" if low == high else f"{low:,.0f} to {high:,.0f}"
    return f"{readable(metric)}, {size} rows" + " a class" * (metric != "r2")


def _finish_axis(axis: Axes, panel: pd.DataFrame, metric: str) -> None:
    axis.axhline(
        panel.loc[panel["hook"] == "control:chance", "mean"].mean(), color="0.3", linestyle=":", linewidth=1
    )
    axis.grid(axis="y")
    if metric.endswith("accuracy"):
        axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.set_ylim(top=min(1.01, axis.get_ylim()[1]))


def _summaries(curves: pd.DataFrame) -> list[str]:
    return [
        h
        for h in curves["hook"].unique()
        if h == "best" or (h.startswith("control:") and h != "control:chance")
    ]


def _draw_curve(axis: Axes, hook: str, series: pd.DataFrame, colour: str, marker: str) -> None:
    curve = series[series["hook"] == hook].sort_values("layer")
    layer = curve["layer"].astype(int)
    axis.fill_between(layer, curve["low"], curve["high"], color=colour, alpha=0.16, linewidth=0)
    if len(curve) == 1:  # a band needs two layers
        axis.vlines(layer, curve["low"], curve["high"], color=colour, alpha=0.25, linewidth=6)
    axis.plot(layer, curve["mean"], color=colour, marker=marker, markersize=2.5, linewidth=1.3)
    rival = series.loc[series["hook"].str.startswith("control:"), "mean"].max()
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


def _add_legend(figure: Figure, styles: Styles, bootstrap: bool, size: int = 9) -> None:
    spread = "95% bootstrap interval" if bootstrap else "±1 s.d. over seeds"
    entries = [(readable(name), Line2D([], [], color=c, marker=m, ms=4)) for name, (c, m) in styles.items()]
    entries += [
        (spread, Line2D([], [], color="0.3", alpha=0.2, linewidth=8)),
        ("best control, without the state", Line2D([], [], color="0.3", linestyle="--", linewidth=1)),
        ("chance", Line2D([], [], color="0.3", linestyle=":", linewidth=1)),
    ]
    add_legend(figure, dict(entries), fontsize=size)
