"""`Watch`: a detector's predictions, from the passes of a user's own `generate`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from probes.guard.detection.features import Features
from probes.guard.held_model import HeldModel
from probes.guard.passes import PassTracker
from wack_lens.engine.decoding import most_likely
from wack_lens.errors import WackError
from wack_lens.generation import ChatEnding, Ending
from wack_lens.models.hooks import attached


class _Step(NamedTuple):
    """One token of each row's answer."""

    tokens: Int[Tensor, " batch"]
    logprobs: Float[Tensor, " batch"]


class Watch:
    """`before` and `after` hold a prediction for each prompt of the model's last call."""

    def __init__(
        self, held: HeldModel, is_chat: bool, predict: Callable[[Sequence[Features], str], list]
    ) -> None:
        tokenizer = held.verified().tokens
        self._model, self._predict = held.model, predict
        self._tracker = PassTracker(held.model, tokenizer.tokenizer.pad_token_id)
        self._ending = (ChatEnding if is_chat else Ending)(tokenizer, max_tokens=0)
        self._bos = [] if is_chat else tokenizer.bos
        self._first: list[list[float]] = []  # for each row, `most_likely` of the answer's first token
        self._states: list[dict[str, Tensor]] = []  # at the prompt's last token, and at each one after it
        self._steps: list[_Step] = []
        self._pass_states: dict[str, Tensor] = {}
        self._after_prompt = self._next_logprobs = torch.zeros(0)

    @property
    def before(self) -> list[Any]:
        """The predictions before the answers."""
        return self._predict(self._features(), "pre")

    @property
    def after(self) -> list[Any]:
        """The predictions after the answers, each of which is read up to the line in which it is given."""
        if self._first and not self._steps:  # the model never reads the last token that it generates
            raise WackError("The model has read none of its answer; generate at least two tokens.")
        return self._predict(self._features(), "post")

    def attached(self, hook_names: Sequence[str]) -> AbstractContextManager[None]:
        if not hasattr(self._tracker.network, "config"):
            raise WackError(
                "A HookedTransformer's `generate` cannot be watched; call `predict` with its answer."
            )
        return attached(
            self._model, [(name, partial(self._on_state, name)) for name in hook_names], self._listen
        )

    @contextmanager
    def _listen(self) -> Iterator[None]:
        with self._tracker.tracking(), self._tracker.network.register_forward_hook(self._on_logits):
            yield

    def _on_state(self, name: str, state: Float[Tensor, "batch pos ..."]) -> None:
        self._after_prompt = self._tracker.after_prompt(state)
        self._pass_states[name] = self._at_last_token(state).flatten(1)

    def _at_last_token(self, values: Float[Tensor, "batch pos ..."]) -> Float[Tensor, "batch ..."]:
        """Returns each row's value at its last real token. Inside `generate`, no padding follows that."""
        padding = (self._after_prompt * (self._tracker.options is None)).to(values.device)
        if padding.max() >= values.shape[1]:
            raise WackError("`logits_to_keep` kept only logits of the padding; pad the batch on the left.")
        return values[torch.arange(len(values)), -1 - padding].detach().float()

    def _on_logits(self, module: nn.Module, inputs: Any, output: Any) -> None:
        tracker, n_answered = self._tracker, self._answer_length()
        logits = self._at_last_token(output.logits if hasattr(output, "logits") else output[0])
        is_first_pass = not tracker.n_cached and n_answered <= 0 and tracker.tokens is not None
        if is_first_pass and self._bos and not (tracker.tokens == self._bos[0]).any(1).all():
            warnings.warn(
                "The run's prompts begin with the tokenizer's bos_token and yours do not, which shifts the "
                "detector's probabilities; put it before each.",
                stacklevel=2,
            )
        if n_answered <= 0:  # the prompt, or a chunk of it that the next pass will replace
            self._first, self._states, self._steps = most_likely(logits).tolist(), [], []
        else:
            tokens = tracker.tokens[:, -1].to(logits.device)  # type: ignore[index]
            self._steps.append(_Step(tokens, self._next_logprobs.gather(1, tokens[:, None])[:, 0]))
        self._states.append(dict(self._pass_states))
        self._next_logprobs = logits.log_softmax(-1)

    def _answer_length(self) -> int:
        """Returns how many tokens of the answer the model has read, once the current pass is over."""
        tracker, expected = self._tracker, len(self._states)
        if tracker.options is None:  # a user's own loop, which feeds its cache a token at a time
            return expected if tracker.n_cached and tracker.tokens.shape[1] == 1 else 0  # type: ignore[union-attr]
        configs = [tracker.options.get("generation_config"), tracker.network.generation_config]
        beams = [
            tracker.options.get("num_beams"),
            *(getattr(config, "num_beams", None) for config in configs),
        ]
        is_guessing = any(
            tracker.options.get(name) for name in ("assistant_model", "prompt_lookup_num_tokens")
        )
        length = int(self._after_prompt[0])
        if next(filter(None, beams), 1) > 1 or is_guessing or (length > 0 and length != expected):
            raise WackError(
                "Only greedy decoding and sampling can be watched; call `predict` with the answer."
            )
        return length

    def _features(self) -> list[Features]:
        if not self._first:
            raise WackError("The model has not run inside the `watching` block.")
        states = {
            name: torch.stack([step[name] for step in self._states], 1).cpu() for name in self._states[0]
        }
        features = []
        for row, (_, top_logprob, entropy) in enumerate(self._first):
            said = [int(step.tokens[row]) for step in self._steps]
            closed = next((n for n in range(1, len(said) + 1) if self._ending.is_closed(said[:n])), None)
            length = len(self._ending.read(said[:closed]).tokens) if closed else len(said)
            logprob = sum(float(step.logprobs[row]) for step in self._steps[:length])
            by_token = {name: by_row[row, : 1 + length] for name, by_row in states.items()}
            features.append(Features.of_tokens(by_token, top_logprob, entropy, logprob))
        return features
