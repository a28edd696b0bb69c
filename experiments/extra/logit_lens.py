"""Where the answer is lost: the gold's logit-lens rank by layer, behind good shots and under the setting."""

from functools import partial

import numpy as np
import torch

from experiments.finding import Finding
from experiments.runs.cache import cached
from experiments.runs.run import Run
from experiments.studies.figures import panels
from experiments.studies.study import Study, names_of, tidy
from probes.plots.style import COLOURS
from wack_lens.engine.core import Engine
from wack_lens.labels.answers import encode
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.labels.selection import CLASSES

MIN_ROWS = 10


def gold_ranks(engine: Engine, rows: list[LabelRow]) -> list[list[int]]:
    """Per row and layer, the rank of the gold's first token that is not a bare space. 1 is the top."""
    prompts, targets = encode(engine, rows), []
    for prompt, gold in zip(
        prompts,
        engine.tokens.continuations(list(map(prompt_of, rows)), [row.answers[0] for row in rows]),
        strict=True,
    ):
        first = next(at for at, token in enumerate(gold) if engine.tokens.decode([token]).strip())
        prompt += gold[:first]
        targets.append(gold[first])
    names, ranks = engine.adapter.hook_names("resid_post", None), []
    for states in engine.capture(prompts, [[[len(prompt) - 1]] for prompt in prompts], names).values():
        logits = engine.adapter.lens(states)
        gold_logits = logits.gather(1, torch.tensor(targets, device=logits.device)[:, None])
        ranks.append(1 + (logits > gold_logits).sum(1))
    return torch.stack(ranks, 1).tolist()


def measure(study: Study, finding: Finding) -> None:
    records = []
    cells = [(run, setting) for run in study.runs for setting in run.labels.settings]
    columns = max(len(run.labels.settings) for run in study.runs)
    with panels(
        finding, study, [f"{run.title}\n{setting}" for run, setting in cells], columns, (3.2, 2.7)
    ) as axes:
        for (run, setting), axis in zip(cells, axes, strict=True):
            prompter = run.prompter()
            for label, colour in zip(CLASSES, (COLOURS[0], COLOURS[1], "0.4"), strict=True):
                members = (row for row in run.labels.under(setting).values() if row.label == label)
                rows = study.sample("logit-lens", run, members)
                if len(rows) < MIN_ROWS:
                    finding.sentences.append(f"{run.title}, {setting}: too few {label} rows to tell.")
                    continue
                contexts = {
                    "good shots": [prompter.reworded(row) for row in rows],
                    "setting": rows,
                }
                medians = {}
                for (context, asked), line in zip(contexts.items(), ("--", "-"), strict=True):
                    ranks = cached(
                        run,
                        "lens",
                        [(row.prompt, row.answers[0]) for row in asked],
                        partial(_ask, run, asked),
                    )
                    medians[context] = np.median(ranks, axis=0)
                    axis.plot(
                        medians[context], line, color=colour, linewidth=1.2, label=f"{label}, {context}"
                    )
                    key = {**names_of(run), "setting": setting, "label": label, "context": context}
                    records += [
                        {**key, "layer": n, "median_rank": rank, "rows": len(rows)}
                        for n, rank in enumerate(medians[context])
                    ]
                if label == "hk_plus":
                    where = _where_lost(medians["good shots"], medians["setting"], len(rows))
                    finding.sentences.append(f"{run.title}, {setting}: {where}")
            axis.set(yscale="log", xlabel="layer", ylabel="median rank of the gold")
            axis.yaxis.set_major_formatter("{x:,.0f}")
            axis.minorticks_off()
    finding.table = tidy(records, ["model", "dataset", "setting", "label", "context", "layer"])


def _ask(run: Run, rows: list[LabelRow]) -> list[list[int]]:
    return run.workers().each(gold_ranks, rows)


def _where_lost(good: np.ndarray, setting: np.ndarray, rows: int) -> str:
    layer = int(good.argmin())
    return (
        f"on {rows} HK+ rows the gold's median rank behind good shots reaches {good[layer]:g} "
        f"at layer {layer}; under the setting it is {setting[layer]:g} there, "
        f"{setting.min():g} at best and {setting[-1]:g} at the end."
    )
