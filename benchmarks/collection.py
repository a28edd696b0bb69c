"""Collection: three hooks of every layer, at the last token of bad-shots prompts."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from transformers import DynamicCache

from benchmarks.timing import Line, fastest, race, speed_up
from benchmarks.work import common_prefix, consecutive_jobs
from wack_lens import Protocol, Question, collect_cache
from wack_lens.engine.core import Engine
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.workers import InProcess

Prompts = Sequence[list[int]]


def _batches(prompts: Prompts, size: int, device: torch.device) -> Iterator[tuple[torch.Tensor, tuple]]:
    """Sorted by length and padded on the right, which needs no mask. With the index of each last token."""
    ordered = sorted(prompts, key=len)
    for members in (ordered[start : start + size] for start in range(0, len(ordered), size)):
        tokens = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, members)), batch_first=True)
        yield tokens.to(device), (range(len(members)), [len(prompt) - 1 for prompt in members])


def with_run_with_cache(model: Any, names: list[str], prompts: Prompts, batch: int) -> None:
    """With `names_filter`, and without the logits."""
    for tokens, last in _batches(prompts, batch, model.cfg.device):
        cache = model.run_with_cache(tokens, names_filter=names, stop_at_layer=model.cfg.n_layers)[1]
        [cache[name][last].cpu() for name in names]


def _parts(body: Any, is_gpt2: bool) -> list[Any]:
    blocks = body.h if is_gpt2 else body.layers
    name = next(name for name in ("attn", "self_attn", "attention") if hasattr(blocks[0], name))
    return [part for block in blocks for part in (getattr(block, name), block.mlp, block)]


def with_nnsight(wrapped: Any, body: Any, prompts: Prompts, batch: int) -> None:
    parts = _parts(wrapped, hasattr(body, "h"))
    for tokens, last in _batches(prompts, batch, body.device):
        states = []
        with wrapped.trace(tokens, use_cache=False):
            for number, part in enumerate(parts):
                states.append((part.output if number % 3 else part.output[0])[last].cpu())
        assert len(states) == len(parts)


def with_cached_prefix(body: Any, prompts: Prompts, batch: int, shares: bool = True) -> None:
    """Torch's own hooks on the bare model, which runs the shared shots once if the prompts have any."""
    shared = common_prefix([prompt[:-1] for prompt in prompts]) if shares else []
    prefix = DynamicCache(config=body.config)
    if shared:
        body(torch.tensor([shared], device=body.device), past_key_values=prefix)
    for tokens, last in _batches([prompt[len(shared) :] for prompt in prompts], batch, body.device):
        cache, states = deepcopy(prefix), []
        cache.batch_repeat_interleave(len(tokens))

        def save(module: Any, args: Any, out: Any, last: tuple = last, states: list = states) -> None:
            states.append((out[0] if isinstance(out, tuple) else out)[last].cpu())

        with ExitStack() as stack:
            for part in _parts(body, hasattr(body, "h")):
                stack.enter_context(part.register_forward_hook(save))
            body(tokens, past_key_values=cache if shared else None, use_cache=bool(shared))


def run(
    title: str,
    model: Any,
    plain: Any,
    questions: Sequence[Question],
    protocol: Protocol,
    size: int,
    repeats: int,
) -> Iterator[Line]:
    """Ours writes and joins a store on disk. The peers only hold the states for a moment."""
    engine = Engine(model)
    prompts = [job.setting for job in consecutive_jobs(engine, questions, protocol, size)]
    peers = {
        "torch hooks on a cached prefix": partial(with_cached_prefix, plain.base_model),
        "`run_with_cache`": partial(
            with_run_with_cache, model, engine.adapter.hook_names(DEFAULT_HOOKS, None)
        ),
    }
    if find_spec("nnsight"):
        from nnsight import NNsight

        peers["nnsight"] = partial(with_nnsight, NNsight(deepcopy(plain.base_model)), plain.base_model)

    workers = InProcess(engine)

    def ours() -> None:
        collect_cache(workers, prompts).close()

    with torch.no_grad():
        ours()
        contenders = {"ours": (ours, len(prompts))}
        for name, peer in peers.items():
            batch = fastest(partial(peer, prompts[: size // 2]), [size // part for part in (16, 8, 4, 2)])
            contenders[f"{name}, {batch} a batch"] = partial(peer, prompts, batch), len(prompts)
        rates = race(contenders, repeats)
    for name in list(contenders)[1:]:
        yield speed_up("collect", title, name, rates["ours"], rates[name])
