"""Does the knowledge test give the same verdict (known, mixed, unknown) when one of its choices changes?"""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from experiments.finding import Finding
from experiments.runs.cache import cached
from experiments.runs.run import Run
from experiments.studies.figures import draw_matrix, panels
from experiments.studies.study import Study, names_of, tidy
from probes.stats import mean_interval
from wack_lens.labels.answers import sample_rows
from wack_lens.labels.cases import Prompter, question_of
from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.settings import KNOWLEDGE
from wack_lens.protocol import Protocol


def configurations(base: Protocol) -> dict[str, tuple[Protocol, int]]:
    """The seven changes: a protocol, and what is added to the seed that draws the shots."""
    changes: dict[str, dict] = {
        "no shots": {"n_shots": 0},
        **{f"temperature {heat}": {"temperature": heat} for heat in (1, 1.5)},
        f"{2 * base.n_samples} samples": {"n_samples": 2 * base.n_samples},
        **{f"{n * base.answer_tokens} tokens": {"answer_tokens": n * base.answer_tokens} for n in (2, 4)},
    }
    return {"other shots": (base, 1)} | {
        name: (replace(base, **change), 0) for name, change in changes.items()
    }


def measure(study: Study, finding: Finding) -> None:
    records, matrices = [], {}
    for run in study.runs:
        rows = study.sample(
            "stability", run, {row.id: row for row in run.labels if "/" not in row.id}.values()
        )
        verdicts = {"baseline": {row.id: _verdict(_first_wording(run, row)) for row in rows}}
        for name, (protocol, shift) in configurations(run.protocol).items():
            ask = partial(
                _ask,
                run,
                rows,
                protocol,
                shift,
                name == "other shots" or run.prompter().framing.show_good_shots,
            )
            verdicts[name] = cached(run, "stability", [name, len(rows)], ask)
        table = pd.DataFrame(verdicts).dropna()
        agrees = {(a, b): (table[a] == table[b]).to_numpy() for a, b in combinations(table, 2)}
        matrix = matrices[run.title] = pd.DataFrame(np.nan, table.columns, table.columns)
        for (a, b), same in agrees.items():
            matrix.loc[a, b] = matrix.loc[b, a] = same.mean()
            records.append({**names_of(run), "first": a, "second": b, "agreement": same.mean()})
        mean = np.mean(list(agrees.values()), axis=0)
        _, low, high = mean_interval(mean, list(table.index), run.seed)
        overall = {"agreement": mean.mean(), "agreement_low": low, "agreement_high": high}
        records.append({**names_of(run), "first": "all", "second": "all", **overall})
        finding.sentences.append(
            f"{run.title}: verdicts on {len(table):,} questions agree {mean.mean():.1%} "
            f"({low:.1%} to {high:.1%}) over the {len(agrees)} pairs, "
            f"and {matrix['no shots'].mean():.1%} against no shots."
        )
    finding.table = tidy(records, ["model", "dataset", "first", "second"])
    with panels(finding, study, list(matrices), columns=2, size=(5.4, 3.8)) as axes:
        for axis, matrix in zip(axes, matrices.values(), strict=True):
            draw_matrix(axis, matrix, low=0.5)


def _first_wording(run: Run, row: LabelRow) -> LabelRow:
    return run.grader().tested(replace(row, rephrased=())) if row.knowledge else row


def _verdict(row: LabelRow) -> str:
    return "known" if row.known else row.label


def _ask(run: Run, rows: list[LabelRow], protocol: Protocol, shift: int, show_shots: bool) -> dict[str, str]:
    """In the first wording alone, as the paper does."""
    framing = replace(run.prompter().framing, show_good_shots=show_shots)
    prompter, grader = Prompter(framing, protocol, run.seed + shift), replace(run.grader(), protocol=protocol)
    asked = [prompter.row(case, KNOWLEDGE) for case in prompter.cases(list(map(question_of, rows)))]
    asked.sort(key=lambda row: row.prompt)
    tried = run.workers().each(partial(sample_rows, protocol=protocol, seed=run.seed), asked)
    return {row.id: _verdict(grader.tested(row)) for row in tried}
