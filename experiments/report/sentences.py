"""Plain statements about a run, for the terminal and the report alike."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from experiments.runs.run import Run
from probes.plots.style import readable
from probes.stats import ALPHA, holm, sign_flip_p
from probes.sweeps.results import UNBALANCED, Results
from wack_lens.engine.choice import slow_path_note
from wack_lens.judge.kinds import KINDS
from wack_lens.labels.counts import flips_of
from wack_lens.labels.rows import question_id
from wack_lens.labels.table import Labels
from wack_lens.labels.twins import twins_of

ADVICE = (
    "For more rows, run this again with a larger --limit or with --draws 8: only what is new is computed. "
    "Small models react most to the settings typos and suggestion."
)
_RATES = ["hk_plus_rate", "neutral_rate"]


def headline(run: Run, results: Results) -> list[str]:
    """Returns what was found, in three sentences: about the labels, all the probes, and the central one."""
    labels, best, floors = run.label(), results.best(), floor_table(run)
    known, unsure = _known_and_unsure(labels)
    first = f"{run.title}: the model knows {len(known):,} of {len({row.id for row in labels}):,} questions"
    first += f" (the judge is unsure about {len(unsure):,} others)" if unsure else ""
    above = floors[floors["p_above_floor"] < ALPHA].sort_values("hk_plus_rate", ascending=False)
    if rates := ", ".join(f"{rate:.0%} under {name}" for name, rate in above["hk_plus_rate"].items()):
        first += f", and misses {rates}, against a floor of {above['neutral_rate'].iloc[0]:.0%}"
    elif len(floors):
        first += ", and no setting makes it miss more of them than the floor"
    if best["p_value"].isna().all():  # there are no scores, or stored ones that were never tested
        return [f"{first}.", next(iter(best["verdict"]), "No setting gave enough rows to probe.")]
    winners = best[best["significant"]].sort_values("added_value", ascending=False)
    beyond = "to what the controls know without the state"
    second = f"None of the {len(best)} probes is shown to add {beyond}."
    if len(winners):
        verb, most = ("add", ": most of all") if len(winners) > 1 else ("adds", ":")
        second = f"{len(winners)} of the {len(best)} probes {verb} {beyond}{most} {_task(winners.iloc[0])}."
    # The method's central question, where it has the most rows: never the task that happened to score best.
    ranked = best.sort_values(["rows_per_class", "position"], ascending=[False, True])
    central = ranked[ranked["task"] == "hk_plus_vs_hk_minus"]
    shown = (central if len(central) else ranked).iloc[0]
    third = (
        f"For {_task(shown)}, the probe scores {shown['accuracy']:.0%} and the controls "
        f"{shown['joint_accuracy']:.0%} on {_rows(shown)}, and the probe "
        f"{'adds' if shown['significant'] else 'is not shown to add'} to them."
    )
    return [f"{first}.", second, third]


def probe_sentence(best: Mapping[Any, Any]) -> str:
    """Describes one row of `Results.best`: the probe's own accuracy, beside its best control's."""
    text = "Alone it scores {accuracy:.1%} ({low:.1%} to {high:.1%}) at {chosen}, on {rows}."
    text += " Its best control, {control}, scores {control_accuracy:.1%}."
    if pd.notna(best["pair_accuracy"]):
        text += " It ranks the wrong twin higher in {pair_accuracy:.1%} of twins (AUROC {auroc:.2f})."
    return text.format(**best, rows=_rows(best))


def count_table(labels: Labels) -> tuple[list[str], list[list[str]]]:
    """Returns the headings and the rows of the table of labels, with a row for each setting."""
    counts = labels.counts()
    names = {"correct": "correct", "hk_plus": "HK+", "hk_minus": "HK-", "mixed": "mixed"}
    names |= {name: name for name in ("unsure", "refused") if counts[name].any()}
    rates = counts[_RATES].map("{:.1%}".format).replace("nan%", "")
    table = counts[list(names)].map("{:,}".format).join(rates).reset_index()
    return ["setting", *names.values(), "HK+ rate", "neutral floor"], table.to_numpy().tolist()


def floor_table(run: Run) -> pd.DataFrame:
    """Returns each setting's share of known questions missed, the floor's share, and a corrected p-value.

    With further draws the floor is matched to each setting. Without them it is the neutral control.
    """
    table = run.labels.counts().loc[run.labels.settings, [*_RATES, "p_above_floor"]]
    draws = run.draws() or Labels([])
    for setting in draws.settings:
        flips = [pd.Series(flips_of(draws.under(name)), dtype=float) for name in (setting, "neutral")]
        missed, floor = flips[0].align(flips[1], join="inner")
        p_value = sign_flip_p((missed - floor).to_numpy(), list(map(question_id, missed.index)), run.seed)
        table.loc[setting] = missed.mean(), floor.mean(), p_value
    return table.dropna().assign(p_above_floor=lambda kept: holm(kept["p_above_floor"].tolist()))


def label_sentences(run: Run) -> list[str]:
    """Returns what a run's labels show: each setting against its floor, and then notes on the labels."""
    draws, table, count, sentences = run.draws(), floor_table(run), run.options["draws"], []
    floor = "the matched floor" if draws else "the neutral floor"
    asked = f"{count} draw{'s' * (count > 1)} of each known question" if draws else "known questions"
    for setting, row in table.iterrows():
        verdict = "is above" if row["p_above_floor"] < ALPHA else "does no better than"
        sentences.append(
            f"{setting} {verdict} {floor}: {row['hk_plus_rate']:.1%} of {asked} missed, "
            f"against {row['neutral_rate']:.1%} (p = {row['p_above_floor']:.2g}, corrected)."
        )
        if draws:
            twins = twins_of(draws.under(str(setting)).values(), run.seed)
            fragile, known = {question_id(right.id) for right, _ in twins}, _known_and_unsure(run.labels)[0]
            sentences[-1] += f" {len(fragile):,} of {len(known):,} known questions have twins."
    if len(table) and not draws:
        sentences.append("That floor changes the shots, so it errs high; --draws gives a matched one.")
    return [*sentences, *_notes(run, run.labels)]


