"""A sweep's verdicts in one figure."""

from matplotlib.figure import Figure

from probes.plots.style import COLOURS, FigurePath, add_legend, labelled, new_figure, readable
from probes.sweeps.results import UNBALANCED, Results


def plot_added_value(results: Results, path: FigurePath = None) -> Figure:
    """Draws each task's accuracy with the probe and with the controls, and what the probe adds to them."""
    best = results.best().dropna(subset="added_value")[::-1].reset_index(drop=True)
    with new_figure(8.4, 0.27 * len(best) + 1.5, path) as figure:
        scores, added = figure.subplots(1, 2, sharey=True)
        controls = "all controls, without the state"
        scores.plot(best["joint_accuracy"], best.index, "s", color="0.45", ms=4, label=controls)
        scores.plot(best["accuracy"], best.index, "o", color=COLOURS[1], ms=4, label="the probe alone")
        added.hlines(best.index, best["added_value_low"], best["added_value_high"], color=COLOURS[0], lw=1)
        for significant, name in ((True, "significant (Holm)"), (False, "not significant")):
            rows, fill = best[best["significant"] == significant], COLOURS[0] if significant else "white"
            added.plot(rows["added_value"], rows.index, "o", color=COLOURS[0], mfc=fill, ms=5, label=name)
        added.axvline(0, color="0.3", linestyle=":", linewidth=1, label="adds nothing")
        names = [
            f"{readable(row['task'], row['setting'])}, {row['position']} ({row['rows_per_class']:,} a class)"
            + (f",\n{UNBALANCED}" if row["unbalanced_relations"] else "")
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
    return figure
