"""Faster kernels for the same arithmetic, put in place for the length of one forward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wack_lens.models.attention import FusedAttention, can_fuse

Swap = tuple[nn.Module, Callable[..., Any]]


def find_swaps(network: nn.Module) -> list[Swap]:
    onednn = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    swaps: list[Swap] = []
    for module in network.modules():
        kind = type(module).__name__
        if "forward" in vars(module):  # accelerate's dispatch, or the user's own patch
            continue
        if kind == "NewGELUActivation":  # GPT-2 spells this function out in eight passes over memory
            swaps.append((module, partial(nn.functional.gelu, approximate="tanh")))
        elif kind in ("NormalizationBridge", "RMSNormalizationBridge"):
            swaps.append((module, partial(_norm, module)))
        elif can_fuse(module):
            swaps.append((module, FusedAttention(module)))
        elif type(module) is nn.Linear and onednn and _is_wide_on_cpu(module.weight):
            swaps.append((module, partial(_linear, module)))
    return swaps


@contextmanager
def swapped(swaps: list[Swap]) -> Iterator[None]:
    try:
        for module, forward in swaps:
            vars(module)["forward"] = forward
        yield
    finally:
        for module, _ in swaps:
            vars(module).pop("forward", None)


def _is_wide_on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous() and len(weight) >= 2**15


def _linear(module: nn.Linear, value: Tensor) -> Tensor:
    """oneDNN's matmul. On a matrix as wide as a vocabulary, torch's default (MKL) can take twice as long."""
    if not value.numel() or value.dtype != torch.float32:
        return nn.functional.linear(value, module.weight, module.bias)
    return torch.ops.mkldnn._linear_pointwise(value, module.weight, module.bias, "none", [], "")


def _norm(bridge: Any, value: Tensor, **options: Any) -> Tensor:
    """The bridge normalises step by step to feed two inner hook points, even when nothing listens."""
    if bridge.hook_scale._forward_hooks or bridge.hook_normalized._forward_hooks:
        return type(bridge).forward(bridge, value, **options)
    return bridge.hook_out(bridge.original_component(bridge.hook_in(value)).to(value.dtype))
