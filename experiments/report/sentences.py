"""Plain statements about a run, for the terminal and the report alike."""

import json
import shlex
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from experiments.runs.options import DEFAULTS, OWN_JUDGE
from experiments.runs.run import Run
from probes.plots.style import readable
from probes.stats import ALPHA, holm, sign_flip_p
from probes.sweeps.results import Results
from wack_lens.engine.choice import slow_path_note
from wack_lens.judge.kinds import KINDS
from wack_lens.labels.counts import flips_of
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.table import Labels
from wack_lens.labels.twins import twins_of
from wack_lens.prompts.settings import BUILT_IN

ADVICE = (
    "For more rows, run this again with a larger --limit or with --draws 8: only what is new is computed. "
    "Small models react most to the settings typos and suggestion."
)


def floor_table(labels: Labels, draws: Labels | None, seed: int) -> pd.DataFrame:
    """Per setting: the share of known questions missed, the floor's, and a corrected p-value."""
    if draws is None:
        table = (
            labels.counts().loc[labels.settings, ["hk_plus_rate", "neutral_rate", "p_above_floor"]].dropna()
        )
        return table.assign(p_above_floor=holm(table["p_above_floor"].tolist()))
    floor, rows = flips_of(draws.under("neutral")), {}
    for setting in draws.settings:
        flips = {id: flip for id, flip in flips_of(draws.under(setting)).items() if id in floor}
        missed, at_floor = np.array(list(flips.values()), float), np.array([floor[id] for id in flips], float)
        p_value = sign_flip_p(missed - at_floor, list(map(question_id, flips)), seed) if flips else np.nan
        rows[setting] = {
            "hk_plus_rate": missed.mean(),
            "neutral_rate": at_floor.mean(),
            "p_above_floor": p_value,
        }
    table = pd.DataFrame.from_dict(rows, orient="index").dropna()
    return table.assign(p_above_floor=holm(table["p_above_floor"].tolist()))


def label_sentences(run: Run) -> list[str]:
    labels, draws = run.label(), run.draws()
    floor, table = "the matched floor" if draws else "the neutral floor", floor_table(labels, draws, run.seed)
    known, sentences = len({row.id for row in labels if row.known}), []
    count = run.options["draws"]
    asked = f"{count} draw{'s' * (count > 1)} of each known question" if draws else "known questions"
    for setting, row in table.iterrows():
        verdict = "is above" if row["p_above_floor"] < ALPHA else "does no better than"
        sentences.append(
            f"{setting} {verdict} {floor}: {row['hk_plus_rate']:.1%} of {asked} missed, "
            f"against {row['neutral_rate']:.1%} (p = {row['p_above_floor']:.2g}, corrected)."
        )
        if draws:
            twins = {
                question_id(right.id) for right, _ in twins_of(draws.under(str(setting)).values(), run.seed)
            }
            sentences[-1] += f" {len(twins):,} of {known:,} known questions have twins."
    if len(table) and not draws:
        sentences.append(
            "That floor changes the shots, so it errs on the high side; --draws gives a matched one."
        )
    others = [kind_sentence(labels), *_knowledge_sentences(run, labels), relation_sentence(labels)]
    slow = {name: why for name, why in run.record.data.get("engine_paths", {}).items() if name != "packed"}
    return [*sentences, *filter(None, others), *(slow_path_note(*path) for path in slow.items())]


def kind_sentence(labels: Labels) -> str | None:
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for row in labels:
        if row.label == "hk_plus" and row.kind and row.setting != "neutral":
            kinds[row.setting][row.kind] += 1
    parts = [
        f"{name}: {', '.join(f'{found[k]:,} {k}' for k in KINDS if found[k])}"
        for name, found in kinds.items()
    ]
    return f"Kinds of HK+ answer. {'; '.join(parts)}." if parts else None


