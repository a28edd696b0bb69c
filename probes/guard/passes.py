"""Finds where the prompt ends in each forward pass that a user's own code makes.

A steering edits the prompt's last token and all that follow, and a detector reads them. That is not simply
the last position of each pass: a batch may be padded on the right, and `generate` may read the prompt in
chunks, check several guessed tokens in one pass, or read the whole text again for lack of a cache.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from wack_lens.errors import WackError


class PassTracker:
    """Follows the calls that are made to `model` while `tracking()` is entered."""

    options: dict[str, Any] | None = None  # those of the `generate` that is running, if one is
    tokens: Any = None  # of the current pass, unless it was given embeddings
    n_cached: int | None = None  # the tokens before the current pass, if it has a cache that can tell
    _mask: Any = None
    _prompt_length, _n_passes = 0, 0  # of the `generate` that is running

    def __init__(self, model: Any, pad_token_id: int | None) -> None:
        is_peft = hasattr(model, "peft_config") and hasattr(model, "get_base_model")
        inner = model.get_base_model() if is_peft else model
        self.network = getattr(inner, "original_model", inner)  # the module through which every pass goes
        self._model, self._pad_token_id = model, pad_token_id

    @contextmanager
    def tracking(self) -> Iterator[None]:
        network = self.network
        embedding = network.get_input_embeddings() if hasattr(network, "config") else network.embed
        with ExitStack() as stack:
            stack.enter_context(network.register_forward_pre_hook(self._on_pass, with_kwargs=True))
            stack.enter_context(embedding.register_forward_pre_hook(self._on_tokens))
            for owner in {self._model, network}:
                stack.enter_context(patch.object(owner, "generate", partial(self._generate, owner.generate)))
            yield

    def after_prompt(self, state: Float[Tensor, "batch pos ..."]) -> Int[Tensor, " batch"]:
        """Returns, for each row, how many tokens follow the prompt's last one by the current pass's end.

        Inside `generate` those are tokens of the answer, and the count is negative while the prompt's end is
        still to come. Outside it every pass is a prompt of its own, and they are its padding.
        """
        batch, length = state.shape[:2]
        if self.options is None:
            padding = self._right_padding(self.tokens, self._mask).clamp(max=length - 1)
            return padding.expand(batch).to(state.device)
        self._prompt_length = self._prompt_length or length  # a text, which the first pass reads whole
        count = (self.n_cached or 0) + length - self._prompt_length
        if self.n_cached is None and count < 0:  # another kind of cache, which is fed token by token
            count = max(1, self._n_passes - 1)
        return torch.full((batch,), count, device=state.device)

    def _right_padding(self, tokens: Any, mask: Any) -> Int[Tensor, " batch"]:
        """Counts the padding at each row's end. Without a mask, only a batch of several rows can have any."""
        if getattr(mask, "ndim", 0) != 2:
            if getattr(tokens, "ndim", 0) != 2 or len(tokens) == 1 or self._pad_token_id is None:
                return torch.zeros(1, dtype=torch.long)
            mask = tokens != self._pad_token_id
        return (mask.flip(1).cumsum(1) == 0).sum(1)

    def _on_pass(self, module: nn.Module, inputs: Any, options: dict[str, Any]) -> None:
        cache = options.get("past_key_values")
        self.tokens, self._mask = None, options.get("attention_mask")
        self.n_cached = None if cache is None else int(cache.get_seq_length())
        self._n_passes += 1

    def _on_tokens(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.tokens = inputs[0]

    def _generate(self, generate: Callable, *inputs: Any, **options: Any) -> Any:
        if self.options is not None:  # one `generate` calls another for the same prompt
            return generate(*inputs, **options)
        given = [*inputs[:1], *(options[key] for key in ("input_ids", "inputs", "input") if key in options)]
        tokens, mask = given[0] if given else None, options.get("attention_mask")
        if self._right_padding(tokens, mask).any():
            raise WackError(
                "This batch is padded on the right, so `generate` would continue the padding and not the "
                'prompts. Pad it on the left, with `tokenizer(prompts, padding=True, padding_side="left")`.'
            )
        sized: tuple[Any, ...] = (mask, options.get("inputs_embeds"), tokens)
        self._prompt_length = next((each.shape[1] for each in sized if getattr(each, "ndim", 0) > 1), 0)
        self.n_cached, self._n_passes = None, 0
        with patch.object(self, "options", options):
            return generate(*inputs, **options)
