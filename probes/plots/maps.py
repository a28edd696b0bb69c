"""Heat maps: layer by position, and layer by head."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probes.plots.style import house_style, readable, save_figure
from probes.sweeps.results import Results
from wack_lens.errors import WackError
from wack_lens.store.reader import Store


def plot_map(
    found: Results | pd.DataFrame,
    path: str | os.PathLike[str] | None = None,
    *,
    by: str | None = None,
    metric: str | None = None,
    store: Store | None = None,
    title: str | None = None,
) -> Figure:
    """A sweep's scores, or the mean effect in a table from `patch`, by layer and by "position" or "head".

    `by` is "head" if heads were scored, unless you say otherwise. `metric` is by default accuracy for a
    sweep and `recovered` for patching. A position's label shows the tokens of the first prompt there: for
    a sweep, give its `store`.
    """
    is_sweep = isinstance(found, Results)
    table = found.curves(metric or "accuracy").dropna(subset="layer") if isinstance(found, Results) else found
    value, name = ("mean", metric or "score") if is_sweep else (metric or "recovered",) * 2
    by = by or ("head" if table["head"].notna().any() else "position")
    if by not in ("position", "head") or value not in table:
        raise WackError(
            f"A map is by 'position' or 'head', of a column that the table has; not {by!r} of {value!r}."
        )
    table = table[table["head"].notna() == (by == "head")]
    if table.empty:
        raise WackError(f"Nothing here was scored by {by}.")
    table = table.assign(hook=table["hook"].str.partition(" ")[0], position=table["position"].astype(str))
    tokens = store.rows if store is not None else table.rename(columns={"token": "text"})
    texts = tokens.groupby("position")["text"].first().to_dict() if "text" in tokens else {}
    keys = [key for key in ("task", "setting", "hook", "position") if key in table and key != by]
    panels = list(table.groupby(keys, sort=False))
    columns = min(3, len(panels))
    with house_style():
        figure = Figure(figsize=(4.2 * columns + 0.4, 4.0 * -(-len(panels) // columns)), layout="constrained")
        for number, (key, panel) in enumerate(panels, 1):
            axis = figure.add_subplot(-(-len(panels) // columns), columns, number)
            grid = panel.pivot_table(value, "layer", by, sort=False).sort_index()
            labels = [
                f"{c}  {texts[c]!r:.16}" if by == "position" and texts.get(c) else str(c)
                for c in grid.columns
            ]
            draw_map(axis, grid, labels, name, centred=not is_sweep)
            size = "" if is_sweep else f"{panel['pair'].nunique():,} pairs"
            axis.set_title(readable(*key, size), fontsize=9)
        if title:
            figure.suptitle(title)
    if path is not None:
        save_figure(figure, path)
    return figure


def draw_map(axis: Axes, grid: pd.DataFrame, labels: Sequence[str], name: str, centred: bool) -> None:
    """`grid` has a row for each layer. A `centred` scale is white at 0."""
    values = grid.to_numpy(float)
    reach = np.nanmax(np.abs(values)) if np.isfinite(values).any() else 1
    scale = {"cmap": "RdBu", "vmin": -reach, "vmax": reach} if centred else {"cmap": "cividis"}
    image = axis.imshow(values, origin="lower", aspect="auto", interpolation="nearest", **scale)  # type: ignore[arg-type]
    step, slanted = -(-len(labels) // 24), max(map(len, labels)) > 3
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axis.set_xticks(range(len(labels))[::step], labels[::step], fontsize=8, **slant)
    rows = [int(t) for t in MaxNLocator(10, integer=True).tick_values(0, len(grid)) if 0 <= t < len(grid)]
    axis.set_yticks(rows, [str(grid.index[row]) for row in rows])
    axis.set(xlabel=grid.columns.name, ylabel="layer")
    axis.figure.colorbar(image, ax=axis, label=readable(name), shrink=0.85)
