"""What a detector sees of a prompt and its answer, and the ways to get it from the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.tracing import LIKELIHOOD, Bounds
from wack_lens.generation import Generation
from wack_lens.labels.rows import LabelRow, prompt_of

States = Mapping[str, Float[Tensor, " d_model"]]  # by hook point, on the CPU


@dataclass(frozen=True)
class Features:
    """The model's states and its confidence, before and after one answer."""

    before: States  # at the prompt's last token
    after: States  # the mean over the answer's tokens; empty if there are none
    top_logprob: float  # of the likeliest first token
    entropy: float  # of the first token's distribution
    logprob: float  # of the whole answer

    @classmethod
    def of_tokens(
        cls,
        states: Mapping[str, Float[Tensor, "token d_model"]],
        top_logprob: float,
        entropy: float,
        logprob: float,
    ) -> "Features":
        """Takes `states` that run from the prompt's last token to the answer's last."""
        before = {name: by_token[0].clone() for name, by_token in states.items()}
        after = {name: by_token[1:].mean(0) for name, by_token in states.items() if len(by_token) > 1}
        return cls(before, after, top_logprob, entropy, logprob)

    @classmethod
    def of_generation(cls, generation: Generation) -> "Features":
        """Takes them from the passes that generated the answer, which costs no further pass."""
        states = {
            name: by_token[: 1 + len(generation.tokens)] for name, by_token in generation.states.items()
        }
        return cls.of_tokens(states, generation.logprobs[0], generation.entropies[0], generation.logprob)


def read_answers(
    engine: Engine, prompts: Sequence[list[int]], answers: Sequence[list[int]], hook_names: Sequence[str]
) -> list[Features]:
    """Reads any answers, the model's own or not, in one pass. An answer may be empty."""
    # An empty answer needs a stand-in, for the first token's distribution to be read.
    sequences = [prompt + (answer or [0]) for prompt, answer in zip(prompts, answers, strict=True)]
    traces = engine.trace(sequences, [Bounds(0, 0, len(prompt) - 1) for prompt in prompts], hook_names)
    features = []
    for trace, answer in zip(traces, answers, strict=True):
        logprobs, top_logprobs, entropies = trace[LIKELIHOOD][1:].T.tolist()
        states = {name: trace[name][: 1 + len(answer)] for name in hook_names}
        features.append(Features.of_tokens(states, top_logprobs[0], entropies[0], sum(logprobs)))
    return features


def read_rows(engine: Engine, rows: Sequence[LabelRow], hook_names: Sequence[str]) -> list[Features]:
    """Reads answered rows. They hold their probabilities, so the pass stops at the last hook point."""
    prompts = engine.tokens.encode(list(map(prompt_of, rows)))
    sequences = [[*prompt, *(row.tokens or ())] for prompt, row in zip(prompts, rows, strict=True)]
    picks = [
        [[index] for index in range(len(prompt) - 1, len(sequence))]
        for prompt, sequence in zip(prompts, sequences, strict=True)
    ]
    captured = engine.capture(sequences, picks, hook_names)
    by_row = zip(*(captured[name].split(list(map(len, picks))) for name in hook_names), strict=True)
    return [
        Features.of_tokens(
            dict(zip(hook_names, states, strict=True)),
            row.first_logprob or 0,
            row.entropy or 0,
            row.logprob or 0,
        )
        for row, states in zip(rows, by_row, strict=True)
    ]