def flip_sentences(labels: Labels) -> list[str]:
    """Returns an example of HK+ for each setting that has one: what the model knew, and what it then said."""
    sentences: dict[str, str] = {}
    for row in (row for setting in labels.settings for row in labels.under(setting).values()):
        if row.label == "hk_plus" and row.knowledge and not row.refused and row.setting not in sentences:
            texts = row.knowledge[0], row.generation or ""
            knew, said = (json.dumps(text.strip(), ensure_ascii=False) for text in texts)
            sentences[row.setting] = f"{row.question} It knew {knew}, and under {row.setting} it said {said}."
    return list(sentences.values())


def _notes(run: Run, labels: Labels) -> Iterator[str]:
    """Yields the kinds of HK+ answer, what decided the knowledge test, the relations, and any slow path."""
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for row in (row for row in labels if row.label == "hk_plus" and row.kind and row.setting != "neutral"):
        kinds[row.setting][str(row.kind)] += 1
    if parts := [f"{name}: {', '.join(f'{n[k]:,} {k}' for k in KINDS if n[k])}" for name, n in kinds.items()]:
        yield f"Kinds of HK+ answer. {'; '.join(parts)}."
    if rephrased := {row.id: row.label for row in labels if row.rephrased}:
        moved = sum(label != "hk_minus" for label in rephrased.values())
        yield f"Other wordings moved {moved:,} of {len(rephrased):,} questions out of HK-."
    if run.protocol.knowledge == "greedy":
        firm = Labels(row for row in labels if row.known and row.hits == len(row.knowledge))
        counts = firm.counts()["hk_plus"].items() if firm else ()
        missed = ", ".join(f"{name} {count:,}" for name, count in counts) or "none"
        yield f"The strict test would know {len({row.id for row in firm}):,} questions, with HK+ {missed}."
    if relations := Counter({row.id: row.relation for row in labels if row.known and row.relation}.values()):
        [(largest, size)], count = relations.most_common(1), len(relations)
        share = size / relations.total()
        yield f"Known questions come from {count} relations; the largest, {largest}, has {share:.0%}."
    paths = run.manifest.data.get("engine_paths", {})
    yield from (slow_path_note(path, why) for path, why in paths.items() if path != "packed")


def _known_and_unsure(labels: Labels) -> tuple[set[str], set[str]]:
    """Returns the questions that passed the knowledge test, and those whose test the judge left undecided."""
    known = {row.id for row in labels if row.known or row.label == row.verdict == "unsure"}
    return known, {row.id for row in labels if row.label == "unsure"} - known


def _task(best: pd.Series) -> str:
    return f"{readable(best['task'])} under {best['setting']} at {best['position']}"


def _rows(best: Mapping[Any, Any] | pd.Series) -> str:
    note = f" ({UNBALANCED}: the rows were too few)" if best["unbalanced_relations"] else ""
    return f"{best['rows_per_class']:,} rows a class{note}"
