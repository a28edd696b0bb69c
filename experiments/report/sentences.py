"""Plain statements about a run's labels, for the terminal and the report alike."""

import json
import shlex
from collections import Counter

from experiments.runs.run import Run
from wack_lens.labels.rows import LabelRow, Labels
from wack_lens.prompts.settings import BUILT_IN

ADVICE = (
    "The labels are kept. For more rows, try more questions (--limit), a larger model, or the settings "
    "typos and suggestion, which small models react to."
)


def floor_sentences(labels: Labels) -> list[str]:
    """Whether each setting causes more errors than other good shots do."""
    counts = labels.counts().loc[labels.settings].dropna(subset=["neutral_rate"])
    sentences = []
    for setting, row in counts.iterrows():
        verdict = "is above" if row["p_above_floor"] < 0.05 else "does no better than"
        sentences.append(
            f"{setting} {verdict} the neutral floor: {row['hk_plus_rate']:.1%} of known questions missed, "
            f"against {row['neutral_rate']:.1%} (p = {row['p_above_floor']:.2g})."
        )
    return sentences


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
            words += [w for own in value for w in ("--setting", own if own in BUILT_IN else f"{own}.toml")]
        elif name in ("hooks", "layers"):
            words += [w for own in value or () for w in (flag[:-1], str(own))]
        elif name == "protocol":
            words += [flag, value["name"]]
        elif name == "shots" and value:
            words += [flag, "shots.json"]
        elif value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return shlex.join(words)