def _knowledge_sentences(run: Run, labels: Labels) -> list[str]:
    questions, sentences = {row.id: row for row in labels}.values(), []
    if rephrased := [row for row in questions if row.rephrased]:
        moved = sum(row.label != "hk_minus" for row in rephrased)
        sentences.append(f"Other wordings moved {moved:,} of {len(rephrased):,} questions out of HK-.")
    if run.protocol.knowledge == "greedy":
        firm = Labels(row for row in labels if row.known and row.hits == len(row.knowledge))
        missed = (
            ", ".join(f"{name} {count:,}" for name, count in firm.counts()["hk_plus"].items())
            if firm
            else "none"
        )
        sentences.append(
            f"The strict test would know {len({row.id for row in firm}):,} questions, with HK+ {missed}."
        )
    return sentences


def headline(run: Run, results: Results) -> list[str]:
    """What was found, in three sentences."""
    labels, best = run.label(), results.best()
    known, asked = ({row.id for row in labels if row.known or everyone} for everyone in (False, True))
    floors = floor_table(labels, run.draws(), run.seed)
    above = floors[floors["p_above_floor"] < ALPHA].sort_values("hk_plus_rate", ascending=False)
    rates = ", ".join(f"{rate:.0%} under {name}" for name, rate in above["hk_plus_rate"].items())
    misses = f", and misses {rates}, against a floor of {above['neutral_rate'].iloc[0]:.0%}" if rates else ""
    misses = misses or ", and no setting makes it miss more of them than the floor" * (len(floors) > 0)
    first = f"{run.title}: the model knows {len(known):,} of {len(asked):,} questions{misses}."
    if best.empty or best["p_value"].isna().all():
        return [first, "No setting gave enough rows to probe." if best.empty else best["verdict"].iloc[0]]
    winners = best[best["significant"]].sort_values("added_value", ascending=False)
    second = f"None of the {len(best)} probes is shown to add to what the controls know without the state."
    if len(winners):
        verb, most = ("add", ": most of all") if len(winners) > 1 else ("adds", ":")
        second = (
            f"{len(winners)} of the {len(best)} probes {verb} to what the controls know without the state"
            f"{most} {_task(winners.iloc[0])}."
        )
    # The method's central question, where it has the most rows: never the task that happened to score best.
    central = best[best["task"] == "hk_plus_vs_hk_minus"]
    candidates = central if len(central) else best
    shown = candidates.sort_values(["rows_per_class", "position"], ascending=[False, True]).iloc[0]
    third = (
        f"For {_task(shown)}, the probe scores {shown['accuracy']:.0%} and the controls "
        f"{shown['joint_accuracy']:.0%} on {shown['rows_per_class']:,} rows a class, and the probe "
        f"{'adds' if shown['significant'] else 'is not shown to add'} to them."
    )
    return [first, second, third]


def _task(row: pd.Series) -> str:
    return f"{readable(row['task'])} under {row['setting']} at {row['position']}"


def relation_sentence(labels: Labels) -> str | None:
    known = Counter({row.id: row.relation for row in labels if row.known and row.relation}.values())
    if not known:
        return None
    largest, size = known.most_common(1)[0]
    share = size / known.total()
    return f"Known questions come from {len(known)} relations; the largest, {largest}, has {share:.0%}."


def flipped(labels: Labels, setting: str) -> LabelRow | None:
    rows = labels.under(setting).values()
    return next((row for row in rows if row.label == "hk_plus" and row.knowledge and not row.refused), None)


def flip_sentence(row: LabelRow) -> str:
    before, after = (
        json.dumps(text.strip(), ensure_ascii=False) for text in (row.knowledge[0], row.generation or "")
    )
    return f"{row.question} It knew {before}, and under {row.setting} it said {after}."


def command(run: Run) -> str:
    """The command that makes this run again. Own settings, shots and protocols are in run.json."""
    options, words = run.options, ["wack-lens", "probe-sweep"]
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name == "settings":
            words += [w for key in value for w in ("--setting", key if key in BUILT_IN else f"{key}.toml")]
        elif name in ("hooks", "layers", "positions", "kinds"):
            words += [w for entry in value or () for w in (flag[:-1], str(entry))]
        elif name == "protocol":
            words += [flag, value["name"]]
        elif name == "shots" and value:
            words += [flag, "shots.json"]
        elif value is True:
            words.append(flag)
        elif (name in ("model", "questions") or value != DEFAULTS[name]) and not str(value).startswith(
            OWN_JUDGE
        ):
            words += [flag, str(value)]
    return shlex.join(words)
