"""On held-out questions: what a repair mends and breaks, and what abstaining buys."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from experiments.extra.mitigation.figure import draw_gap, draw_risk
from experiments.extra.mitigation.repair import STEERING, compare_edits
from experiments.extra.mitigation.selective import ALL_CONTROLS, router_estimates, tested_signals
from experiments.finding import Finding
from experiments.guard.assessment import BROKEN, REPAIRED, UNEDITED, UNKNOWN_RIGHT
from experiments.guard.detectors import make_detector
from experiments.guard.reliability import AFTER, LOGPROB, Estimate, auroc_estimates
from experiments.guard.repairs import METHOD
from experiments.guard.rows import PLAIN, RunRows
from experiments.studies.figures import panels
from experiments.studies.study import SAMPLES, Study, names_of, tidy
from probes.guard.detection.files import MIN_QUESTIONS
from probes.guard.repair.trials import GATES
from probes.sweeps.tasks import TooFewRows

Drawings = dict[str, Callable[[Axes], None]]  # by title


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
