"""Linear layers on the machine's fastest matmul, and logits in float32."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wack_lens.models.devices import free_bytes
from wack_lens.models.internals import private

PACK_AFTER = 256  # tokens; packing the weights takes about as long as this many save
_HEAD_CHUNK = 8192


@dataclass
class Workload:
    """Decides for all the layers of one model whether packing their weights for oneDNN will pay."""

    has_room: bool
    tokens: int = 0

    @property
    def packs(self) -> bool:
        return self.has_room and self.tokens >= PACK_AFTER


def forward_name(module: nn.Module) -> str:
    """Returns the attribute that holds a module's arithmetic.

    When accelerate spreads a model over devices, it wraps `forward` in a function that moves the inputs.
    """
    return "_old_forward" if "_hf_hook" in vars(module) else "forward"


def is_patched(module: nn.Module) -> bool:
    """Returns whether someone has replaced the module's arithmetic."""
    forward = vars(module).get(forward_name(module))
    return forward is not None and getattr(forward, "__func__", None) is not type(module).forward


def is_plain_linear(module: nn.Module) -> bool:
    """Returns whether a layer is linear, like GPT-2's Conv1D, and not quantised, adapted or patched."""
    plain = type(module) is nn.Linear or type(module).__name__ == "Conv1D"
    return plain and not is_patched(module) and type(module.weight) is nn.Parameter


def _weight(module: nn.Module) -> Float[Tensor, "d_out d_in"]:
    return module.weight if isinstance(module, nn.Linear) else module.weight.T  # type: ignore[return-value]


def _bias(module: Any) -> Float[Tensor, " d_out"]:
    return module.weight.new_zeros(len(_weight(module))) if module.bias is None else module.bias


def _pack(weight: Tensor) -> Tensor:
    return private(torch.ops, "mkldnn._reorder_linear_weight", "torch")(weight.detach().contiguous(), 256)


def onednn_linear(x: Tensor, packed: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


def linear(x: Float[Tensor, "... d_in"], weight: Float[Tensor, "d_out d_in"]) -> Float[Tensor, "... d_out"]:
    """Returns `x @ weight.T`, without gradients.

    In float32 on a CPU it uses oneDNN, since torch's own matmul runs at half speed on AMD's processors.
    """
    if x.is_cpu and x.dtype == torch.float32 and x.numel() and onednn_lead(x.dtype):
        return onednn_linear(x, weight)
    return x @ weight.T


def best_seconds(call: Callable[[], object], repeats: int = 5) -> float:
    """Returns the shortest of a few timings of `call`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


@cache
def onednn_lead(dtype: torch.dtype) -> float:
    """Returns how many times as fast as torch's own matmul oneDNN is here, or 0 if it cannot be used."""
    if not torch.backends.mkldnn.is_available():
        return 0.0
    x, weight = torch.ones(96, 768, dtype=dtype), torch.full((1536, 768), 2**-10, dtype=dtype)
    try:
        packed = _pack(weight)
        seconds = best_seconds(lambda: onednn_linear(x, packed))
    except RuntimeError:  # the processor lacks this dtype
        return 0.0
    return best_seconds(lambda: nn.functional.linear(x, weight)) / seconds


def onednn_is_faster(dtype: torch.dtype) -> bool:
    """Returns whether to use oneDNN. A near tie goes to it, since it gains most on a step of few tokens."""
    return onednn_lead(dtype) > 0.87


class Matmul:
    """Linear layers that share their input. On a CPU they become one matrix, packed for oneDNN."""

    def __init__(self, modules: Sequence[Any], workload: Workload) -> None:
        self._modules, self._workload = modules, workload
        self._can_pack = all(is_plain_linear(module) and module.weight.is_cpu for module in modules)
        self._packed: tuple[Tensor, Tensor | None] | None = None

    def packed(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None] | None:
        """Returns the weight and the bias packed for oneDNN, or None while packing would not pay."""
        if self._packed is None and self._can_pack and self._workload.packs and onednn_is_faster(dtype):
            weights = list(map(_weight, self._modules))
            bias = torch.cat(list(map(_bias, self._modules)))
            self._packed = _pack(torch.cat(weights).to(dtype)), bias.to(dtype) if bias.any() else None
        return self._packed

    def parts(self, x: Float[Tensor, "... d_in"]) -> Sequence[Tensor]:
        """Returns each layer's output."""
        if x.numel() and (packed := self.packed(x.dtype)):
            return onednn_linear(x, *packed).split([len(_weight(module)) for module in self._modules], -1)
        return [type(m).forward(m, x) if self._can_pack else m(x) for m in self._modules]

    def __call__(self, x: Float[Tensor, "... d_in"]) -> Float[Tensor, "... d_out"]:
        if x.numel() and (packed := self.packed(x.dtype)):
            return onednn_linear(x, *packed)
        return self.parts(x)[0]


class Head(Matmul):
    """The unembedding, with float32 logits. Near 100, as GPT-2's are, bfloat16 rounds them to halves."""

    def __call__(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_vocab"]:
        head = self._modules[0]
        weight, bias = _weight(head), head.bias
        if x.numel() and (packed := self.packed(torch.float32)):
            return onednn_linear(x.float(), *packed)
        if weight.dtype == torch.float32:
            return nn.functional.linear(x, weight, bias)
        if weight.is_cuda and _widens_on_cuda(weight.dtype):
            logits = torch.mm(x.flatten(0, -2), weight.T, out_dtype=torch.float32).unflatten(0, x.shape[:-1])
        else:
            logits = torch.cat([x.float() @ rows.float().T for rows in weight.split(_HEAD_CHUNK)], -1)
        return logits if bias is None else logits.add_(bias)


@cache
def _widens_on_cuda(dtype: torch.dtype) -> bool:
    """Returns whether this torch can keep the float32 sums of a half-precision matmul."""
    ones = torch.ones(8, 257, device="cuda", dtype=dtype)
    try:
        return bool((torch.mm(ones, ones.T, out_dtype=torch.float32) == 257).all())
    except (TypeError, RuntimeError):
        return False


def has_room_to_pack(network: nn.Module) -> bool:
    """Returns whether memory is plentiful enough for the copy of the weights that packing makes."""
    return 3 * sum(weight.nbytes for weight in network.parameters()) < free_bytes(torch.device("cpu"))


def matmul_rate(device: str, dtype: torch.dtype) -> float:
    """Returns the floating-point operations a second of the fastest matmul here, on a few large shapes."""
    rates = []
    for tokens, width in [(512, 1024), (1024, 2048)] if device == "cpu" else [(8192, 8192)]:
        x, weight = (torch.randn(rows, width, dtype=dtype).to(device) for rows in (tokens, width))
        kernels = [partial(nn.functional.linear, x, weight)]
        if device == "cpu" and onednn_is_faster(dtype):
            kernels.append(partial(onednn_linear, x, _pack(weight)))
        # Reading a result waits for the device.
        fastest = min(best_seconds(lambda run=kernel: run()[0, 0].item()) for kernel in kernels)  # type: ignore[misc]
        rates.append(2 * x.numel() * width / fastest)
    return max(rates)
