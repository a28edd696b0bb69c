"""The middle of the spectrum: misses under each setting, against the knowledge score.

That score is the probability that the model answers the plain question rightly.
"""

from functools import partial

import numpy as np
import pandas as pd

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.figures import draw_shares, panels
from experiments.studies.study import Study, names_of, tidy
from probes.stats import share, share_text
from wack_lens.knowledge.scores import score_questions
from wack_lens.labels.builder import question_of
from wack_lens.labels.rows import LabelRow

EDGES = (0.0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.0)  # of the bins of the score
GROUPS = {"all": "missed, of all questions", "known": "HK+, of known questions"}


def measure(study: Study, finding: Finding) -> None:
    records = []
    titles = [f"{run.title}\n{text}" for run in study.runs for text in GROUPS.values()]
    with panels(finding, study, titles, columns=2) as axes:
        for at, run in enumerate(study.runs):
            rows = study.sample("spectrum", run, run.answered().under(run.labels.settings[0]).values())
            compute = partial(_scores_and_misses, run, rows)
            table = pd.DataFrame(run.cached("spectrum-scores", len(rows), compute))
            for number, (setting, asked) in enumerate(table.groupby("setting", sort=False)):
                known, key = asked[asked["known"]], {**names_of(run), "setting": setting}
                for axis, group, chosen in zip(axes[2 * at :], GROUPS, (asked, known), strict=False):
                    if bins := _bins(chosen):
                        records += [{**key, "questions": group, **found} for found in bins]
                        shares = pd.DataFrame(bins)
                        draw_shares(axis, shares["score"].tolist(), shares, str(setting), number)
                firm = known["score"] > known["score"].median()
                weak, strong = (share_text(_missed(part)) for part in (known[~firm], known[firm]))
                text = f"HK+ is {weak} in the less firmly known half, and {strong} in the other."
                finding.sentences.append(f"{run.title}, {setting}: {text}")
        for axis in axes:
            axis.set(xlabel="knowledge score", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    finding.table = tidy(records, ["model", "dataset", "setting", "questions", "bin"])


def _missed(rows: pd.DataFrame) -> dict[str, float]:
    return share(rows["missed"].sum(), len(rows))


def _bins(rows: pd.DataFrame) -> list[dict]:
    """Returns the mean score and the share that is missed, for each bin that has rows."""
    bins = rows.groupby(np.digitize(rows["score"], EDGES[1:-1]))
    return [
        {"bin": f"{EDGES[b]} to {EDGES[b + 1]}", "score": r["score"].mean(), **_missed(r)} for b, r in bins
    ]


def _scores_and_misses(run: Run, sample: list[LabelRow]) -> list[dict]:
    """Scores the sampled questions, and asks them under each setting that the run did not ask them under."""
    table = score_questions(run.workers(), run.builder(), run.grader(), list(map(question_of, sample)))
    score = dict(zip((row.id for row in sample), table["score"], strict=True))
    rows = [row for row in run.labels if row.id in score]
    new = map(run.grader().graded, run.answer([row for row in rows if row.generation is None]))
    return [
        {"setting": row.setting, "score": score[row.id], "known": row.known, "missed": row.matched is None}
        for row in (next(new) if row.generation is None else row for row in rows)
        if not row.refused and row.verdict != "unsure"
    ]
