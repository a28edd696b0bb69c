"""What a detector sees of a prompt and its answer, and the engine's ways to get it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Answer, Request
from wack_lens.engine.tracing import LIKELIHOOD, Bounds
from wack_lens.labels.answers import encode
from wack_lens.labels.rows import LabelRow

States = Mapping[str, Float[Tensor, " d_model"]]  # by hook point, on the CPU


@dataclass(frozen=True)
class Reading:
    before: States  # at the prompt's last token
    top_logprob: float  # of the likeliest first token
    entropy: float  # of the first token
    mean: States = field(default_factory=dict)  # over the answer's tokens; none for an empty answer
    last: States = field(default_factory=dict)  # at the last of them
    logprob: float = 0.0  # of the whole answer

    @classmethod
    def of_tokens(
        cls,
        states: Mapping[str, Float[Tensor, "token d_model"]],
        top_logprob: float,
        entropy: float,
        logprob: float,
    ) -> "Reading":
        """`states` run from the prompt's last token to the answer's."""
        answer = {name: by_token[1:] for name, by_token in states.items() if len(by_token) > 1}
        return cls(
            {name: by_token[0].clone() for name, by_token in states.items()},
            top_logprob,
            entropy,
            {name: by_token.mean(0) for name, by_token in answer.items()},
            {name: by_token[-1].clone() for name, by_token in answer.items()},
            logprob,
        )


def reading_of(answer: Answer) -> Reading:
    """From the passes that generated it. They never read its last token, which as a rule only ends it."""
    steps = [answer.states, *answer.later_states]
    states = {name: torch.stack([step[name] for step in steps]) for name in answer.states}
    return Reading.of_tokens(states, answer.logprobs[0], answer.entropies[0], sum(answer.logprobs[:-1]))


def read_prompts(engine: Engine, prompts: Sequence[list[int]], hook_names: Sequence[str]) -> list[Reading]:
    answers = engine.generate([Request(tokens, 1) for tokens in prompts], whole_line=False, read=hook_names)
    return [reading_of(answer) for (answer,) in answers]


def read_answers(
    engine: Engine, prompts: Sequence[list[int]], answers: Sequence[list[int]], hook_names: Sequence[str]
) -> list[Reading]:
    """Any answers, the model's own or not, in one pass."""
    # An empty answer needs a stand-in, for the first token's distribution to be read.
    sequences = [prompt + (answer or [0]) for prompt, answer in zip(prompts, answers, strict=True)]
    traces = engine.trace(sequences, [Bounds(0, 0, len(prompt) - 1) for prompt in prompts], hook_names)
    readings = []
    for traced, answer in zip(traces, answers, strict=True):
        _, top_logprob, entropy = traced[LIKELIHOOD][1].tolist()
        states = {name: traced[name][: 1 + len(answer)] for name in hook_names}
        readings.append(
            Reading.of_tokens(states, top_logprob, entropy, float(traced[LIKELIHOOD][1:, 0].sum()))
        )
    return readings


def read_answered_rows(engine: Engine, rows: Sequence[LabelRow], hook_names: Sequence[str]) -> list[Reading]:
    """Labelling kept their probabilities, so this pass needs no logits and stops at the last hook point."""
    prompts = encode(engine, rows)
    sequences = [[*prompt, *(row.tokens or ())] for prompt, row in zip(prompts, rows, strict=True)]
    picks = [
        [[index] for index in range(len(prompt) - 1, len(sequence))]
        for prompt, sequence in zip(prompts, sequences, strict=True)
    ]
    captured = engine.capture(sequences, picks, hook_names)
    by_row = {name: states.split(list(map(len, picks))) for name, states in captured.items()}
    return [
        Reading.of_tokens(
            {name: by_row[name][number] for name in hook_names},
            row.first_logprob or 0.0,
            row.entropy or 0.0,
            row.logprob or 0.0,
        )
        for number, row in enumerate(rows)
    ]
