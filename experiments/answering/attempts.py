"""The model's side: answers with and without steering, with what the probes and the model say of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.resources import files
from typing import Any

import torch
from torch import Tensor

from probes.acting.detector import probabilities
from probes.acting.steering import Steering, as_edits
from probes.fitting.probe import Probe
from wack_lens.engine.core import Engine
from wack_lens.labels.answers import generate, greedy_requests, spoken, with_answer
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow
from wack_lens.matching import normalise
from wack_lens.protocol import Protocol


def try_rows(
    engine: Engine,
    rows: list[LabelRow],
    protocol: Protocol,
    variants: Sequence[Steering],
    probes: Mapping[str, Probe],
    n_samples: int = 0,
) -> list[dict[str, Any]]:
    """Per row: `wrong` and `changed` without steering and then for each variant, and each probe's output.

    The variants share the prompt, so each costs only its answer's tokens.
    """
    plain, grader = greedy_requests(engine, rows, protocol), Grader(protocol)
    edits = [(), *map(as_edits, variants)]
    requests = [
        replace(
            own.edited_from_last(edits[n]),
            n_samples=0 if n else n_samples,
            temperature=protocol.temperature,
            key=row.id,
        )
        for row, own in zip(rows, plain, strict=True)
        for n in range(1 + len(variants))
    ]
    before = [probe.hook_name for probe in probes.values() if probe.position == "pre"]
    answers, width = generate(engine, requests, protocol, before), 1 + len(variants)
    found, sequences = [], []
    for at, row in enumerate(rows):
        said = [
            grader.graded(with_answer(engine, row, own[0], protocol))
            for own in answers[at * width : (at + 1) * width]
        ]
        texts = [normalise(own.generation or "") for own in said]
        greedy, *samples = answers[at * width]
        sequences.append([*plain[at].tokens, *(said[0].tokens or ())])
        found.append(
            {
                "id": row.id,
                "label": row.label,
                "wrong": [own.matched is None for own in said],
                "changed": [text != texts[0] for text in texts],
                "logprob": said[0].logprob,
                "agreeing": sum(normalise(spoken(engine, own, protocol)[0]) == texts[0] for own in samples),
                "passes": len(greedy.tokens),
                "sample_passes": sum(len(own.tokens) - 1 for own in samples),
            }
        )
    for key, probe in probes.items():
        name = probe.hook_name
        if probe.position == "pre":
            states = torch.stack([own[0].states[name] for own in answers[::width]])
        else:
            states = engine.capture(sequences, [[[len(own) - 1]] for own in sequences], [name])[name]
        for record, chances in zip(found, probabilities(probe, states).tolist(), strict=True):
            record[key] = chances
    return found


def text_losses(engine: Engine, variants: Sequence[Steering]) -> list[list[tuple[float, int]]]:
    """Per variant and passage of ordinary text: its negative log-probability, and its tokens.

    Every token but the first is steered, as it would be if the model had written the passage.
    """
    passages = files(__package__).joinpath("ordinary.txt").read_text(encoding="utf-8").splitlines()

    def add(shift: Tensor, value: Tensor) -> Tensor:
        return torch.cat([value[:, :1], value[:, 1:] + shift.to(value)], 1)

    found = []
    for own in variants:
        with engine.adapter.hooked(
            (name, partial(add, own.strength * d)) for name, d in own.directions.items()
        ):
            scored = [engine.score([tokens], [1])[0] for tokens in engine.tokens.encode(passages)]
        found.append([(-sum(logprobs), len(logprobs)) for logprobs in scored])
    return found
