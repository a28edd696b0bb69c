"""On held-out questions: what a repair mends and breaks, and what abstaining buys."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from experiments.extra.mitigation.repair import STEERING, compare_edits
from experiments.extra.mitigation.selective import AGREEMENT, ALL_CONTROLS, router_estimates, tested_signals
from experiments.finding import Finding
from experiments.guard.assessment import BROKEN, REPAIRED, UNEDITED, UNKNOWN_RIGHT
from experiments.guard.detectors import make_detector
from experiments.guard.reliability import AFTER, BEFORE, LOGPROB, Estimate, Mask, Signals, auroc_estimates
from experiments.guard.repairs import METHOD
from experiments.guard.rows import PLAIN, RunRows
from experiments.studies.figures import panels
from experiments.studies.study import SAMPLES, Study, names_of, tidy
from probes.guard.detection.files import MIN_QUESTIONS
from probes.guard.repair.trials import GATES
from probes.guard.routing import Outcomes
from probes.plots.style import COLOURS
from probes.sweeps.tasks import TooFewRows

Drawings = dict[str, Callable[[Axes], None]]  # by title

_BARS = {REPAIRED: COLOURS[2], UNKNOWN_RIGHT: "0.55", BROKEN: COLOURS[1]}
_ROWS = {REPAIRED: "HK+", UNKNOWN_RIGHT: "HK-", BROKEN: "correct"}
_CURVES = {AFTER: "-", BEFORE: "--", LOGPROB: "-.", AGREEMENT: ":", ALL_CONTROLS: ":"}
_CURVE_COLOURS = (0, 5, 4, 3, 6)


def measure(study: Study, finding: Finding) -> None:
    estimates: list[Estimate] = []
    drawings: Drawings = {}
    for run in study.runs:
        for found in _measure_run(study, RunRows(run), finding, drawings):
            estimates.append(names_of(run) | {key.replace("value", "estimate"): found[key] for key in found})
    finding.table = tidy(estimates, ["model", "dataset", "setting", "prompts", "method", "measure"])
    with panels(finding, study, list(drawings), columns=2, size=(6.0, 4.2)) as axes:
        for axis, draw in zip(axes, drawings.values(), strict=True):
            draw(axis)


def _measure_run(study: Study, rows: RunRows, finding: Finding, drawings: Drawings) -> Iterator[Estimate]:
    """Yields a run's estimates, and adds its sentences to `finding` and its panels to `drawings`."""
    run, size, compared = rows.run, {**SAMPLES, **study.samples}["mitigation"], {}
    detector = make_detector(rows) if len(rows.by_question) >= MIN_QUESTIONS else None
    for setting in detector.settings if detector else ():
        with suppress(TooFewRows):
            compared[setting] = compare_edits(study, rows, setting, size)
    if lacking := [name for name in rows.labels.settings if name not in compared]:
        finding.sentences.append(f"{run.title}: too few rows to tell under {', '.join(lacking)}.")
    for setting in (*compared, PLAIN) if detector else ():
        name, prompts = ("plain", "plain") if setting == PLAIN else (setting, "setting")
        title, edits = f"{run.title}, {name}", compared.get(setting, {"estimates": []})
        if setting != PLAIN:
            finding.sentences.append(f"{title}: {_on_repairs(**edits)}")
            effects = pd.DataFrame(edits["estimates"])
            drawings[f"{title}\nwhat is repaired"] = partial(draw_gap, effects=effects)
        ids, right, signals = tested_signals(rows, setting, size)
        abstaining = list(auroc_estimates(signals, right, ids, run.seed))
        abstaining += router_estimates(signals, right, run.seed)
        finding.sentences.append(f"{title}: {_on_abstaining(abstaining)}")
        drawings[f"{title}\nabstaining"] = partial(draw_risk, signals=signals, right=right)
        yield from ({"setting": name, "prompts": prompts} | e for e in (*edits["estimates"], *abstaining))


def _text(estimates: list, method: str, measure: str, style: str = ".0%", prompts: str = "setting") -> str:
    """Returns one of the estimates with its interval, for a sentence."""
    for found in estimates:
        if (found["method"], found["measure"], found.get("prompts", prompts)) == (method, measure, prompts):
            return f"{found['value']:{style}} ({found['low']:{style}} to {found['high']:{style}})"
    return "an unknown share"


def _on_repairs(estimates: list[Estimate], gate: str | None, helps: bool) -> str:
    text, steered = partial(_text, estimates), STEERING + GATES[gate]
    return (
        f"the learned repair mends {text(METHOD, REPAIRED)} of HK+ answers and breaks "
        f"{text(METHOD, BROKEN)} of correct ones. HK- answers are then right in "
        f"{text(METHOD, UNKNOWN_RIGHT)}, and unedited behind fresh shots in "
        f"{text(UNEDITED, UNKNOWN_RIGHT, prompts='plain')}; training towards the model's own answers builds "
        f"in much of that gap. With no such training, the figures are {text(steered, REPAIRED)} for HK+ and "
        f"{text(steered, UNKNOWN_RIGHT)} for HK- under the {steered}. That "
        f"{'beats' if helps else 'is not shown to beat'} 20 random directions on validation questions."
    )


def _on_abstaining(estimates: list[Estimate]) -> str:
    text = partial(_text, estimates)
    has_controls = any(found["method"] == ALL_CONTROLS for found in estimates)
    controls = f", and {ALL_CONTROLS} {text(ALL_CONTROLS, 'AUROC', '.2f')}" if has_controls else ""
    return (
        f"after the answer the detector's AUROC is {text(AFTER, 'AUROC', '.2f')}; the log-probability has "
        f"{text(LOGPROB, 'AUROC', '.2f')}{controls}. Accepting 20% errors, it answers "
        f"{text(AFTER, 'answered at 20% errors')} of the questions."
    )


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
