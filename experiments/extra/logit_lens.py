"""Where the answer is lost: the gold's logit-lens rank by layer, behind good shots and under the setting."""

from collections.abc import Iterator

import numpy as np
import torch
from matplotlib.axes import Axes

from experiments.finding import Finding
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
    """Returns, by row and layer, the rank of the gold's first token that is no bare space. 1 is the top."""
    prompts, targets = encode(engine, rows), []
    golds = engine.tokens.continuations(list(map(prompt_of, rows)), [row.answers[0] for row in rows])
    for prompt, gold in zip(prompts, golds, strict=True):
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
    records: list[dict] = []
    cells = [(run, setting) for run in study.runs for setting in run.labels.settings]
    columns = max(len(run.labels.settings) for run in study.runs)
    with panels(finding, study, [f"{run.title}\n{name}" for run, name in cells], columns, (3.2, 2.7)) as axes:
        for (run, setting), axis in zip(cells, axes, strict=True):
            records += _measure_setting(study, finding, run, setting, axis)
            axis.set(yscale="log", xlabel="layer", ylabel="median rank of the gold")
            axis.yaxis.set_major_formatter("{x:,.0f}")
            axis.minorticks_off()
    finding.table = tidy(records, ["model", "dataset", "setting", "label", "context", "layer"])


def _measure_setting(study: Study, finding: Finding, run: Run, setting: str, axis: Axes) -> Iterator[dict]:
    """Draws each class's median ranks under one setting, and yields them as records."""
    for label, colour in zip(CLASSES, (COLOURS[0], COLOURS[1], "0.4"), strict=True):
        labelled = [row for row in run.labels.under(setting).values() if row.label == label]
        rows = study.sample("logit-lens", run, labelled)
        if len(rows) < MIN_ROWS:
            finding.sentences.append(f"{run.title}, {setting}: too few {label} rows to tell.")
            continue
        good, asked = (_median_ranks(run, some) for some in (list(map(run.builder().reworded, rows)), rows))
        for context, ranks, line in (("good shots", good, "--"), ("setting", asked, "-")):
            axis.plot(ranks, line, color=colour, linewidth=1.2, label=f"{label}, {context}")
            key = {**names_of(run), "setting": setting, "label": label, "context": context}
            for layer, rank in enumerate(ranks):
                yield {**key, "layer": layer, "median_rank": rank, "rows": len(rows)}
        if label == "hk_plus":
            finding.sentences.append(
                f"{run.title}, {setting}: on {len(rows)} HK+ rows the gold's median rank behind good shots "
                f"reaches {good.min():g} at layer {good.argmin()}; under the setting it is "
                f"{asked[good.argmin()]:g} there, {asked.min():g} at best and {asked[-1]:g} at the end."
            )


def _median_ranks(run: Run, rows: list[LabelRow]) -> np.ndarray:
    inputs = [(row.prompt, row.answers[0]) for row in rows]
    return np.median(run.cached("lens", inputs, lambda: run.workers().each(gold_ranks, rows)), axis=0)
