"""A sweep's verdicts in one figure."""

from matplotlib.figure import Figure

from probes.plots.style import COLOURS, PLACES, FigurePath, add_legend, labelled, new_figure, readable
from probes.sweeps.results import UNBALANCED, Results

_SIGNIFICANCE = {True: "significant", False: "not significant once corrected for the many tests"}


def plot_added_value(results: Results, path: FigurePath = None) -> Figure:
    """Draws each task's accuracy with the probe and with the controls, and what the probe adds to them."""
    tested = results.best().dropna(subset="added_value")
    best = tested[::-1].sort_values("main", kind="stable", ignore_index=True)
    with new_figure(9.4, 0.27 * len(best) + 1.6, path) as figure:
        scores, added = figure.subplots(1, 2, sharey=True)
        controls = "all controls, without activations"
        scores.plot(best["joint_accuracy"], best.index, "s", color="0.45", ms=4, label=controls)
        scores.plot(best["accuracy"], best.index, "o", color=COLOURS[1], ms=4, label="the probe alone")
        added.hlines(best.index, best["added_value_low"], best["added_value_high"], color=COLOURS[0], lw=1)
        for significant, name in _SIGNIFICANCE.items():
            rows, fill = best[best["significant"] == significant], COLOURS[0] if significant else "white"
            added.plot(rows["added_value"], rows.index, "o", color=COLOURS[0], mfc=fill, ms=5, label=name)
        added.axvline(0, color="0.3", linestyle=":", linewidth=1, label="adds nothing")
        names = [
            f"{readable(row['task'], row['setting'])}, {PLACES.get(row['position'], row['position'])}"
            + (f",\n{UNBALANCED}" if row["unbalanced_relations"] else "")
            for row in best.to_dict("records")
        ]
        scores.set_yticks(best.index, names, fontsize=8)
        for label, is_main in zip(scores.get_yticklabels(), best["main"], strict=True):
            label.set_fontweight("bold" if is_main and not best["main"].all() else "normal")
        scores.set_xlabel("accuracy")
        scores.xaxis.set_major_formatter("{x:.0%}")
        added.set_xlabel("added value: fall in log-loss, nats\nwith the 95% interval of one test alone")
        added.locator_params(axis="x", nbins=5)
        for axis in (scores, added):
            axis.grid(axis="y")
        add_legend(figure, labelled(figure.axes), fontsize=8, columnspacing=1, handletextpad=0.3)
    return figure
