"""What a detector sees of a prompt and its answer, and the two ways to get it: generating and reading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.positions import Located, locate_prompts
from wack_lens.engine.tracing import LIKELIHOOD, Bounds
from wack_lens.generation import Generation
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.prompt import Message, Prompt

Answer = str | Sequence[int]
States = Mapping[str, Float[Tensor, " d_model"]]  # by hook point, on the CPU
TokenStates = Mapping[str, Float[Tensor, "token d_model"]]  # from the prompt's last token to the answer's


@dataclass(frozen=True)
class Features:
    """The model's states and its confidence, before and after one answer."""

    before: States  # at the prompt's last token
    after: States  # the mean over the answer's tokens; empty if there are none
    top_logprob: float  # of the likeliest first token
    entropy: float  # of the first token's distribution
    logprob: float  # of the whole answer

    @classmethod
    def of_tokens(cls, states: TokenStates, top_logprob: float, entropy: float, logprob: float) -> "Features":
        before = {name: by_token[0].clone() for name, by_token in states.items()}
        after = {name: by_token[1:].mean(0) for name, by_token in states.items() if len(by_token) > 1}
        return cls(before, after, top_logprob, entropy, logprob)

    @classmethod
    def of_generation(cls, said: Generation) -> "Features":
        """Takes them from the passes that generated the answer, which costs no further pass."""
        states = {name: by_token[: 1 + len(said.tokens)] for name, by_token in said.states.items()}
        return cls.of_tokens(states, said.logprobs[0], said.entropies[0], said.logprob)


def read_features(
    engine: Engine, pairs: Sequence[tuple[Any, Answer]], is_chat: bool, hook_names: Sequence[str]
) -> list[Features]:
    """Reads each prompt with an answer in one pass. The answer need not be the model's own, and may be empty.

    A prompt is a text, messages or token ids. `is_chat` says whether the run used the chat template.
    """
    tokenizer = engine.tokens
    given = [_as_turn(tokenizer, prompt) if is_chat else prompt for prompt, _ in pairs]
    prompts = locate_prompts(tokenizer, [(n, prompt, {}) for n, prompt in enumerate(given)], special=False)
    answers = [_answer_ids(tokenizer, prompts[n], answer, is_chat) for n, (_, answer) in enumerate(pairs)]
    for prompt in prompts:
        engine.check(prompt.tokens, prompt.name)
    # An empty answer needs a stand-in, for the first token's distribution to be read.
    sequences = [prompt.tokens + (answer or [0]) for prompt, answer in zip(prompts, answers, strict=True)]
    bounds = [Bounds(0, 0, len(prompt.tokens) - 1) for prompt in prompts]
    features = []
    for trace, answer in zip(engine.trace(sequences, bounds, hook_names), answers, strict=True):
        logprobs, top_logprobs, entropies = trace[LIKELIHOOD][1:].T.tolist()
        states = {name: trace[name][: 1 + len(answer)] for name in hook_names}
        features.append(Features.of_tokens(states, top_logprobs[0], entropies[0], sum(logprobs)))
    return features


def _as_turn(tokenizer: Tokens, prompt: Any) -> Any:
    """Makes a text the user's turn, unless it already ends as the chat template does, thinking or not."""
    if not isinstance(prompt, str):
        return prompt
    chats = (tokenizer.chat, replace(tokenizer.chat, thinking=True))
    endings = tuple(filter(None, (chat.frame([Message("user", "")])[-1].strip() for chat in chats)))
    return Prompt(prompt, raw=True) if prompt.rstrip().endswith(endings) else [Message("user", prompt)]


def _answer_ids(tokenizer: Tokens, prompt: Located, answer: Any, is_chat: bool) -> list[int]:
    """Returns an answer's tokens, without the end-of-text and the padding that `generate` leaves after it."""
    if isinstance(answer, str):
        before = prompt.prompt or Prompt(tokenizer.decode(prompt.tokens[-8:]), raw=is_chat)
        return tokenizer.continuations([before], [answer.strip()])[0] if answer.strip() else []
    ids = locate_prompts(tokenizer, [(0, answer, {})], special=False, noun="Answer")[0].tokens
    while ids and ids[-1] in tokenizer.ends:
        ids.pop()
    return ids
