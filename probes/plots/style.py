"""The colours, names and layout that every figure shares."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wack_lens.errors import WackError
from wack_lens.files import committed

# Okabe and Ito's colours, which all readers can tell apart; the markers do the same in grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<>"
FORMATS = ("png", "pdf", "svg")
PLACES = {
    "subject": "at the question's subject",
    "question_mean": "averaged over the question",
    "question_end": "at the question's end",
    "pre": "just before the answer",
    "answer_first": "at the answer's first token",
    "answer_exact": "at the words that give the answer",
    "post": "after the answer",
}
READABLE = {
    **{name: f"{name}: {place}" for name, place in PLACES.items()},
    "three_way": "correct / HK+ / HK-",
    "hk_plus_vs_correct": "HK+ vs correct",
    "hk_plus_vs_hk_minus": "HK+ vs HK-",
    "twins": "twins: right vs wrong",
    "auroc": "AUROC",
    "r2": "R²",
}
SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}  # for long tick labels

FigurePath = str | os.PathLike[str] | None


def readable(*names: object, joiner: str = ", ") -> str:
    """Returns the names as a figure shows them, without the empty ones."""
    return joiner.join(READABLE.get(str(name), str(name)) for name in names if name)


@contextmanager
def house_style() -> Iterator[None]:
    """Sets matplotlib's style inside the block. Users' text stays text there: `$` starts no formula."""
    style: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "pdf.fonttype": 42}
    frame = {"axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True}
    details = {"grid.color": "0.92", "legend.frameon": False, "axes.titlesize": 9}
    with matplotlib.rc_context(style | frame | details):
        yield


@contextmanager
def new_figure(width: float, height: float, path: FigurePath, title: str | None = None) -> Iterator[Figure]:
    """Yields a figure of this size in inches to draw on, and then saves it, if there is a `path`."""
    with house_style():
        figure = Figure(figsize=(width, height), layout="constrained")
        if title:
            figure.suptitle(title)
        yield figure
    if path is not None:
        save_figure(figure, path)


@contextmanager
def panel_figure(
    titles: Sequence[str], columns: int, size: Sequence[float], path: FigurePath, title: str | None = None
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Like `new_figure`, with an axis of this `size` for each of `titles`, in rows of at most `columns`."""
    rows, columns = math.ceil(len(titles) / columns), min(columns, len(titles))
    with new_figure(max(6, size[0] * columns), size[1] * rows + 0.4, path, title) as figure:
        yield figure, [figure.add_subplot(rows, columns, at, title=text) for at, text in enumerate(titles, 1)]


def add_legend(figure: Figure, entries: Mapping[str, Artist], **style: Any) -> None:
    """Adds a legend below the panels, in as few rows as the figure's width allows."""
    for rows in range(1, len(entries) + 1):
        columns = math.ceil(len(entries) / rows)
        legend = figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, **style)
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            return
        legend.remove()


def labelled(axes: Iterable[Axes]) -> dict[str, Artist]:
    """Returns what was drawn with a label, each label once."""
    pairs = (zip(*axis.get_legend_handles_labels(), strict=True) for axis in axes)
    return {name: handle for handle, name in chain.from_iterable(pairs)}


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Writes a figure, in the format that the ending of `path` names."""
    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in FORMATS:
        raise WackError(f"Cannot draw {path}: a figure's name ends in .png, .pdf or .svg.")
    with house_style(), committed(Path(path)) as draft:
        figure.savefig(draft, format=kind, dpi=150)
