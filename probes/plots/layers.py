"""Draws a sweep's scores by layer, beside its controls."""

from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from probes.plots.style import COLOURS, MARKERS, SLANTED, FigurePath, add_legend, new_figure, readable
from probes.sweeps.results import KEYS, UNBALANCED, Results
from wack_lens.errors import WackError

PAPER_WIDTH = 3.4  # inches: one column of a two-column paper

Styles = dict[str, tuple[str, str]]  # each line's colour and marker


def plot_layers(
    results: Results,
    path: FigurePath = None,
    *,
    metric: str = "accuracy",
    lines: str = "position",
    title: str | None = None,
) -> Figure:
    """Draws the scores by layer: a panel for each hook, and a last one for the chosen probe and the controls.

    Parameters
    ----------
    results
        A sweep's results.
    path
        A .png, .pdf or .svg file in which to save the figure.
    metric
        "accuracy", "auroc" or another metric of the results.
    lines
        The column that tells the curves apart: "position", "task" or "setting". Each combination of the
        other two gets a row of panels.
    title
        The figure's title.

    Returns
    -------
    Figure
        The matplotlib figure.

    Examples
    --------
    >>> plot_layers(sweep(store, labels), "layers.png")
    """
    if lines not in KEYS:
        raise WackError(f"lines is one of {', '.join(KEYS)}, not {lines!r}.")
    curves, metric = _layer_curves(results, metric)
    hooks = list(curves.loc[curves["layer"].notna(), "hook"].unique())
    if lines == "task" and curves["position"].nunique() == 1:
        curves["position"] = ""
    keys = [key for key in ("setting", "task", "position") if key != lines]
    panels, styles = list(curves.groupby(keys, sort=False)), _styles(curves[lines])
    with new_figure(max(8, 3.1 * len(hooks) + 3), 2.45 * len(panels) + 1, path, title) as figure:
        widths = [1.0] * len(hooks) + [0.95]
        grid = figure.subplots(len(panels), len(widths), sharey="row", squeeze=False, width_ratios=widths)
        for axes, (key, panel) in zip(grid, panels, strict=True):
            for line, series in panel.groupby(lines, sort=False):
                offset = (list(styles).index(line) - (len(styles) - 1) / 2) * 0.5 / len(styles)
                for axis, hook in zip(axes, hooks, strict=False):
                    _draw_curve(axis, hook, series, *styles[line])
                _draw_controls(axes[-1], panel, series, offset, *styles[line])
            axes[0].set_ylabel(f"{readable(*key, joiner=chr(10))}\n{_axis_name(panel, metric)}")
            for axis, heading in zip(axes, [*hooks, "chosen probe and controls"], strict=True):
                _finish_axis(axis, panel, metric)
                if axes[0] is grid[0, 0]:
                    axis.set_title(heading)
        for axis in grid[-1, :-1]:
            axis.set_xlabel("layer")
        _add_legend(figure, styles, bool(curves["bootstrap"].any()))
    return figure


def plot_panel(
    results: Results,
    path: FigurePath = None,
    *,
    task: str | None = None,
    setting: str | None = None,
    hook: str | None = None,
    metric: str = "accuracy",
) -> Figure:
    """Draws one panel of `plot_layers`, as wide as a paper's column.

    Parameters
    ----------
    results, path, metric
        As in `plot_layers`.
    task, setting, hook
        The panel to draw. For each that is left out, the first is taken.

    Returns
    -------
    Figure
        The matplotlib figure.

    Examples
    --------
    >>> plot_panel(results, "figure1.pdf", task="three_way", setting="typos", hook="resid_post")
    """
    curves, metric = _layer_curves(results, metric)
    for column, wanted in (("task", task), ("setting", setting)):
        curves = curves[curves[column] == _one_of(curves[column], wanted, column)]
    hook = _one_of(curves.loc[curves["layer"].notna(), "hook"], hook, "hook")
    with new_figure(PAPER_WIDTH, 2.8 + 0.2 * curves["position"].nunique(), path) as figure:
        axis = figure.add_subplot(title=readable(*curves[["task", "setting"]].iloc[0]))
        styles = _styles(curves["position"])
        for position, series in curves.groupby("position", sort=False):
            _draw_curve(axis, hook, series, *styles[position])
        _finish_axis(axis, curves, metric)
        axis.set(xlabel=f"layer of {hook}", ylabel=_axis_name(curves, metric))
        _add_legend(figure, styles, bool(curves["bootstrap"].any()), size=7)
    return figure


