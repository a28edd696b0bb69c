"""Heat maps: layer by position, and layer by head."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probes.plots.style import SLANTED, FigurePath, panel_figure, readable
from probes.sweeps.results import UNBALANCED, Results
from wack_lens import Store, WackError


def plot_map(
    found: Results | pd.DataFrame,
    path: FigurePath = None,
    *,
    by: str | None = None,
    metric: str | None = None,
    store: Store | None = None,
    title: str | None = None,
) -> Figure:
    """Draws a heat map of layers against positions or heads.

    Parameters
    ----------
    found
        A sweep's results, or a table from `patch`, whose effects are averaged over the pairs.
    path
        A .png, .pdf or .svg file in which to save the figure.
    by
        "position" or "head". By default it is "head" if heads were scored.
    metric
        What to draw; by default the accuracy of a sweep, and `recovered` for patching.
    store
        A sweep's store. With it, each position's label shows the first prompt's text there.
    title
        The figure's title.

    Returns
    -------
    Figure
        The matplotlib figure.

    Examples
    --------
    >>> plot_map(sweep(store, labels), "positions.png", store=store)
    """
    is_sweep = isinstance(found, Results)
    table = found.curves(metric or "accuracy").dropna(subset="layer") if isinstance(found, Results) else found
    value, name = ("mean", metric or "score") if is_sweep else (metric or "recovered",) * 2
    by = by or ("head" if table["head"].notna().any() else "position")
    if by not in ("position", "head") or value not in table:
        raise WackError(
            f"A map is by 'position' or 'head', of a column of the table; not {by!r} of {value!r}."
        )
    table = table[table["head"].notna() == (by == "head")]
    if table.empty:
        raise WackError(f"Nothing here was scored by {by}.")
    table = table.assign(hook=table["hook"].str.partition(" ")[0], position=table["position"].astype(str))
    tokens = store.rows if store is not None else table.rename(columns={"token": "text"})
    texts = tokens.groupby("position")["text"].first().to_dict() if "text" in tokens else {}
    keys = [key for key in ("task", "setting", "hook", "position") if key in table and key != by]
    panels = list(table.groupby(keys, sort=False))
    titles = [readable(*key, _note(panel)) for key, panel in panels]
    with panel_figure(titles, 3, (4.3, 3.8), path, title) as (figure, axes):
        for axis, (_, panel) in zip(axes, panels, strict=True):
            grid = panel.pivot_table(value, "layer", by, sort=False).sort_index()
            labels = [f"{c}  {texts[c]!r:.16}" if by == "position" and texts.get(c) else str(c) for c in grid]
            draw_map(axis, grid, labels, name, centred=not is_sweep)
    return figure


def _note(panel: pd.DataFrame) -> str:
    """Returns what a panel's title adds: the number of patched pairs, or that relations are not balanced."""
    if "pair" in panel:
        return f"{panel['pair'].nunique():,} pairs"
    return f"\n{UNBALANCED}" if panel["unbalanced_relations"].any() else ""


def draw_map(axis: Axes, grid: pd.DataFrame, labels: Sequence[str], name: str, centred: bool) -> None:
    """Draws `grid`, which has a row for each layer, with a colour bar called `name`.

    A `centred` scale is white at 0.
    """
    values = grid.to_numpy(float)
    reach = np.nanmax(np.abs(values)) if np.isfinite(values).any() else 1
    scale = {"cmap": "RdBu", "vmin": -reach, "vmax": reach} if centred else {"cmap": "cividis"}
    image = axis.imshow(values, origin="lower", aspect="auto", interpolation="nearest", **scale)  # type: ignore[arg-type]
    step, slant = -(-len(labels) // 24), SLANTED if max(map(len, labels)) > 3 else {}
    axis.set_xticks(range(len(labels))[::step], labels[::step], fontsize=8, **slant)
    rows = [int(t) for t in MaxNLocator(10, integer=True).tick_values(0, len(grid)) if 0 <= t < len(grid)]
    axis.set_yticks(rows, [str(grid.index[row]) for row in rows])
    axis.set(xlabel=grid.columns.name, ylabel="layer")
    axis.figure.colorbar(image, ax=axis, label=readable(name), shrink=0.85)
