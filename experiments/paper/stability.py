"""Does the knowledge test give the same verdict (known, mixed, unknown) when one of its choices changes?"""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.figures import draw_matrices
from experiments.studies.study import Study, names_of, tidy
from probes.stats import mean_interval
from wack_lens.labels.answers import sample_rows
from wack_lens.labels.builder import PromptBuilder, question_of
from wack_lens.labels.rows import LabelRow


def configurations(run: Run) -> dict[str, PromptBuilder]:
    """Returns the seven changes to the run's knowledge test. A builder holds the protocol and the shots."""
    builder, base = run.builder(), run.protocol
    changes: dict[str, dict] = {
        "no shots": {"n_shots": 0},
        **{f"temperature {heat}": {"temperature": heat} for heat in (1, 1.5)},
        f"{2 * base.n_samples} samples": {"n_samples": 2 * base.n_samples},
        **{f"{n * base.answer_tokens} tokens": {"answer_tokens": n * base.answer_tokens} for n in (2, 4)},
    }
    changed = {name: replace(builder, protocol=replace(base, **change)) for name, change in changes.items()}
    return {"other shots": replace(builder, seed=run.seed + 1, good_shots=True), **changed}


def measure(study: Study, finding: Finding) -> None:
    records, matrices = [], {}
    for run in study.runs:
        questions = {row.id: row for row in run.labels if "/" not in row.id}
        rows = study.sample("stability", run, questions.values())
        verdicts = {"baseline": _verdicts(run, rows)}
        for name, builder in configurations(run).items():
            verdicts[name] = run.cached("stability", [name, len(rows)], partial(_ask, run, rows, builder))
        table = pd.DataFrame(verdicts).dropna()
        agrees = {(a, b): (table[a] == table[b]).to_numpy() for a, b in combinations(table, 2)}
        matrix = matrices[run.title] = pd.DataFrame(np.nan, table.columns, table.columns)
        for (a, b), same in agrees.items():
            matrix.loc[a, b] = matrix.loc[b, a] = same.mean()
            records.append({**names_of(run), "first": a, "second": b, "agreement": same.mean()})
        mean, low, high = mean_interval(np.mean(list(agrees.values()), axis=0), list(table.index), run.seed)
        overall = {"agreement": mean, "agreement_low": low, "agreement_high": high}
        records.append({**names_of(run), "first": "all", "second": "all", **overall})
        finding.sentences.append(
            f"{run.title}: verdicts on {len(table):,} questions agree {mean:.1%} ({low:.1%} to {high:.1%}) "
            f"over the {len(agrees)} pairs, and {matrix['no shots'].mean():.1%} against no shots."
        )
    finding.table = tidy(records, ["model", "dataset", "first", "second"])
    draw_matrices(finding, study, matrices, low=0.5)


def _ask(run: Run, rows: list[LabelRow], builder: PromptBuilder) -> dict[str, str]:
    """Takes the knowledge test again, with the builder's prompts and protocol."""
    asked = sorted(map(builder.row, builder.cases(list(map(question_of, rows)))), key=lambda row: row.prompt)
    job = partial(sample_rows, protocol=builder.protocol, seed=run.seed)
    return _verdicts(run, run.workers().each(job, asked))


def _verdicts(run: Run, rows: list[LabelRow]) -> dict[str, str]:
    """Returns each question's verdict from its first wording alone, as the paper does."""
    tested = (run.grader().tested(replace(row, rephrased=())) if row.knowledge else row for row in rows)
    return {row.id: "known" if row.known else row.label for row in tested}
