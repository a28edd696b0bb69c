"""Lays out a sweep for the report. The template sweep.html draws it: curves, heat maps and confusion."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex
from matplotlib.ticker import MaxNLocator

from probes.plots.style import COLOURS, readable
from probes.sweeps.results import KEYS, Results

LEFT, RIGHT, TOP, BOTTOM = 36, 312, 22, 178  # the plotting area, in the SVG's own units


def blocks(results: Results, lines: str = "position") -> Iterator[dict[str, Any]]:
    """Yields a block for each row of panels that `plot_layers` would draw, with the same `lines`."""
    best, table, everything = results.best().set_index(KEYS), results.table.groupby(KEYS), results.curves()
    keys = [key for key in KEYS if key != lines]
    for key, curves in everything[everything["head"].isna()].groupby(keys, sort=False):
        colours, series = dict(zip(curves[lines].unique(), cycle(COLOURS), strict=False)), {}
        for name, rows in curves.groupby(lines, sort=False):
            task, scores = tuple(rows[KEYS].iloc[0]), rows.set_index("hook")["mean"].filter(regex="^control:")
            controls = scores.rename(lambda hook: hook.removeprefix("control:")).to_dict()
            series[name] = {"label": readable(name), "colour": colours[name], "controls": controls}
            series[name] |= {"best": best.loc[task].to_dict(), "confusion": _confusion(table.get_group(task))}
        verdicts = best.loc[pd.MultiIndex.from_frame(curves[KEYS].drop_duplicates())].reset_index()
        about = {
            "key": key,
            "heading": readable(*key),
            "lines": lines,
            "verdicts": verdicts,
            "series": series,
        }
        yield about | _layout(curves.assign(line=curves[lines]))


def _layout(curves: pd.DataFrame) -> dict[str, Any]:
    """Returns the points of one block's curves, the scale `y` of its scores, and their ticks.

    A point has its place `x`, and its colour in the heat map. `width` is the room that a layer takes.
    """
    low, high = max(0, curves["low"].min() - 0.02), min(1, curves["high"].max() + 0.02)
    points = curves[curves["layer"].notna()].astype({"layer": int})
    layers, shade = np.unique(points["layer"]), Normalize()(points["mean"].to_numpy())
    step = np.diff(layers).min() if len(layers) > 1 else 1
    span = layers.min(initial=10**6) - step / 2, layers.max(initial=0) + step / 2
    points["x"], points["is_dark"] = np.interp(points["layer"], span, [LEFT, RIGHT]).round(1), shade < 0.55
    points["shade"] = list(map(to_hex, colormaps["cividis"](shade)))
    return {
        "points": points,
        "width": round((RIGHT - LEFT) * step / (span[1] - span[0]), 1),
        "y": lambda score: np.interp(score, [low, high], [BOTTOM, TOP]).round(1),
        "ticks": [t for t in MaxNLocator(5, steps=[1, 2, 5]).tick_values(low, high) if low <= t <= high],
        "bootstrap": curves["bootstrap"].any(),
    }


def _confusion(table: pd.DataFrame) -> dict[str, dict[str, int]]:
    """Returns the test rows' counts by true class and then by predicted class, summed over seeds."""
    cells = table[table["metric"].str.startswith("confusion:")].groupby("metric", sort=False)["value"].sum()
    matrix: dict[str, dict[str, int]] = {}
    for metric, count in cells.items():
        true, _, predicted = str(metric).removeprefix("confusion:").partition(">")
        matrix.setdefault(true, {})[predicted] = int(count)
    return matrix
