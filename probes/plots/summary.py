"""A sweep's verdicts in one figure."""

import os

from matplotlib.figure import Figure

from probes.plots.style import COLOURS, add_legend, house_style, labelled, readable, save_figure
from probes.sweeps.results import Results


def plot_added_value(results: Results, path: str | os.PathLike[str] | None = None) -> Figure:
    """For each task: the accuracy of the probe and of the controls, and what the probe adds to them."""
    best = results.best().dropna(subset="added_value")[::-1].reset_index(drop=True)
    with house_style():
        figure = Figure(figsize=(8.4, 0.24 * len(best) + 1.5), layout="constrained")
        scores, added = figure.subplots(1, 2, sharey=True)
        scores.plot(
            best["joint_accuracy"],
            best.index,
            "s",
            color="0.45",
            ms=4,
            label="all controls, without the state",
        )
        scores.plot(best["accuracy"], best.index, "o", color=COLOURS[1], ms=4, label="the probe alone")
        added.hlines(best.index, best["added_value_low"], best["added_value_high"], color=COLOURS[0], lw=1)
        for significant, name in ((True, "significant (Holm)"), (False, "not significant")):
            rows, fill = best[best["significant"] == significant], COLOURS[0] if significant else "white"
            added.plot(rows["added_value"], rows.index, "o", color=COLOURS[0], mfc=fill, ms=5, label=name)
        added.axvline(0, color="0.3", linestyle=":", linewidth=1, label="adds nothing")
        names = [
            f"{readable(row['task'], row['setting'])}, {row['position']} ({row['rows_per_class']:,} a class)"
            for row in best.to_dict("records")
        ]
        scores.set_yticks(best.index, names, fontsize=8)
        scores.set_xlabel("accuracy")
        scores.xaxis.set_major_formatter("{x:.0%}")
        added.set_xlabel("added value: fall in log-loss, nats\nwith its 95% interval")
        added.locator_params(axis="x", nbins=5)
        for axis in (scores, added):
            axis.grid(axis="y")
        add_legend(figure, labelled(figure.axes), fontsize=8, columnspacing=1, handletextpad=0.3)
    if path is not None:
        save_figure(figure, path)
    return figure
