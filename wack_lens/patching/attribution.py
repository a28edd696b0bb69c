"""Attribution patching (Nanda 2023): a patch's effect, to first order, from the target's gradient."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.edits import by_position
from wack_lens.engine.forest import padded_waves
from wack_lens.models.devices import full_precision
from wack_lens.patching.pairs import BySite, Pair, Site


def estimate_changes(engine: Engine, pairs: list[Pair], sites: list[Site]) -> list[BySite]:
    """Returns the change in each pair's log-probability under each patch."""
    names, found = list(dict.fromkeys(name for name, _ in sites)), {}
    sequences = [[*pair.target, *pair.answer] for pair in pairs]
    # A backward pass keeps every layer's activations, so it takes fewer tokens than a forward one.
    limit = 1 if engine.adapter.has_user_hooks else engine.budget.per_pass // 2
    for wave in padded_waves(sequences, [1] * len(pairs), limit):
        values, slopes = _gradients(engine, [pairs[index] for index in wave], names)
        for row, index in enumerate(wave):
            pair = pairs[index]
            places = [token for slot in pair.slots for token in slot.targets]
            slot_of = np.repeat(np.arange(len(pair.slots)), [len(slot.targets) for slot in pair.slots])
            terms = {n: (pair.states[n] - values[n][row, places]) * slopes[n][row, places] for n in names}
            by_site = (terms[name] if head is None else terms[name][:, head] for name, head in sites)
            by_token = (term.flatten(1).sum(1).numpy() for term in by_site)
            found[index] = np.array([np.bincount(slot_of, changes) for changes in by_token])
    return [found[index] for index in range(len(pairs))]


def _gradients(engine: Engine, pairs: list[Pair], names: list[str]) -> tuple[dict, dict]:
    """Returns each hook point's value and gradient, as [pair, token, ...]. Padding is on the right."""
    adapter, sequences = engine.adapter, [torch.tensor([*pair.target, *pair.answer]) for pair in pairs]
    tokens = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True).to(adapter.device)
    values, nudges = {}, {}

    def nudge(name: str, value: Tensor) -> Tensor:
        """Adds zeros to take the gradient by, which works whether or not the weights want gradients."""
        values[name], nudges[name] = value.detach(), torch.zeros_like(value, requires_grad=True)
        return value + nudges[name]

    hooks = adapter.hooked((name, partial(nudge, name)) for name in names)
    with adapter.lock, adapter.evaluating(), full_precision(), torch.enable_grad(), hooks:
        logits = adapter.model(tokens)
        total = logits.new_zeros((), dtype=torch.float32)
        for row, pair in enumerate(pairs):
            logprobs = logits[row, len(pair.target) - 1 :][: len(pair.answer)].float().log_softmax(-1)
            total = total + logprobs[range(len(pair.answer)), pair.answer].sum()
        slopes = torch.autograd.grad(total, [nudges[name] for name in names], materialize_grads=True)

    def shaped(name: str, value: Tensor) -> Tensor:
        return by_position(name, value, tuple(tokens.shape)).unflatten(0, tuple(tokens.shape)).float().cpu()

    gradients = {name: shaped(name, slope) for name, slope in zip(names, slopes, strict=True)}
    return {name: shaped(name, values[name]) for name in names}, gradients
