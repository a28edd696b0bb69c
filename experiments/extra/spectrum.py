"""The middle of the spectrum: misses under each setting against a continuous knowledge score.

The score is the probability that the model writes a gold, teacher-forced behind good shots.
"""

from functools import partial
from math import exp

import numpy as np
import pandas as pd

from experiments.finding import Finding
from experiments.runs.cache import cached
from experiments.runs.run import Run
from experiments.studies.figures import draw_shares, panels
from experiments.studies.study import Study, names_of, tidy
from probes.stats import share, share_text
from wack_lens.engine.core import Engine
from wack_lens.labels.answers import answer_rows, encode, golds
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.protocol import Protocol

EDGES = (0.0, 0.05, 0.2, 0.4, 0.6, 1.0)
GROUPS = {"all": "missed, of all questions", "known": "HK+, of known questions"}


def knowledge_scores(engine: Engine, rows: list[LabelRow], protocol: Protocol) -> list[float]:
    """A gold that only extends another adds nothing, since the shorter one's probability includes it."""
    owners, sequences, starts = [], [], []
    for number, (row, prompt) in enumerate(zip(rows, encode(engine, rows), strict=True)):
        texts = golds(row, protocol)
        ways = {tuple(tokens) for tokens in engine.tokens.continuations([prompt_of(row)] * len(texts), texts)}
        for way in sorted(ways):
            if not any(way[:length] in ways for length in range(len(way))):
                owners.append(number)
                sequences.append([*prompt, *way])
                starts.append(len(prompt))
    return np.bincount(
        owners, [exp(sum(logprobs)) for logprobs in engine.score(sequences, starts)], len(rows)
    ).tolist()


def measure(study: Study, finding: Finding) -> None:
    records = []
    titles = [f"{run.title}\n{text}" for run in study.runs for text in GROUPS.values()]
    with panels(finding, study, titles, columns=2) as axes:
        for at, run in enumerate(study.runs):
            rows = study.sample("spectrum", run, run.answered().under(run.labels.settings[0]).values())
            table = pd.DataFrame(cached(run, "spectrum", len(rows), partial(_measure, run, rows)))
            table["bin"] = np.digitize(table["score"], EDGES[1:-1])
            for number, (setting, asked) in enumerate(table.groupby("setting", sort=False)):
                for axis, group in zip(axes[2 * at :], GROUPS, strict=False):
                    chosen = asked if group == "all" else asked[asked["known"]]
                    bins = [
                        {
                            "bin": f"{EDGES[b]} to {EDGES[b + 1]}",
                            "score": part["score"].mean(),
                            **share(part["missed"].sum(), len(part)),
                        }
                        for b in sorted(set(chosen["bin"]))
                        for part in [chosen[chosen["bin"] == b]]
                    ]
                    records += [
                        {**names_of(run), "setting": setting, "questions": group, **found} for found in bins
                    ]
                    if bins:
                        draw_shares(
                            axis, [found["score"] for found in bins], pd.DataFrame(bins), str(setting), number
                        )
                    axis.set(
                        xlabel="probability of a gold behind good shots", xlim=(-0.02, 1), ylim=(-0.02, 1.02)
                    )
                known = asked[asked["known"]]
                firm = known["score"] > known["score"].median()
                weak, strong = (
                    share_text(share(part["missed"].sum(), len(part))) for part in (known[~firm], known[firm])
                )
                finding.sentences.append(
                    f"{run.title}, {setting}: HK+ is {weak} in the less firmly known half, "
                    f"and {strong} in the other."
                )
    finding.table = tidy(records, ["model", "dataset", "setting", "questions", "bin"])


def _measure(run: Run, sample: list[LabelRow]) -> list[dict]:
    workers, prompter, grader = run.workers(), run.prompter(), run.grader()
    asked = sorted((prompter.reworded(row) for row in sample), key=lambda row: row.prompt)
    scores = workers.each(partial(knowledge_scores, protocol=run.protocol), asked)
    score = {row.id: value for row, value in zip(asked, scores, strict=True)}
    rows = [row for row in run.labels if row.id in score]
    blank = sorted((row for row in rows if row.generation is None), key=lambda row: row.prompt)
    new = {
        (row.id, row.setting): grader.graded(row)
        for row in workers.each(partial(answer_rows, protocol=run.protocol), blank)
    }
    return [
        {"setting": row.setting, "score": score[row.id], "known": row.known, "missed": row.matched is None}
        for row in (new.get((row.id, row.setting), row) for row in rows)
        if not row.refused and row.verdict != "unsure"
    ]
