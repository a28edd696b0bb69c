"""Does behaviour depend on the heads that patching found, or on the direction that a probe reads?"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from experiments.extra.patching.pairs import tokenise
from experiments.runs.run import Run
from probes.fitting.probe import Probe
from probes.stats import mean_interval
from wack_lens import LabelRow, Protocol
from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Intervention
from wack_lens.engine.interventions import edits_of
from wack_lens.labels.answers import generate_rows
from wack_lens.labels.places import locate_rows
from wack_lens.labels.twins import Twin
from wack_lens.models.hook_names import full_name

TOP_HEADS = 5
RANDOM_DRAWS = 10

Heads = Sequence[tuple[int, int]]  # each as its layer and its number there
Variant = Sequence[Intervention]  # applied together, from the prompt's last token on


def head_ablations(engine: Engine, prompts: list[list[int]], top: Heads, among: Heads) -> list[Variant]:
    """Returns a mean ablation of the `top` heads, and then of random draws of as many others.

    The means are taken over `prompts`, on which the heads were found.
    """
    names = {layer: full_name("z", layer) for layer, _ in among}
    means = engine.capture(prompts, [[[len(prompt) - 1]] for prompt in prompts], list(names.values()))
    others, draw = [head for head in among if head not in top], np.random.default_rng(0)
    chosen = [top, *(draw.permutation(others)[: len(top)].tolist() for _ in range(RANDOM_DRAWS))]

    def ablation(name: str, head: int) -> Intervention:
        return Intervention("replace", name, value=means[name][:, head].mean(0), head=head, position="answer")

    return [[ablation(names[layer], head) for layer, head in heads] for heads in chosen]


def projections(probe: Probe, seed: int) -> list[Variant]:
    """Returns a projection of the probe's direction, and then of random directions at its hook point."""
    draw, direction = torch.Generator().manual_seed(seed), probe.direction()
    vectors = [direction, *(torch.randn(direction.shape, generator=draw) for _ in range(RANDOM_DRAWS))]
    project = partial(Intervention, "project_out", probe.hook_name, head=probe.head, position="answer")
    return [[project(value=vector)] for vector in vectors]


def effects(run: Run, pairs: Sequence[Twin], variants: Sequence[Variant]) -> Iterator[dict[str, Any]]:
    """Yields the effect of the first variant, the mean effect of the others, and the difference."""
    answers = run.workers().call(tokenise, pairs)["answers"]
    for side, prompts in enumerate(("right", "wrong")):
        rows = [pair[side] for pair in pairs]
        job = partial(_try, variants=[(), *variants], protocol=run.protocol)
        tried = run.workers().each(job, list(zip(rows, answers, strict=True)))
        right = [
            [run.grader().verdict(row, text).verdict == "right" for text in said]
            for row, (_, said) in zip(rows, tried, strict=True)
        ]
        for measure, values in (("logprob", [logprobs for logprobs, _ in tried]), ("share right", right)):
            change = np.array(values, float)[:, 1:] - np.array(values, float)[:, :1]
            chosen, random = change[:, 0], change[:, 1:].mean(1)
            by_edit = {"chosen": chosen, "random": random, "chosen less random": chosen - random}
            for edit, of_edit in by_edit.items():
                mean, low, high = mean_interval(of_edit, [row.id for row in rows], run.seed)
                key = {"prompts": prompts, "edit": edit, "measure": measure}
                yield {**key, "mean": mean, "low": low, "high": high}


def _try(
    engine: Engine, batch: list[tuple[LabelRow, list[int]]], variants: Sequence[Variant], protocol: Protocol
) -> list[tuple[list[float], list[str]]]:
    """Returns, for each row and variant, the right answer's log-probability and the greedy answer."""
    rows, answers, applied = zip(*((*pair, edits) for pair in batch for edits in variants), strict=True)
    prompts = locate_rows(engine.tokens, rows)
    sequences = [[*prompt.tokens, *answer] for prompt, answer in zip(prompts, answers, strict=True)]
    edits = list(map(edits_of, applied, prompts, map(len, answers)))
    logprobs = list(map(sum, engine.score(sequences, [len(prompt.tokens) for prompt in prompts], edits)))
    said = [found.text for found in generate_rows(engine, rows, protocol, interventions=applied)]
    of_rows = [slice(start, start + len(variants)) for start in range(0, len(said), len(variants))]
    return [(logprobs[of_row], said[of_row]) for of_row in of_rows]
