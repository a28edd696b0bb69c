"""Which of a bridge's modules have a faster or more exact kernel, and putting those in place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from wack_lens.models.kernels import matmul
from wack_lens.models.kernels.attention import bridge_attention, has_two_matmuls
from wack_lens.models.kernels.blocks import FAMILIES, KERNELS, FusedBlock

Swap = tuple[nn.Module, Callable[..., Any]]  # a module, and what runs in place of its `forward`


class Kernels:
    """The swaps for one bridge. Unless `fast` is set, the only one is that which gives float32 logits."""

    def __init__(self, model: Any, points: dict[str, Any], fast: bool) -> None:
        network, head = model.original_model, model.unembed.original_component
        self.workload = matmul.Workload(fast and matmul.has_room_to_pack(network))
        # A fused block calls only a block's leaves, so it would skip a patch on any other module.
        self.blocks: list[FusedBlock] = [
            family(block, layer, layer == len(model.blocks) - 1, points, self.workload)
            for layer, block in enumerate(model.blocks if fast else ())
            if (family := FAMILIES.get(type(block.original_component).__name__))
            and not any(matmul.is_patched(module) for module in block.modules() if module._modules)
        ]
        modules = network.modules() if fast else ()
        self._single = {module: kernel for module in modules if (kernel := self._kernel(module))}
        if matmul.is_plain_linear(head):
            self._single[head] = matmul.Head([head], self.workload)
        self._by_fused: dict[tuple[nn.Module, ...], list[Swap]] = {}

    def for_pass(self, fused: Sequence[Swap] = ()) -> list[Swap]:
        """Returns the `fused` blocks, and the single kernels of every module outside them."""
        blocks = tuple(bridge for bridge, _ in fused)
        if blocks not in self._by_fused:
            inside = {module for block in blocks for module in block.modules()}
            self._by_fused[blocks] = [swap for swap in self._single.items() if swap[0] not in inside]
        return [*fused, *self._by_fused[blocks]]

    def _kernel(self, module: nn.Module) -> Callable[..., Any] | None:
        kind = type(module).__name__
        if matmul.is_patched(module):
            return None
        if kind in KERNELS:
            return KERNELS[kind]
        if kind in ("NormalizationBridge", "RMSNormalizationBridge"):
            return partial(_norm, module)
        if has_two_matmuls(module):
            return partial(bridge_attention, module)
        is_cpu_linear = matmul.is_plain_linear(module) and module.weight.is_cpu
        return matmul.Matmul([module], self.workload) if is_cpu_linear else None


@contextmanager
def swapped(swaps: Sequence[Swap]) -> Iterator[None]:
    """Puts the swaps in place for the block. Of two for one module, the later counts."""
    slots = [(vars(module), matmul.forward_name(module), forward) for module, forward in swaps]
    before = [(attributes, name, attributes[name]) for attributes, name, _ in slots if name in attributes]
    try:
        for attributes, name, forward in slots:
            attributes[name] = forward
        yield
    finally:
        for attributes, name, _ in slots:
            attributes.pop(name, None)
        for attributes, name, forward in before:
            attributes[name] = forward


def _norm(bridge: Any, value: Tensor, **options: Any) -> Tensor:
    """Runs the model's own norm. The bridge's goes step by step, to feed two hook points inside it."""
    if bridge.hook_scale._forward_hooks or bridge.hook_normalized._forward_hooks:
        return type(bridge).forward(bridge, value, **options)
    return bridge.hook_out(bridge.original_component(bridge.hook_in(value)).to(value.dtype))
