"""On held-out questions: what a repair mends and breaks, and what abstaining buys."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from experiments.extra.mitigation.figure import draw_gap, draw_risk
from experiments.extra.mitigation.repair import STEERING, repair_of, repair_records, steering_of
from experiments.extra.mitigation.selective import ALL_CONTROLS, router_records, tested_signals
from experiments.finding import Finding
from experiments.guard.assessment import BROKEN, REPAIRED, UNEDITED, UNKNOWN_RIGHT
from experiments.guard.detector_rows import PLAIN, RunRows
from experiments.guard.detectors import make_detectors
from experiments.guard.reliability import AFTER, LOGPROB, Record, auroc_records
from experiments.guard.repairs import METHOD
from experiments.runs.run import Run
from experiments.studies.figures import panels
from experiments.studies.study import SAMPLES, Study, names_of, tidy
from probes.guard.repair.steering import Steering
from probes.guard.repair.trials import GATES
from probes.sweeps.tasks import TooFewRows

Drawings = dict[str, Callable[[Axes], None]]  # by title


def measure(study: Study, finding: Finding) -> None:
    records: list[Record] = []
    drawings: Drawings = {}
    for run in study.runs:
        records += ({**names_of(run), **found} for found in _measure_run(study, run, finding, drawings))
    renamed = [{key.replace("value", "estimate"): value for key, value in found.items()} for found in records]
    finding.table = tidy(renamed, ["model", "dataset", "setting", "prompts", "method", "measure"])
    with panels(finding, study, list(drawings), columns=2, size=(6.0, 4.2)) as axes:
        for axis, draw in zip(axes, drawings.values(), strict=True):
            draw(axis)


def _measure_run(study: Study, run: Run, finding: Finding, drawings: Drawings) -> Iterator[Record]:
    size, rows, detector = {**SAMPLES, **study.samples}["mitigation"], RunRows(run), make_detectors(run)
    steerings = {}
    for setting in detector.settings:
        with suppress(TooFewRows):
            steerings[setting] = steering_of(run, detector, setting)
    if lacking := [name for name in run.labels.settings if name not in steerings]:
        finding.sentences.append(f"{run.title}: too few rows to tell under {', '.join(lacking)}.")
    for way in (*steerings, PLAIN) if detector.scorers else ():
        name = "plain" if way == PLAIN else way
        title = f"{run.title}, {name}"
        found: list[Record] = []
        if way != PLAIN:
            found += repair_records(study, rows, detector, repair_of(run, size), steerings[way], size)
            finding.sentences.append(f"{title}: {_on_repairs(found, steerings[way])}")
            drawings[f"{title}\nwhat is repaired"] = partial(draw_gap, effects=pd.DataFrame(found))
        tested = tested_signals(rows, detector, way, size)
        signals, right = tested["signals"], tested["right"]
        abstaining = [
            *auroc_records(signals, right, tested["ids"], run.seed),
            *router_records(signals, right, run.seed),
        ]
        found += (entry | {"prompts": "plain" if way == PLAIN else "setting"} for entry in abstaining)
        finding.sentences.append(f"{title}: {_on_abstaining(abstaining)}")
        drawings[f"{title}\nabstaining"] = partial(draw_risk, signals=signals, right=right)
        yield from ({"setting": name, **entry} for entry in found)


def _text(
    records: list[Record], method: str, measure: str, style: str = ".0%", prompts: str = "setting"
) -> str:
    for found in records:
        if (found["method"], found["measure"], found.get("prompts", prompts)) == (method, measure, prompts):
            return f"{found['value']:{style}} ({found['low']:{style}} to {found['high']:{style}})"
    return "an unknown share"


def _on_repairs(records: list[Record], steering: Steering) -> str:
    text, steered = partial(_text, records), STEERING + GATES[steering.info["gate"]]
    verdict = "beats" if steering.info["helps"] else "is not shown to beat"
    return (
        f"the learned repair mends {text(METHOD, REPAIRED)} of HK+ answers and breaks "
        f"{text(METHOD, BROKEN)} of correct ones. HK- answers are then right in "
        f"{text(METHOD, UNKNOWN_RIGHT)}, and unedited behind fresh shots in "
        f"{text(UNEDITED, UNKNOWN_RIGHT, prompts='plain')}; training towards the model's own answers builds "
        f"in much of that gap. With no such training, the figures are {text(steered, REPAIRED)} for HK+ and "
        f"{text(steered, UNKNOWN_RIGHT)} for HK- under the {steered}. That {verdict} 20 random directions "
        "on validation questions."
    )


def _on_abstaining(records: list[Record]) -> str:
    text = partial(_text, records)
    has_controls = any(found["method"] == ALL_CONTROLS for found in records)
    controls = f", and {ALL_CONTROLS} {text(ALL_CONTROLS, 'AUROC', '.2f')}" if has_controls else ""
    return (
        f"after the answer the detector's AUROC is {text(AFTER, 'AUROC', '.2f')}; the log-probability has "
        f"{text(LOGPROB, 'AUROC', '.2f')}{controls}. Accepting 20% errors, it answers "
        f"{text(AFTER, 'answered at 20% errors')} of the questions."
    )
