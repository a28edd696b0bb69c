"""Which of a bridge's modules have a faster kernel, and putting those in place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from wack_lens.models.kernels.blocks import FAMILIES, FusedBlock
from wack_lens.models.kernels.matmul import Head, Matmul, Workload, has_room_to_pack, is_plain_linear

Swap = tuple[nn.Module, Callable[..., Any]]


class Kernels:
    def __init__(self, model: Any, points: dict[str, Any]) -> None:
        network, head = model.original_model, model.unembed.original_component
        self.workload = Workload(has_room_to_pack(network))
        self.blocks: list[FusedBlock] = [
            family(block, layer, layer == len(model.blocks) - 1, points, self.workload)
            for layer, block in enumerate(model.blocks)
            if (family := FAMILIES.get(type(block.original_component).__name__)) and not _is_patched(block)
        ]
        kernels = {module: self._kernel(module) for module in network.modules()}
        if is_plain_linear(head):
            kernels[head] = Head([head], self.workload)
        swaps = [(module, kernel) for module, kernel in kernels.items() if kernel]
        inside = {module: block.layer for block in self.blocks for module in block.bridge.modules()}
        self.outer: list[Swap] = [swap for swap in swaps if swap[0] not in inside]
        self._inner: dict[int, list[Swap]] = {block.layer: [] for block in self.blocks}
        for swap in swaps:
            if swap[0] in inside:
                self._inner[inside[swap[0]]].append(swap)

    def drop_blocks(self) -> None:
        self.outer, self.blocks = self.for_pass([]), []

    def for_pass(self, fused: Sequence[Swap]) -> list[Swap]:
        """`fused` blocks, and the single kernels for every module outside them."""
        whole = {bridge for bridge, _ in fused}
        inner = [self._inner[block.layer] for block in self.blocks if block.bridge not in whole]
        return [*self.outer, *fused, *(swap for swaps in inner for swap in swaps)]

    def _kernel(self, module: nn.Module) -> Callable[..., Any] | None:
        kind = type(module).__name__
        if "forward" in vars(module):  # accelerate's dispatch, or the user's own patch
            return None
        if kind == "NewGELUActivation":  # GPT-2 spells this function out in eight passes over memory
            return partial(nn.functional.gelu, approximate="tanh")
        if kind in ("NormalizationBridge", "RMSNormalizationBridge"):
            return partial(_norm, module)
        return Matmul([module], self.workload) if is_plain_linear(module) and module.weight.is_cpu else None


def _is_patched(block: nn.Module) -> bool:
    """A fused block calls only a block's leaves, so a patch on any other module would be skipped."""
    return any("forward" in vars(module) for module in block.modules() if module._modules)


@contextmanager
def swapped(swaps: Sequence[Swap]) -> Iterator[None]:
    before = {module: vars(module)["forward"] for module, _ in swaps if "forward" in vars(module)}
    try:
        for module, forward in swaps:
            vars(module)["forward"] = forward
        yield
    finally:
        for module, _ in swaps:
            vars(module).pop("forward", None)
        for module, forward in before.items():
            vars(module)["forward"] = forward


def _norm(bridge: Any, value: Tensor, **options: Any) -> Tensor:
    """The bridge normalises step by step to feed two inner hook points, even when nothing listens."""
    if bridge.hook_scale._forward_hooks or bridge.hook_normalized._forward_hooks:
        return type(bridge).forward(bridge, value, **options)
    return bridge.hook_out(bridge.original_component(bridge.hook_in(value)).to(value.dtype))
