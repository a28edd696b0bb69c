"""Does behaviour depend on the heads that patching found, or on the direction that a probe reads?"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from experiments.extra.patching.pairs import Tokenised
from experiments.runs.run import Run
from probes.fitting.probe import Probe
from probes.stats import mean_interval
from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Edit
from wack_lens.engine.interventions import Intervention, bind, edits_from_last
from wack_lens.labels.answers import generate, greedy_requests, spoken
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.twins import Twin
from wack_lens.models.hook_names import full_name
from wack_lens.protocol import Protocol

TOP_HEADS = 5
RANDOM_DRAWS = 10

Variant = tuple[Edit, ...]


def head_ablations(
    engine: Engine,
    found_on: Sequence[Tokenised],
    top: Sequence[tuple[int, int]],
    among: Sequence[tuple[int, int]],
    seed: int,
) -> list[Variant]:
    """The top heads, then draws of as many others, each put to its mean over the prompts that found them."""
    prompts = [prompt for pair in found_on for prompt in (pair.right, pair.wrong)]
    names = {layer: full_name("z", layer) for layer, _ in among}
    means = engine.capture(prompts, [[[len(prompt) - 1]] for prompt in prompts], list(names.values()))
    others, draw = [head for head in among if head not in top], np.random.default_rng(seed)
    chosen = [top, *(draw.permutation(others)[: len(top)].tolist() for _ in range(RANDOM_DRAWS))]
    return [
        tuple(Edit(names[n], head, 0.0, means[names[n]][:, head].mean(0)) for n, head in heads)
        for heads in chosen
    ]


def projections(engine: Engine, probe: Probe, seed: int) -> list[Variant]:
    """The probe's direction, then random ones at its hook point."""
    draw, direction = torch.Generator().manual_seed(seed), probe.direction()
    vectors = [direction, *(torch.randn(direction.shape, generator=draw) for _ in range(RANDOM_DRAWS))]
    edits = [
        Intervention("project_out", probe.hook_name, value=vector, head=probe.head) for vector in vectors
    ]
    return [(bound.edit,) for bound in bind(engine, edits)]


def effects(
    run: Run, pairs: Sequence[Twin], tokenised: Sequence[Tokenised], variants: Sequence[Variant]
) -> Iterator[dict[str, Any]]:
    """The first variant beside the mean of the others, each as its change from the unedited model."""
    for side, prompts in enumerate(("right", "wrong")):
        rows = [pair[side] for pair in pairs]
        job = partial(_try, variants=[(), *variants], protocol=run.protocol)
        tried = run.workers().each(
            job, [(row, pair.answer) for row, pair in zip(rows, tokenised, strict=True)]
        )
        right = [
            [run.grader().verdict(row, text).verdict == "right" for text in said]
            for row, (_, said) in zip(rows, tried, strict=True)
        ]
        for measure, values in (("logprob", [logprobs for logprobs, _ in tried]), ("share right", right)):
            change = np.array(values, float)[:, 1:] - np.array(values, float)[:, :1]
            chosen, random = change[:, 0], change[:, 1:].mean(1)
            for edit, of_edit in (
                ("chosen", chosen),
                ("random", random),
                ("chosen less random", chosen - random),
            ):
                mean, low, high = mean_interval(of_edit, [row.id for row in rows], run.seed)
                yield {
                    "prompts": prompts,
                    "edit": edit,
                    "measure": measure,
                    "mean": mean,
                    "low": low,
                    "high": high,
                }


def _try(
    engine: Engine, batch: list[tuple[LabelRow, list[int]]], variants: Sequence[Variant], protocol: Protocol
) -> list[tuple[list[float], list[str]]]:
    """For each row and variant: the right answer's log-probability, and the greedy answer."""
    plain = greedy_requests(engine, [row for row, _ in batch], protocol)
    requests = [request.edited_from_last(edits) for request in plain for edits in variants]
    answers = [answer for _, answer in batch for _ in variants]
    sequences = [[*request.tokens, *answer] for request, answer in zip(requests, answers, strict=True)]
    edits = [
        edits_from_last(r.ongoing, len(r.tokens), len(a)) for r, a in zip(requests, answers, strict=True)
    ]
    logprobs = list(map(sum, engine.score(sequences, [len(request.tokens) for request in requests], edits)))
    said = [spoken(engine, greedy, protocol)[0] for (greedy,) in generate(engine, requests, protocol)]
    return [
        (logprobs[at : at + len(variants)], said[at : at + len(variants)])
        for at in range(0, len(said), len(variants))
    ]
