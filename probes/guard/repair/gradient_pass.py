"""A forward pass over a few texts that keeps its gradients, which the engine's own passes do not."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.forest import NONE, Forest, pack
from wack_lens.models.adapter import Adapter, Hook
from wack_lens.models.kernels.matmul import best_seconds


class GradientPass:
    """Lays `texts`, each a prompt and its continuation, out for one pass.

    Where the model takes a tree mask they form one row, so that their shots are computed once. `places`
    holds, for each token of each text, its position in the flattened batch.
    """

    def __init__(self, engine: Engine, texts: Sequence[tuple[list[int], list[int]]]) -> None:
        self._adapter = adapter = engine.adapter
        forest = Forest()
        lines = [forest.insert(prompt + continuation[:-1]) for prompt, continuation in texts]
        longest = max(map(len, lines))
        self._inputs: dict[str, Any] = {"use_cache": False} if adapter.is_bridge else {}
        if engine.path_for(longest) == "packed":
            rows = pack(forest, np.arange(len(forest)), len(forest))
            self._inputs["attention_mask"] = adapter.tree_mask(rows.visible)
            self._inputs["position_ids"] = torch.tensor([forest.depth]).to(adapter.device)
            layout, self.places = rows.queries, lines
        else:  # padded on the right, which no earlier token can see
            layout = np.array([line + [NONE] * (longest - len(line)) for line in lines])
            self.places = [[row * longest + n for n in range(len(line))] for row, line in enumerate(lines)]
        self._tokens = torch.from_numpy(np.array([*forest.token, 0])[layout]).to(adapter.device)
        scored = [place for n, (prompt, _) in enumerate(texts) for place in self.places[n][len(prompt) - 1 :]]
        self._scored, self._repeats = map(torch.from_numpy, np.unique(scored, return_inverse=True))

    def run(
        self, hooks: Sequence[tuple[str, Hook]], names: Sequence[str]
    ) -> tuple[Float[Tensor, "token d_vocab"], dict[str, Float[Tensor, "place d_model"]]]:
        """Returns the distribution before each token of each continuation, and the states at `names`."""
        states: dict[str, Tensor] = {}

        def save(name: str, value: Tensor) -> None:
            states[name] = value.flatten(0, 1).float()

        model, reads = self._adapter.model, [(name, partial(save, name)) for name in names]
        with self._adapter.hooked([*hooks, *reads]), self._adapter.logits_only_at(self._scored):
            logits = model(self._tokens, **self._inputs)[0]
        return logits.float().log_softmax(-1).clamp(min=-80)[self._repeats.to(logits.device)], states


def mixed_precision(adapter: Adapter) -> torch.autocast:
    """Computes in bfloat16 on a CPU that has it natively, where a float32 model then trains twice as fast."""
    is_worth_it = adapter.dtype == torch.float32 and adapter.cfg.d_model > 256 and not adapter.is_quantised
    is_on_cpu = adapter.device.type == "cpu"
    return torch.autocast("cpu", enabled=is_on_cpu and is_worth_it and _bfloat16_is_faster())


@cache
def _bfloat16_is_faster() -> bool:
    def seconds(dtype: torch.dtype) -> float:
        matrix = torch.ones(384, 384, dtype=dtype)
        return best_seconds(lambda: matrix @ matrix, 9)

    return 2 * seconds(torch.bfloat16) < seconds(torch.float32)
