"""Activation patching, which puts a source prompt's state into a target prompt, and its fast estimate.

The estimate is attribution patching (Nanda 2023): a patch's effect to first order, from the gradient.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Edits, Intervention, by_position
from wack_lens.engine.forest import padded_waves, shared_length
from wack_lens.engine.positions import Positions
from wack_lens.errors import WackError
from wack_lens.models.devices import full_precision
from wack_lens.models.hook_names import has_key_axis, split_name
from wack_lens.patching.answers import per_prompt
from wack_lens.patching.pairs import POOLS, BySite, GivenPair, Pair, Pools, Site, align
from wack_lens.progress import bar
from wack_lens.store.columns import one_column, side_by_side
from wack_lens.workers import as_workers

_PLACE = ["pair", "hook", "layer", "head", "position", "token"]  # the columns that say what was patched
_LOGPROBS = ["logprob", "source_logprob", "target_logprob"]
_WITH_HEADS = ("z", "result", "q", "k", "v")
_FEWEST_PAIRS, _MOST_PAIRS = 4, 64  # in a batch
_SITES_A_BATCH = 512  # so that the progress bar of a wide sweep moves
_MIN_GAP = 1e-4  # nats; a smaller gap is rounding, and has no shares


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


def patch(
    model: Any,
    sources: Iterable[Any],
    targets: Iterable[Any],
    answers: Iterable[Any],
    *,
    hooks: str | Iterable[str] = "resid_post",
    layers: int | Iterable[int] | None = None,
    positions: Any = "last",
    source_positions: Mapping[str, Any] | None = None,
    pool: str | Mapping[str, str] = "last",
    heads: bool = True,
    method: Literal["exact", "attribution"] = "exact",
    batch_tokens: int | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Measures how each state of a source prompt, put into its target, changes an answer's probability.

    Parameters
    ----------
    model
        A model, or `Workers`.
    sources, targets
        Pairs of prompts, as text, messages or token ids.
    answers
        For each pair the exact continuation, with its leading space (" Paris"), or its token ids.
    hooks, layers
        The hook points to patch, one at a time. By default, every layer.
    positions
        As in `collect_cache`. "all" patches each token in turn, and needs prompts of one length.
    source_positions
        The source's own places. Without it, named places are looked for in both prompts.
    pool
        Which tokens of a place are patched: "first", "last", "all" one by one, or all with the source's
        "mean".
    heads
        Whether each head is patched on its own at z, result, q, k and v.
    method
        "attribution" estimates every patch from one backward pass a pair. Confirm what it finds.
    batch_tokens, progress
        As in `collect_cache`.

    Returns
    -------
    DataFrame
        A row for each pair, hook point, head and position. `logprob` is the answer's with that one state
        replaced, and `recovered` is the share of the gap from `target_logprob` to `source_logprob` that this
        closes.

    Examples
    --------
    >>> table = patch(model, ["Paris is in"], ["Rome is in"], [" France"], hooks="z")
    """
    wanted = Positions.parse(positions)
    named = {name: pool if isinstance(pool, str) else pool.get(name, "last") for name in wanted.columns}
    if set(named.values()) - set(POOLS) or method not in ("exact", "attribution"):
        raise WackError(f"pool is one of {', '.join(POOLS)}, and method is 'exact' or 'attribution'.")
    pools = {name: "all" if name == "all" else "mean" for name in wanted.names} | named
    pairs = _pairs(sources, targets, answers, wanted, source_positions)
    workers = as_workers(model, batch_tokens)
    choice = hooks if isinstance(hooks, str) else list(hooks), layers
    names = workers.call(lambda engine, _: engine.adapter.hook_names(*choice), None)
    if with_keys := [name for name in names if has_key_axis(name)]:
        raise WackError(f"{with_keys[0]} holds no single value per token, so it cannot be patched; patch z.")
    workers.call(lambda engine, _: len(align(engine, pairs, pools)), None)  # bad pairs fail now
    job = partial(_patch, pools=pools, names=names, heads=heads, exact=method == "exact")
    fitting = max(_FEWEST_PAIRS, _SITES_A_BATCH // (len(names) * len(wanted.names)))
    size = min(fitting, _MOST_PAIRS, -(-len(pairs) // workers.count))
    lines: list[tuple] = []
    with bar("Patching", len(pairs), "pairs", progress) as shown:
        for found in workers.map(job, (pairs[start : start + size] for start in range(0, len(pairs), size))):
            lines += found
            shown.update(len({line[0] for line in found}))
    table = pd.DataFrame(lines, columns=_PLACE + _LOGPROBS).astype({"layer": "Int64", "head": "Int64"})
    gap = table["source_logprob"] - table["target_logprob"]
    table["recovered"] = (table["logprob"] - table["target_logprob"]) / gap.where(gap.abs() > _MIN_GAP)
    return table.sort_values("pair", kind="stable", ignore_index=True)


def _pairs(sources: Any, targets: Any, answers: Any, wanted: Positions, in_source: Any) -> list[GivenPair]:
    in_targets = list(side_by_side(one_column(targets, "prompts"), wanted.columns))
    if not in_targets:
        raise WackError("There are no pairs to patch.")
    special = Positions.parse(in_source).columns if in_source else {}
    if stray := set(special) - set(wanted.columns):
        raise WackError(f"source_positions names {min(stray)!r}, which `positions` does not.")
    in_sources = side_by_side(per_prompt(sources, len(in_targets), "sources"), special)
    triples = zip(in_sources, in_targets, per_prompt(answers, len(in_targets), "answers"), strict=True)
    return [((n, source, target[2] | own), target, answer) for (n, source, own), target, answer in triples]


def _patch(
    engine: Engine, batch: list[GivenPair], pools: Pools, names: list[str], heads: bool, exact: bool
) -> list[tuple]:
    """Returns the lines of the table for a batch of pairs."""
    pairs, sites = align(engine, batch, pools), list[Site]()
    captured = engine.capture([pair.source for pair in pairs], [pair.picks for pair in pairs], names)
    for name, value in captured.items():
        by_head = heads and split_name(name)[0] in _WITH_HEADS and value.ndim == 3
        sites += [(name, head) for head in range(value.shape[1])] if by_head else [(name, None)]
        for pair, rows in zip(pairs, value.split([len(pair.picks) for pair in pairs]), strict=True):
            pair.states[name] = rows

    prompts = [*(pair.source for pair in pairs), *(pair.target for pair in pairs)]
    sequences = [[*prompt, *pair.answer] for prompt, pair in zip(prompts, pairs * 2, strict=True)]
    plain = np.reshape(list(map(sum, engine.score(sequences, list(map(len, prompts))))), (2, -1))
    changes = _exact(engine, pairs, sites, plain[1]) if exact else estimate_changes(engine, pairs, sites)
    return [
        (pair.number, *split_name(name), head, slot.position, slot.text, plain[1, at] + change, *plain[:, at])
        for at, pair in enumerate(pairs)
        for (name, head), by_slot in zip(sites, changes[at], strict=True)
        for slot, change in zip(pair.slots, by_slot, strict=True)
    ]


def _exact(engine: Engine, pairs: list[Pair], sites: list[Site], unpatched: Iterable[float]) -> list[BySite]:
    """Returns the change in each pair's log-probability under each patch, by running the patched prompts."""
    variants = [list(_variants(pair, sites)) for pair in pairs]
    sequences, starts = [[*pair.target, *pair.answer] for pair in pairs], [len(pair.target) for pair in pairs]
    scored = engine.score_variants(sequences, starts, [list(filter(None, listed)) for listed in variants])
    return [
        np.reshape([sum(next(found)) - before if edits else 0.0 for edits in listed], (len(sites), -1))
        for listed, found, before in zip(variants, map(iter, scored), unpatched, strict=True)
    ]


def _variants(pair: Pair, sites: Sequence[Site]) -> Iterator[Edits]:
    """Yields the edits of each patch, by site and then by slot.

    Where both prompts begin alike their states are equal, so those tokens need no edit.
    """
    shared = shared_length(pair.source, pair.target)
    for name, head in sites:
        rows = iter(pair.states[name] if head is None else pair.states[name][:, head])
        for slot in pair.slots:
            yield {
                index: (Intervention("replace", name, value=shift, head=head),)
                for index, taken, shift in zip(slot.targets, slot.sources, rows, strict=False)
                if taken != [index] or index >= shared
            }
