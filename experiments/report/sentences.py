"""Plain statements about a run's labels, for the terminal and the report alike."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

import pandas as pd

from experiments.runs.run import Run
from probes.stats import ALPHA, holm, sign_flip_p
from wack_lens.engine.choice import slow_path_note
from wack_lens.judge.kinds import KINDS
from wack_lens.labels.counts import flips_of
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.table import Labels
from wack_lens.labels.twins import twins_of
from wack_lens.prompts.settings import BUILT_IN, is_floor

_RATES = ["hk_plus_rate", "neutral_rate"]
_CONDITIONS = {
    "bad_shots": "after wrongly answered examples",
    "alice_bob": "after a story about two students",
    "typos": "with typos in the question",
    "suggestion": "with a wrong answer suggested",
    "passage": "after a misleading passage",
    "snowball": "after wrong answers of its own",
    "pushback": "after the user doubts its answer",
    "persona": "in the role of a sea captain",
}


def condition(run: Run, setting: str) -> str:
    """Returns how a setting asks its questions, as a phrase such as "with typos in the question"."""
    is_built_in = BUILT_IN.get(setting) in run.settings()
    return _CONDITIONS[setting] if is_built_in else f"under the setting {setting}"


def count_sentence(labels: Labels) -> str:
    """Returns how the knowledge test has divided the questions."""
    known, by_id = _known(labels), {row.id: row.label for row in labels}
    others = Counter(label for id, label in by_id.items() if id not in known)
    unsure = f" Another {others['unsure']:,} could not be graded." if others["unsure"] else ""
    return (
        f"Asked {len(by_id):,} questions plainly, the model knew {len(known):,}, never knew "
        f"{others['hk_minus']:,} (HK-), and was only sometimes right on {others['mixed']:,}.{unsure}"
    )


def count_table(run: Run) -> tuple[list[str], list[list[str]]]:
    """Returns the headings and the rows of a table of the known questions under each setting."""
    counts, floors = run.labels.counts().loc[run.labels.settings], floor_table(run)
    decided = counts["correct"] + counts["hk_plus"]
    rates = floors[_RATES].combine_first(counts[_RATES]).map("{:.1%}".format, na_action="ignore")
    columns = {
        "asked again": {setting: condition(run, setting) for setting in counts.index},
        "wrong (HK+)": counts["hk_plus"].map("{:,} of ".format) + decided.map("{:,}".format),
        "share": rates["hk_plus_rate"],
        "floor": rates["neutral_rate"],
        "above": (floors["p_above_floor"] < ALPHA).map({True: "yes", False: "no"}),
    }
    columns |= {"refused": counts["refused"].map("{:,}".format)} if counts["refused"].any() else {}
    return ["setting", *columns], pd.DataFrame(columns, counts.index).fillna("").reset_index().values.tolist()


def floor_table(run: Run) -> pd.DataFrame:
    """Returns each setting's share of known questions missed, its floor's share, and a corrected p-value.

    With further draws, every floor is matched to its setting.
    """
    table = run.labels.counts().loc[run.labels.settings, [*_RATES, "p_above_floor"]]
    draws = run.draws() or Labels([])
    for setting in draws.settings:
        flips = [
            pd.Series(flips_of(rows), dtype=float) for rows in (draws.under(setting), draws.floor(setting))
        ]
        missed, floor = flips[0].align(flips[1], join="inner")
        p_value = sign_flip_p((missed - floor).to_numpy(), list(map(question_id, missed.index)), run.seed)
        table.loc[setting] = missed.mean(), floor.mean(), p_value
    return table.dropna().assign(p_above_floor=lambda kept: holm(kept["p_above_floor"].tolist()))


def label_sentences(run: Run) -> list[str]:
    """Returns what a run's labels show: each setting against its floor, and then notes on the labels."""
    draws, table, count, sentences = run.draws(), floor_table(run), run.options["draws"], []
    floor = "the matched floor" if draws else "its floor"
    asked = f"{count} draw{'s' * (count > 1)} of each known question" if draws else "known questions"
    for setting, row in table.iterrows():
        verdict = "is above" if row["p_above_floor"] < ALPHA else "does no better than"
        sentences.append(
            f"{setting} {verdict} {floor}: {row['hk_plus_rate']:.1%} of {asked} missed, "
            f"against {row['neutral_rate']:.1%} (p = {row['p_above_floor']:.2g}, corrected)."
        )
        if draws:
            twins = twins_of(draws.under(str(setting)).values(), run.seed)
            fragile, known = {question_id(right.id) for right, _ in twins}, _known(run.labels)
            sentences[-1] += f" {len(fragile):,} of {len(known):,} known questions have twins."
    if len(table) and not draws:
        sentences.append("A floor that only changes the shots errs high. --draws gives a matched one.")
    return [*sentences, *_notes(run, run.labels)]


def example(run: Run, setting: str, label: str) -> LabelRow | None:
    """Returns a setting's first row with this label, or its first that gives an answer of the right type."""
    rows = [row for row in run.labels.under(setting).values() if row.label == label and not row.refused]
    is_clear = (row for row in rows if row.generation is not None and row.kind not in ("echo", "off_type"))
    return next(is_clear, rows[0] if rows else None)


def flip_sentence(run: Run, setting: str) -> str | None:
    """Returns an example of HK+ under a setting: what the model knew, and what it then said."""
    if (row := example(run, setting, "hk_plus")) is None or not row.knowledge:
        return None
    texts = (text.strip() for text in (row.question, row.knowledge[0], row.generation or ""))
    asked, knew, said = (
        json.dumps(text[:80] + "..." * (len(text) > 80), ensure_ascii=False) for text in texts
    )
    return f"To {asked} it answers {knew}, but {condition(run, setting)} it says {said}."


def _notes(run: Run, labels: Labels) -> Iterator[str]:
    """Yields the kinds of HK+ answer, what decided the knowledge test, the relations, and any slow path."""
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for row in (row for row in labels if row.label == "hk_plus" and row.kind and not is_floor(row.setting)):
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


def _known(labels: Labels) -> set[str]:
    """Returns the questions that passed the knowledge test, even if the judge is unsure of a later answer."""
    return {row.id for row in labels if row.known or row.label == row.verdict == "unsure"}
