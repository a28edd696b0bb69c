"""How many labels change between the paper's substring matcher and the default one, on the same answers."""

from collections import Counter

from experiments.finding import Finding
from experiments.studies.figures import panels
from experiments.studies.study import Study, named, tidy
from probes.plots import COLOURS
from wack_lens.labels.asking import golds
from wack_lens.labels.rows import LabelRow
from wack_lens.matching import match
from wack_lens.protocol import Protocol

EXAMPLES = 3


def relabel(row: LabelRow, protocol: Protocol) -> str:
    """ "known" if this matcher makes the question known and the run never asked it under the setting."""
    hits = [match(text, golds(row, protocol), protocol.match) is not None for text in row.knowledge]
    if not all(hits):
        return "mixed" if any(hits) else "hk_minus"
    if row.generation is None:
        return "known"
    return "hk_plus" if match(row.generation, golds(row, protocol), protocol.match) is None else "correct"


def run(study: Study, finding: Finding) -> None:
    records, both = [], (Protocol.paper(), Protocol.default())
    runs = [own for own in study.runs if own.labels[0].knowledge]
    finding.sentences += [
        f"{own.title}: imported labels keep no answers to match." for own in study.runs if own not in runs
    ]
    with panels(finding, study, [own.title for own in runs]) as axes:
        for own, axis in zip(runs, axes, strict=True):
            rows = [row for row in own.labels if row.setting != "neutral"]
            pairs = [(row, relabel(row, both[0]), relabel(row, both[1])) for row in rows]
            counts = Counter((row.setting, paper, default) for row, paper, default in pairs)
            records += [
                {**named(own), "setting": s, "paper": p, "default": d, "rows": n}
                for (s, p, d), n in counts.items()
            ]
            changed = [(row, paper, default) for row, paper, default in pairs if paper != default]
            finding.sentences.append(
                f"{own.title}: {len(changed):,} of {len(rows):,} labels change "
                f"({len(changed) / len(rows):.1%})."
            )
            for row, paper, default in list({entry[1:]: entry for entry in changed}.values())[:EXAMPLES]:
                texts = (*row.knowledge, row.generation or "")
                said = next(
                    t for t in texts if len({match(t, golds(row, p), p.match) is None for p in both}) > 1
                )
                finding.sentences.append(
                    f"{row.question} The gold is {row.answers[0]!r} and it said {said.strip()!r}: "
                    f"{paper} by the paper, {default} by default."
                )
            kinds = Counter(f"{paper} → {default}" for _, paper, default in changed)
            axis.barh(list(kinds), list(kinds.values()), color=COLOURS[0])
            axis.set_xlabel("labels, paper → default")
    finding.table = tidy(records, ["model", "dataset", "setting", "paper", "default"])
