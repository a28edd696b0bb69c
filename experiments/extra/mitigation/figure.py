"""The mitigation experiment's panels."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from experiments.extra.mitigation.selective import AGREEMENT, ALL_CONTROLS
from experiments.guard.assessment import BROKEN, REPAIRED, UNEDITED, UNKNOWN_RIGHT
from experiments.guard.reliability import AFTER, BEFORE, LOGPROB, Mask, Signals
from probes.guard.routing import Outcomes
from probes.plots.style import COLOURS

_BARS = {REPAIRED: COLOURS[2], UNKNOWN_RIGHT: "0.55", BROKEN: COLOURS[1]}
_ROWS = {REPAIRED: "HK+", UNKNOWN_RIGHT: "HK-", BROKEN: "correct"}
_CURVES = {AFTER: "-", BEFORE: "--", LOGPROB: "-.", AGREEMENT: ":", ALL_CONTROLS: ":"}
_CURVE_COLOURS = (0, 5, 4, 3, 6)


def draw_gap(axis: Axes, effects: pd.DataFrame) -> None:
    """Draws how far each method brings back what the model knows, against what it does not know."""
    under_setting = effects[(effects["prompts"] == "setting") & (effects["method"] != UNEDITED)]
    methods = list(dict.fromkeys(under_setting["method"]))
    for number, (measure, colour) in enumerate(_BARS.items()):
        bars = under_setting[under_setting["measure"] == measure].set_index("method").reindex(methods)
        errors = [(bars["value"] - bars["low"]).abs(), (bars["high"] - bars["value"]).abs()]
        places = [place + 0.27 * (number - 1) for place in range(len(methods))]
        axis.barh(places, bars["value"], 0.27, xerr=errors, color=colour, label=measure, error_kw={"lw": 0.6})
    axis.set_yticks(range(len(methods)), [method.replace(", ", ",\n") for method in methods], fontsize=8)
    plain = effects[(effects["prompts"] == "plain") & (effects["method"] == UNEDITED)]
    for floor in plain.loc[plain["measure"] == UNKNOWN_RIGHT, "value"]:
        axis.axvline(floor, color="0.3", ls="--", lw=1, label="HK- right, unedited, fresh shots")
    sizes = under_setting.groupby("measure")["rows"].max()
    counts = ", ".join(f"{sizes.get(measure, 0):,} {name}" for measure, name in _ROWS.items())
    axis.set(xlabel=f"of {counts} rows", xlim=(0, 1.02))
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.invert_yaxis()


def draw_risk(axis: Axes, signals: Signals, right: Mask) -> None:
    """Draws, for each signal, the share of errors against the share answered as its threshold falls."""
    for (name, line), colour in zip(_CURVES.items(), _CURVE_COLOURS, strict=True):
        if name in signals:
            errors, answers = Outcomes(signals[name], ~right).counts(np.unique(signals[name])[::-1])
            axis.plot(answers / len(right), errors / answers, line, color=COLOURS[colour], label=name)
    axis.set(xlabel=f"answered, of {len(right):,} questions", ylabel="of those, wrong")
    axis.set(xlim=(0, 1.02), ylim=(-0.02, 1))
    for side in (axis.xaxis, axis.yaxis):
        side.set_major_formatter(PercentFormatter(1))
