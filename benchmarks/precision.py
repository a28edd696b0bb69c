"""bfloat16 against float32: speed, and the share of labels that differ."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.timing import Line, seconds
from experiments.studies.estimate import matmul_rate
from wack_lens import collect_cache, label, load_model, load_questions

_MATMULS = {getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm")}


class EmulatedMatmul(TorchDispatchMode):
    """What bfloat16 hardware computes: float32 sums of bfloat16 inputs, rounded once."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _MATMULS and args[0].dtype == torch.bfloat16:
            return function(*(tensor.float() for tensor in args), **(kwargs or {})).bfloat16()
        return function(*args, **(kwargs or {}))


def run(name: str, size: int) -> Iterator[Line]:
    full, half = (load_model(name, dtype=dtype) for dtype in ("float32", "bfloat16"))
    device, case = str(full.cfg.device), name.rpartition("/")[2]
    native = matmul_rate(device, torch.bfloat16) > matmul_rate(device, torch.float32) / 2
    questions, found = load_questions(limit=size), []
    exact = size / seconds(lambda: found.append(label(full, questions, "typos", neutral=False)))
    with nullcontext() if native else EmulatedMatmul():
        rounded = size / seconds(lambda: found.append(label(half, questions, "typos", neutral=False)))
    if not native:  # labelling would take hours here, so time a few prompts without the emulation
        prompts = [question.question for question in questions[:8]]
        exact, rounded = (
            8 / seconds(lambda own=own: collect_cache(own, prompts).close()) for own in (full, half)
        )
    stage = "label" if native else "collect"
    yield Line(
        stage,
        f"{case}, bfloat16",
        "float32",
        f"{rounded:.3g}/s",
        f"{exact:.3g}/s",
        f"{rounded / exact:.2f}×",
        "",
    )
    differing = sum(one.label != other.label for one, other in zip(*found, strict=True))
    how = "bfloat16" if native else "emulated bfloat16"
    yield Line(
        "label",
        f"{case}, {how}",
        "float32",
        "",
        "",
        f"{differing} of {size} labels differ ({differing / size:.1%})",
        "",
    )
