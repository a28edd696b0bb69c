"""Does the knowledge test give the same verdict (known, mixed, unknown) when one of its choices changes?"""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.figures import draw_matrix, panels
from experiments.studies.study import Study, kept, named, tidy
from probes.stats import interval, resample_weights
from wack_lens.labels.asking import try_knowledge
from wack_lens.labels.cases import build_cases
from wack_lens.labels.rows import LabelRow
from wack_lens.protocol import Protocol
from wack_lens.questions import Question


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


def run(study: Study, finding: Finding) -> None:
    records, matrices = [], {}
    for own in study.runs:
        rows = study.sample(
            "stability", own, {row.id: row for row in own.labels if "/" not in row.id}.values()
        )
        verdicts = {"baseline": {row.id: _verdict(row) for row in rows}}
        for name, (protocol, shift) in configurations(own.protocol).items():
            ask = partial(_ask, own, rows, protocol, shift)
            verdicts[name] = kept(own, "stability", [name, len(rows)], ask)
        table = pd.DataFrame(verdicts).dropna()
        agrees = {(a, b): (table[a] == table[b]).to_numpy() for a, b in combinations(table, 2)}
        matrix = matrices[own.title] = pd.DataFrame(np.nan, table.columns, table.columns)
        for (a, b), same in agrees.items():
            matrix.loc[a, b] = matrix.loc[b, a] = same.mean()
            records.append({**named(own), "first": a, "second": b, "agreement": same.mean()})
        mean = np.mean(list(agrees.values()), axis=0)
        low, high = interval(resample_weights(list(table.index), own.seed) @ mean / len(mean))
        overall = {"agreement": mean.mean(), "agreement_low": low, "agreement_high": high}
        records.append({**named(own), "first": "all", "second": "all", **overall})
        finding.sentences.append(
            f"{own.title}: verdicts on {len(table):,} questions agree {mean.mean():.1%} "
            f"({low:.1%} to {high:.1%}) over the {len(agrees)} pairs, "
            f"and {matrix['no shots'].mean():.1%} against no shots."
        )
    finding.table = tidy(records, ["model", "dataset", "first", "second"])
    with panels(finding, study, list(matrices), columns=2, size=(5.4, 3.8)) as axes:
        for axis, matrix in zip(axes, matrices.values(), strict=True):
            draw_matrix(axis, matrix, low=0.5)


def _verdict(row: LabelRow) -> str:
    return "known" if row.known else row.label


def _ask(own: Run, rows: list[LabelRow], protocol: Protocol, shift: int) -> dict[str, str]:
    questions = [Question(row.question, row.answers, row.id) for row in rows]
    cases = build_cases(questions, [], own.shots, protocol, own.seed + shift, chat=own.options["chat"])
    cases.sort(key=lambda case: case.prompt)
    tried = own.workers().each(partial(try_knowledge, protocol=protocol, seed=own.seed), cases)
    return {row.id: _verdict(row) for row in tried}
