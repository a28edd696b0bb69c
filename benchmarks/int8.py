"""What labelling would gain and lose with the blocks' matmuls in int8."""

from collections.abc import Iterator, Sequence
from typing import Any
from unittest.mock import patch

import torch
from jaxtyping import Float
from torch import Tensor

from benchmarks.precision import changes, timed
from benchmarks.timing import Line
from wack_lens import load_model
from wack_lens.engine import core
from wack_lens.engine.core import Engine
from wack_lens.models.kernels import blocks
from wack_lens.models.kernels.matmul import Matmul, Workload, _weight


class Int8Matmul(Matmul):
    """With a scale for each token and each output, the finest that oneDNN's kernel allows."""

    def __init__(self, modules: Sequence[Any], workload: Workload) -> None:
        super().__init__(modules, workload)
        weight = torch.cat([_weight(module).detach() for module in modules]).float()
        self._sizes, scales = [len(_weight(module)) for module in modules], weight.abs().amax(1) / 127
        integers = torch.ops.onednn.qlinear_prepack((weight / scales[:, None]).round().char(), None)
        self._weights = integers, scales, torch.zeros(len(scales), dtype=torch.long)
        self._bias = None if modules[0].bias is None else torch.cat([module.bias for module in modules])

    def packed(self, dtype: torch.dtype) -> None:
        return None

    def parts(self, x: Float[Tensor, "... d_in"]) -> Sequence[Tensor]:
        if not x.numel():
            return super().parts(x)
        scale = x.abs().amax(-1, keepdim=True).clamp_(min=1e-8) / 127
        integers = (x / scale).add_(128.5).byte()
        out = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, 128, *self._weights, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scale)
        return (out if self._bias is None else out.add_(self._bias)).split(self._sizes, -1)


def run(name: str, size: int) -> Iterator[Line]:
    model = load_model(name, dtype="float32")
    exact, exact_rate = timed(Engine(model), size)
    # The engine's trial would refuse blocks that round so coarsely.
    with (
        patch.object(blocks, "Matmul", Int8Matmul),
        patch.object(core, "choose_path", lambda *_: ("packed", "forced")),
    ):
        rounded, rate = timed(Engine(model), size)
    rates = (f"{value:.3g}/s" for value in (rate, exact_rate))
    yield Line("int8", name.rpartition("/")[2], "float32", *rates, changes(exact, rounded))
