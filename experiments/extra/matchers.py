"""How many labels change between the paper's substring matcher and the default judge, on the same answers."""

from collections import Counter

from experiments.finding import Finding
from experiments.studies.figures import panels
from experiments.studies.study import Study, names_of, tidy
from probes.plots.style import COLOURS
from wack_lens import LabelRow, Protocol
from wack_lens.labels.grader import Grader
from wack_lens.prompts.settings import is_floor

EXAMPLES = 3


def relabel(row: LabelRow, grader: Grader) -> str:
    """Returns the label that a grader gives a row's stored answers.

    The label is "known" if the grader finds the question known but the run did not, since the run then never
    asked it under the row's setting.
    """
    tested = grader.tested(row)
    if not tested.known:
        return tested.label
    return "known" if row.generation is None else grader.graded(tested).label


def measure(study: Study, finding: Finding) -> None:
    """Labels each run's answers both ways, and gives the counts with an example of each kind of change."""
    records, both = [], (Grader(Protocol.paper()), Grader(Protocol.default()))
    runs = [run for run in study.runs if run.labels[0].knowledge]
    for run in (run for run in study.runs if run not in runs):
        finding.sentences.append(f"{run.title}: imported labels keep no answers to match.")
    with panels(finding, study, [run.title for run in runs]) as axes:
        for run, axis in zip(runs, axes, strict=True):
            rows = [row for row in run.labels if not is_floor(row.setting)]
            pairs = [(row, relabel(row, both[0]), relabel(row, both[1])) for row in rows]
            counts = Counter((row.setting, paper, default) for row, paper, default in pairs)
            for (setting, paper, default), count in counts.items():
                records.append(dict(names_of(run), setting=setting, paper=paper, default=default, rows=count))
            changed = [(row, paper, default) for row, paper, default in pairs if paper != default]
            text = f"{len(changed):,} of {len(rows):,} labels change ({len(changed) / len(rows):.1%})"
            finding.sentences.append(f"{run.title}: {text}.")
            for row, paper, default in list({entry[1:]: entry for entry in changed}.values())[:EXAMPLES]:
                texts = (*row.knowledge, *row.rephrased, row.generation or "")
                said = next(t for t in texts if len({grader.verdict(row, t).verdict for grader in both}) > 1)
                finding.sentences.append(
                    f"{row.question} The gold is {row.answers[0]!r} and it said {said.strip()!r}: "
                    f"{paper} by the paper, {default} by default."
                )
            kinds = Counter(f"{paper} → {default}" for _, paper, default in changed)
            axis.barh(list(kinds), list(kinds.values()), color=COLOURS[0])
            axis.set_xlabel("labels, paper → default")
    finding.table = tidy(records, ["model", "dataset", "setting", "paper", "default"])
