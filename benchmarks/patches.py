"""A layer by position sweep of the residual stream, on the indirect-object task."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from transformer_lens import patching

from benchmarks.timing import Line, race, speed_up
from tests.engine.test_interventions import ioi
from wack_lens import patch


def run(title: str, model: Any, size: int, repeats: int) -> Iterator[Line]:
    clean, corrupt, answers = zip(*ioi(size), strict=True)
    sources, targets = model.to_tokens(list(clean)), model.to_tokens(list(corrupt))
    said = torch.tensor([model.to_single_token(answer) for answer in answers])
    found = {}

    def logprob(logits: torch.Tensor, rows: Any = slice(None)) -> torch.Tensor:
        return logits[:, -1].log_softmax(-1).gather(1, said[rows, None].to(logits.device)).mean()

    def ours() -> None:
        table = patch(model, clean, corrupt, answers, hooks="resid_pre", positions="all")
        found["ours"] = table.pivot_table("logprob", "layer", "position").to_numpy()

    def batched() -> None:
        cache = model.run_with_cache(sources, names_filter=lambda name: name.endswith("resid_pre"))[1]
        found["batched"] = patching.get_act_patch_resid_pre(model, targets, cache, logprob).cpu().numpy()

    def put(state: torch.Tensor, position: int, value: torch.Tensor, hook: Any) -> torch.Tensor:
        return value.index_copy(1, torch.tensor([position], device=value.device), state[:, position, None])

    def loop() -> None:
        cache = model.run_with_cache(sources[:1])[1]
        for name in (f"blocks.{layer}.hook_resid_pre" for layer in range(model.cfg.n_layers)):
            for position in range(targets.shape[1]):
                logprob(
                    model.run_with_hooks(
                        targets[:1], fwd_hooks=[(name, partial(put, cache[name], position))]
                    ),
                    [0],
                )

    with torch.no_grad():
        patch(model, clean[:1], corrupt[:1], answers[:1], layers=0)
        rates = race({"ours": (ours, size), "loop": (loop, 1), "batched": (batched, size)}, repeats)
    assert np.abs(found["ours"] - found["batched"]).max() < 1e-3, "the two sweeps differ"
    yield speed_up("patch", title, "a loop of `run_with_hooks`", rates["ours"], rates["loop"])
    yield speed_up(
        "patch", title, f"`transformer_lens.patching`, {size} pairs", rates["ours"], rates["batched"]
    )
