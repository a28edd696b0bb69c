"""The geometry of the report's layer curves, heat maps and confusion matrices."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from probes.plots.style import COLOURS, readable
from probes.sweeps.results import KEYS, Results

LEFT, RIGHT, TOP, BOTTOM = 36, 312, 22, 178  # the plotting area, in the SVG's own units


def blocks(results: Results, lines: str = "position") -> Iterator[dict[str, Any]]:
    """A block for each row of panels that `plot_layers` would draw."""
    if results.table.empty:
        return
    keys = [key for key in ("task", "setting", "position") if key != lines]
    best, table = results.best().set_index(KEYS), results.table.groupby(KEYS)
    everything = results.curves()
    for key, curves in everything[everything["head"].isna()].groupby(keys, sort=False):
        series = []
        for (name, rows), colour in zip(curves.groupby(lines, sort=False), cycle(COLOURS), strict=False):
            full = tuple(rows[KEYS].iloc[0])
            controls = rows[rows["hook"].str.startswith("control:")]
            series.append(
                {
                    "name": name,
                    "label": readable(name),
                    "colour": colour,
                    "curves": rows[rows["layer"].notna()],
                    "best": best.loc[full].to_dict(),
                    "controls": dict(
                        zip(controls["hook"].str.removeprefix("control:"), controls["mean"], strict=True)
                    ),
                    "confusion": _confusion(table.get_group(full)),
                }
            )
        points = curves[curves["layer"].notna()]
        low, high = max(0, curves["low"].min() - 0.02), min(1, curves["high"].max() + 0.02)
        yield {
            "heading": readable(*key),
            "interval": "95% bootstrap interval" if curves["bootstrap"].any() else "±1 s.d. over seeds",
            "series": series,
            "charts": [_chart(hook, series, low, high) for hook in points["hook"].unique()],
            "heat": _heat(points, lines) if len(points) else None,
        }


def _chart(hook: str, series: list[dict[str, Any]], low: float, high: float) -> dict[str, Any]:
    curves = [line["curves"][line["curves"]["hook"] == hook].sort_values("layer") for line in series]
    layers = curves[0]["layer"].astype(int).to_numpy()
    xs = np.interp(layers, [layers.min() - 0.5, layers.max() + 0.5], [LEFT, RIGHT]).round(1)

    def y(values: Any) -> Any:
        return np.interp(values, [low, high], [BOTTOM, TOP]).round(1)

    def path(x: np.ndarray, values: Any) -> str:
        return " ".join(f"{a},{b}" for a, b in zip(x, y(values), strict=True))

    edges = np.concatenate([[LEFT], (xs[1:] + xs[:-1]) / 2, [RIGHT]]).round(1)
    return {
        "hook": hook,
        "y_ticks": [
            (y(t), f"{t:.0%}")
            for t in MaxNLocator(5, steps=[1, 2, 5]).tick_values(low, high)
            if low <= t <= high
        ],
        "x_ticks": list(zip(xs, layers, strict=True))[:: -(-len(layers) // 8)],
        "chance": y(series[0]["controls"]["chance"]),
        "lines": [
            {
                "colour": line["colour"],
                "mean": path(xs, curve["mean"]),
                "band": path(xs, curve["high"]) + " " + path(xs[::-1], curve["low"][::-1]),
                "control": y(line["best"]["control_accuracy"]),
            }
            for line, curve in zip(series, curves, strict=True)
        ],
        "columns": [
            {
                "layer": layer,
                "x": xs[at],
                "left": edges[at],
                "width": round(edges[at + 1] - edges[at], 1),
                "points": [
                    (
                        line["colour"],
                        y(row["mean"]),
                        f"{line['name']} {row['mean']:.1%} ({row['low']:.0%} to {row['high']:.0%})",
                    )
                    for line, curve in zip(series, curves, strict=True)
                    for row in [curve.iloc[at]]
                ],
            }
            for at, layer in enumerate(layers)
        ],
    }


def _heat(points: pd.DataFrame, lines: str) -> dict[str, Any]:
    grid = points.pivot_table("mean", [lines, "hook"], "layer", sort=False)
    low, high = points["mean"].min(), points["mean"].max()

    def cell(value: float) -> tuple[str, str, bool]:
        share = (value - low) / ((high - low) or 1)
        return f"{100 * value:.0f}", to_hex(colormaps["cividis"](share)), share < 0.55

    return {
        "layers": list(grid.columns),
        "rows": [(" ".join(key), list(map(cell, row))) for key, row in grid.iterrows()],
    }


def _confusion(table: pd.DataFrame) -> dict[str, dict[str, int]]:
    """True class, then predicted class, summed over seeds."""
    cells = table[table["metric"].str.startswith("confusion:")].groupby("metric", sort=False)["value"].sum()
    matrix: dict[str, dict[str, int]] = {}
    for metric, count in cells.items():
        true, _, predicted = str(metric).removeprefix("confusion:").partition(">")
        matrix.setdefault(true, {})[predicted] = int(count)
    return matrix
