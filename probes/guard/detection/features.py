"""What a detector sees of a prompt and its answer, and the two ways to get it: generating and reading."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from jaxtyping import Float
from torch import Tensor

from wack_lens.diagnosis.parts import split_prompt
from wack_lens.engine.core import Engine
from wack_lens.engine.positions import Located, locate_prompts
from wack_lens.engine.tracing import LIKELIHOOD, Bounds
from wack_lens.errors import WackError
from wack_lens.generation import Generation
from wack_lens.models.hook_names import full_name
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.prompt import Message, Prompt

# The layers from which a detector chooses, as shares of the model's depth.
DEPTHS = (0.37, 0.43, 0.5, 0.57, 0.63, 0.7, 0.77, 0.83)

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
    question: States = field(default_factory=dict)  # the mean over its tokens; empty if they were not seen

    @classmethod
    def of_tokens(
        cls, states: TokenStates, top_logprob: float, entropy: float, logprob: float, question: States
    ) -> "Features":
        before = {name: by_token[0].clone() for name, by_token in states.items()}
        after = {name: by_token[1:].mean(0) for name, by_token in states.items() if len(by_token) > 1}
        question = {name: state.clone() for name, state in question.items()}
        return cls(before, after, top_logprob, entropy, logprob, question)

    @classmethod
    def of_generation(cls, said: Generation, hook_names: Sequence[str]) -> "Features":
        """Takes them from the passes that generated the answer. Its first pick must be the question."""
        states = {name: said.states[name][: 1 + len(said.tokens)] for name in hook_names}
        question = {name: said.picked[name][0] for name in hook_names if said.picked}
        return cls.of_tokens(states, said.logprobs[0], said.entropies[0], said.logprob, question)


def candidate_hooks(n_layers: int) -> list[str]:
    """Returns the hook points from which a detector for a model of this depth chooses its own."""
    return [full_name("resid_post", layer) for layer in sorted({int(depth * n_layers) for depth in DEPTHS})]


def question_tokens(tokenizer: Tokens, prompt: Sequence[int]) -> list[int]:
    """Returns the indices of the question's tokens in a prompt, or that of its last token if it has none.

    The question is found in the text as `diagnose` finds it, in training too, since a new prompt does not say
    where its question is. So it excludes shots, passages and a suggested answer.
    """
    pieces = [tokenizer.spell(token) for token in prompt]
    text, start, end = "".join(pieces), 0, 0
    with suppress(WackError):
        question = split_prompt(text).question
        start = text.rfind(question[1:]) - 1  # its first letter may have been made a capital
        end = start + len(question)
    ends = enumerate(accumulate(map(len, pieces)))
    return [at for at, high in ends if high > start and high - len(pieces[at]) < end] or [len(prompt) - 1]


def pick_question(prompt: Located) -> list[list[int]]:
    """The `pick` with which `generate` reads what `Features.of_generation` takes."""
    return [question_tokens(prompt.tokenizer, prompt.tokens)]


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
    bounds = [Bounds(0, 0, len(p.tokens) - 1, pick_question(p)) for p in prompts]
    features = []
    for trace, answer in zip(engine.trace(sequences, bounds, hook_names), answers, strict=True):
        logprobs, top_logprobs, entropies = trace[LIKELIHOOD][1:].T.tolist()
        states = {name: trace[name][: 1 + len(answer)] for name in hook_names}
        question = {name: trace[name][-1] for name in hook_names}
        features.append(Features.of_tokens(states, top_logprobs[0], entropies[0], sum(logprobs), question))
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