def _one_of(held: pd.Series, wanted: str | None, what: str) -> str:
    if wanted is not None and wanted not in set(held):
        raise WackError(f"These results have no {what} {wanted!r}, only {', '.join(held.unique())}.")
    return held.iloc[0] if wanted is None else wanted


def _layer_curves(results: Results, metric: str) -> tuple[pd.DataFrame, str]:
    """Returns the curves without single heads, and the name of the metric that they really hold."""
    curves = results.curves(metric)
    if curves["layer"].isna().all():
        raise WackError("These results hold no probe by layer, so there is nothing to draw.")
    return curves[curves["head"].isna()].copy(), metric if metric in set(results.table["metric"]) else "r2"


def _styles(lines: pd.Series) -> Styles:
    return dict(zip(lines.unique(), cycle(zip(COLOURS, MARKERS, strict=True)), strict=False))


def _axis_name(panel: pd.DataFrame, metric: str) -> str:
    size = f"{panel['rows_per_class'].min():,.0f}"
    name = f"{readable(metric)}, {size}{' rows' if metric == 'r2' else '+ rows a class'}"
    return f"{name},\n{UNBALANCED}" if panel["unbalanced_relations"].any() else name


def _finish_axis(axis: Axes, panel: pd.DataFrame, metric: str) -> None:
    chance = panel.loc[panel["hook"] == "control:chance", "mean"].mean()
    axis.axhline(chance, color="0.3", linestyle=":", linewidth=1)
    axis.grid(axis="y")
    if metric.endswith("accuracy"):
        axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.set_ylim(top=min(1.01, axis.get_ylim()[1]))


def _draw_curve(axis: Axes, hook: str, series: pd.DataFrame, colour: str, marker: str) -> None:
    """Draws one series at one hook, with its interval as a band and its best control as a dashed line."""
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
    axis: Axes, panel: pd.DataFrame, series: pd.DataFrame, offset: float, colour: str, marker: str
) -> None:
    """Draws one series' chosen probe and controls side by side, moved by `offset` from the other series'."""
    order = list(panel.loc[panel["hook"].str.match("best$|control:(?!chance)"), "hook"].unique())
    for row in series[series["hook"].isin(order)].to_dict("records"):
        x = order.index(row["hook"]) + offset
        fill = colour if row["hook"] == "best" else "white"
        axis.vlines(x, row["low"], row["high"], color=colour, linewidth=1)
        axis.plot(x, row["mean"], marker=marker, color=colour, markerfacecolor=fill, markersize=4.5)
    names = ["probe" if name == "best" else name.removeprefix("control:") for name in order]
    axis.set_xticks(range(len(order)), names, **SLANTED)


def _add_legend(figure: Figure, styles: Styles, bootstrap: bool, size: int = 9) -> None:
    spread = "95% bootstrap interval" if bootstrap else "±1 s.d. over seeds"
    entries = [(readable(name), Line2D([], [], color=c, marker=m, ms=4)) for name, (c, m) in styles.items()]
    entries += [
        (spread, Line2D([], [], color="0.3", alpha=0.2, linewidth=8)),
        ("best control, without activations", Line2D([], [], color="0.3", linestyle="--", linewidth=1)),
        ("chance", Line2D([], [], color="0.3", linestyle=":", linewidth=1)),
    ]
    add_legend(figure, dict(entries), fontsize=size)
