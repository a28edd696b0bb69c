"""On held-out questions: what steering repairs and breaks, and what abstaining buys."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from experiments.answering.router import mixed_rows, save_router
from experiments.answering.trials import GATES, Trials, column
from experiments.beyond.mitigation.repair import CEILING, repair_records
from experiments.beyond.mitigation.selective import (
    BEFORE,
    risk_curve,
    router_records,
    signal_records,
    signals,
)
from experiments.finding import Finding
from experiments.studies.figures import panels
from experiments.studies.study import SAMPLES, Study, names_of, tidy
from probes.acting.steering import Steering
from probes.plots.style import COLOURS
from probes.stats import points, share_text

ASK = "ask"  # in place of a setting: the mix of plain and mistyped questions that `ask` is set on


def measure(study: Study, finding: Finding) -> None:
    records, drawn = [], {}
    for own in study.runs:
        trials = Trials(own, {**SAMPLES, **study.samples}["mitigation"])
        if lacking := [name for name in own.labels.settings if name not in trials.settings]:
            finding.sentences.append(f"{own.title}: too few rows to tell under {', '.join(lacking)}.")
        for setting in trials.settings:
            steering, tested = trials.steering(setting), trials.natural(setting, "test", in_full=True)
            found = [*repair_records(study, trials, setting), *signal_records(tested, own.seed)]
            found += router_records(
                trials.natural(setting, "validation"), tested, "pre", -1, steering.info["helps"]
            )
            records += [{**names_of(own), "setting": setting, **record} for record in found]
            table = pd.DataFrame(found).set_index(["method", "measure"])
            drawn[f"{own.title}, {setting}"] = table, tested
            finding.sentences += [f"{own.title}, {setting}: {text}" for text in _sentences(table, steering)]
        if trials.settings:
            save_router(trials)
            helps = trials.best_steering.info["helps"]
            found = list(
                router_records(mixed_rows(trials), mixed_rows(trials, tested=True), "pooled", 1, helps)
            )
            records += [{**names_of(own), "setting": ASK, **record} for record in found]
            table = pd.DataFrame(found).set_index(["method", "measure"])
            verb = "may steer" if helps else "does not steer"
            finding.sentences.append(f"{own.title}: `ask` {verb} by default. {_routed(table)}")
    renames_of = [{key.replace("share", "estimate"): value for key, value in row.items()} for row in records]
    finding.table = tidy(renames_of, ["model", "dataset", "setting", "method", "measure"])
    titles = [f"{title}\n{what}" for title in drawn for what in ("steering", "abstaining")]
    with panels(finding, study, titles, columns=2, size=(6.0, 3.8)) as axes:
        for at, (table, tested) in enumerate(drawn.values()):
            _draw_repair(axes[2 * at], table)
            _draw_risk(axes[2 * at + 1], table, tested)


def _share(table: pd.DataFrame, method: str, measure: str) -> str:
    row = table.loc[method, measure].to_dict()
    return share_text(row | {"rows": int(row["rows"])})


def _routed(table: pd.DataFrame) -> str:
    return (
        f"Accepting 20% errors, the router answers {_share(table, 'router at 20%', 'coverage')} questions "
        f"and errs on {_share(table, 'router at 20%', 'risk')}."
    )


def _sentences(table: pd.DataFrame, steering: Steering) -> list[str]:
    gate, (low, high) = GATES[steering.info["gate"]], steering.info["lead"]
    verdict = "beats" if low > 0 else "does no better than"
    area, lead = table.loc[BEFORE, "auroc"]["share"], table.loc[BEFORE, "auroc lead"]
    return [
        f"steering at {', '.join(steering.directions)}, strength {steering.strength:g}{gate}, repairs "
        f"{_share(table, 'steering' + gate, 'repaired')} HK+ answers and breaks "
        f"{_share(table, 'steering' + gate, 'broken')} correct ones. It {verdict} a random direction "
        f"(repaired less broken: {100 * low:+.0f} to {100 * high:+.0f} points ahead).",
        f"before the answer, the detector's AUROC for a wrong one is {area:.2f} (against five samples: "
        f"{points(lead['share'], lead['share_low'], lead['share_high'])}). {_routed(table)}",
    ]


def _draw_repair(axis: Axes, table: pd.DataFrame) -> None:
    names = {"repaired": "HK+ repaired", "broken": "correct broken", "changed": "HK- changed"}
    for number, (measure, colour) in enumerate(zip(names, (COLOURS[2], COLOURS[1], "0.6"), strict=True)):
        own = table.xs(measure, level="measure").drop(index=CEILING, errors="ignore")
        errors = [(own["share"] - own["share_low"]).abs(), (own["share_high"] - own["share"]).abs()]
        places = [at + 0.27 * (number - 1) for at in range(len(own))]
        axis.barh(
            places, own["share"], 0.27, xerr=errors, color=colour, label=names[measure], error_kw={"lw": 0.6}
        )
        axis.set_yticks(range(len(own)), own.index)
    axis.axvline(
        table.loc[CEILING, "repaired"]["share"], color=COLOURS[2], linestyle="--", label=f"ceiling: {CEILING}"
    )
    axis.set_xlim(0, 1.02)
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.invert_yaxis()


def _draw_risk(axis: Axes, table: pd.DataFrame, tested: pd.DataFrame) -> None:
    styles = zip((0, 5, 4, 3), ("-", "--", "-.", ":"), strict=True)
    for (name, (trust, _)), (colour, line) in zip(signals(tested).items(), styles, strict=True):
        axis.plot(*risk_curve(trust, column(tested, "wrong")[:, 0]), line, color=COLOURS[colour], label=name)
    coverage, risk = (table.xs(name, level="measure")["share"] for name in ("coverage", "risk"))
    axis.plot(coverage, risk, "ko", markersize=4, label="router at 10, 20, 30 and 50% errors")
    axis.set(xlabel="questions answered", ylabel="of those, wrong", xlim=(0, 1.02), ylim=(-0.02, 1))
    for own in (axis.xaxis, axis.yaxis):
        own.set_major_formatter(PercentFormatter(1))
