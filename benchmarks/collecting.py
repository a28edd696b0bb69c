"""Collection: three hooks of every layer, at the last token of bad-shots prompts."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from benchmarks.labelling import one_batch, typical
from benchmarks.timing import Line, race, seconds, speed_up, spread
from wack_lens import Protocol, Question, collect_cache
from wack_lens.engine.core import Engine
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.workers import InProcess


def one_at_a_time(model: Any, prompts: Sequence[str], names: list[str]) -> None:
    for prompt in prompts:
        cache = model.run_with_cache(prompt)[1]
        [cache[name][0, -1].cpu() for name in names]


def batched(model: Any, prompts: Sequence[str], names: list[str], batch: int) -> None:
    """Sorted by length, with `names_filter`, and without the logits."""
    ordered = sorted(prompts, key=len)
    for start in range(0, len(ordered), batch):
        own = ordered[start : start + batch]
        last = [len(ids) - 1 for ids in model.tokenizer(own)["input_ids"]]
        cache = model.run_with_cache(own, names_filter=names, stop_at_layer=model.cfg.n_layers)[1]
        [cache[name][range(len(own)), last].cpu() for name in names]


def with_nnsight(wrapped: Any, plain: Any, tokens: dict[str, torch.Tensor]) -> None:
    """One left-padded batch through the bare blocks, so without the logits."""
    blocks = getattr(wrapped, "h" if hasattr(plain, "h") else "layers")
    attention = "attn" if hasattr(plain, "h") else "self_attn"
    kept = []
    with wrapped.trace(**tokens, use_cache=False):
        for block in blocks:
            kept.append(getattr(block, attention).output[0][:, -1].cpu())
            kept.append(block.mlp.output[:, -1].cpu())
            kept.append(block.output[:, -1].cpu())
    assert len(kept) == 3 * len(blocks)


def run(
    name: str, model: Any, plain: Any, questions: Sequence[Question], scale: int, repeats: int
) -> Iterator[Line]:
    for protocol in (Protocol.paper(), Protocol.default()):
        engine = Engine(model)
        names = engine.adapter.hook_names(DEFAULT_HOOKS, None)
        prompts = [case.rows[0].prompt for case in one_batch(engine, questions, protocol, 120 * scale)]
        few, some = (typical(prompts, size * scale, str, engine) for size in (6, 15))

        def unstored(engine: Engine = engine, prompts: list[str] = prompts, names: list[str] = names) -> None:
            tokens = engine.tokens.encode(prompts)
            engine.capture(tokens, [[[len(own) - 1]] for own in tokens], names)

        def stored(engine: Engine = engine, prompts: list[str] = prompts) -> None:
            collect_cache(InProcess(engine), prompts).close()

        with torch.no_grad():
            stored(prompts=prompts[:2])
            one_at_a_time(model, few[:1], names)
            batch = min(
                (len(some) // 3, len(some)),
                key=lambda size: seconds(partial(batched, model, some, names, size)),
            )
            peers = {}
            if find_spec("nnsight"):
                from nnsight import NNsight

                ids = {"input_ids": engine.tokens.encode(some)}
                padded = model.tokenizer.pad(ids, padding_side="left", return_tensors="pt").to(plain.device)
                traced = partial(with_nnsight, NNsight(deepcopy(plain.base_model)), plain.base_model, padded)
                traced()
                peers["nnsight"] = traced, len(some)
            rates = race(
                {
                    **peers,
                    "ours": (stored, len(prompts)),
                    "unstored": (unstored, len(prompts)),
                    "single": (partial(one_at_a_time, model, few, names), len(few)),
                    "batched": (partial(batched, model, some, names, batch), len(some)),
                },
                repeats,
            )
        case, ours = f"{name}, {protocol.name}", rates["ours"]
        yield speed_up("collect", case, "`run_with_cache`, one at a time", ours, rates["single"], "8×")
        yield speed_up("collect", case, f"`run_with_cache`, batches of {batch}", ours, rates["batched"], "3×")
        if peers:
            yield speed_up("collect", case, f"nnsight, batches of {len(some)}", ours, rates["nnsight"], "")
        both = (f"{np.median(own):.3g}/s" for own in (ours, rates["unstored"]))
        yield Line(
            "collect", case, "no store", *both, spread(rates["unstored"] / ours - 1, "+.0%"), "under +10%"
        )
