"""Which path is right for a model: its config first, then a trial against one prompt at a time."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from wack_lens.engine.budget import is_out_of_memory
from wack_lens.engine.forward import logits_at
from wack_lens.engine.passes import KeyPool, Packed, Padded, Path, Single
from wack_lens.models.adapter import Adapter

_TRIAL = [[11, 5, 9, 14, 3, 8, 2], [11, 5, 9, 7, 12], [6, 13]]
_verdicts: WeakKeyDictionary[object, dict[str, bool]] = WeakKeyDictionary()


class Choice:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._agrees = _verdicts.setdefault(adapter.model, {})

    def for_length(self, longest: int, hooked: bool = False) -> tuple[str, str]:
        """The path for sequences of up to `longest` tokens, and why."""
        adapter = self._adapter
        if adapter.length_switch is not None and longest > adapter.length_switch:
            return "single", "its rotary frequencies depend on the longest prompt of a batch"
        if hooked:  # no trial can show that a hook never reads a position by its index
            return (
                "single" if adapter.is_stateful else "unpadded",
                "your hooks expect a prompt's own positions",
            )
        if adapter.tree_obstacle:
            why = adapter.tree_obstacle
        elif longest > adapter.tree_reach:
            why = f"prompts are longer than its attention window of {adapter.tree_reach}"
        elif not self._passes_trial("packed"):
            why = "packed trial prompts gave other logits"
        else:
            return "packed", "shared prefixes under a tree mask"
        if self._passes_trial("padded"):
            return "padded", why
        return "single", "batched trial prompts gave other logits"

    def _passes_trial(self, name: str) -> bool:
        if name not in self._agrees:
            adapter = self._adapter
            expected = self._trial(Single())
            try:
                found = self._trial(Packed(adapter, KeyPool(), 64) if name == "packed" else Padded(adapter))
                error = float(((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
                self._agrees[name] = error < max(2e-4, 12 * torch.finfo(adapter.dtype).eps)
            except Exception as failure:  # an architecture can reject a mask or a cache in any way
                if is_out_of_memory(failure):
                    raise
                self._agrees[name] = False
        return self._agrees[name]

    def _trial(self, path: Path) -> Tensor:
        """Centred logits after each trial prompt, and after one more token on two branches."""
        tips = [path.forest.insert(prompt)[-1] for prompt in _TRIAL]
        found = [logits for _, logits in logits_at(self._adapter, path, tips, tips)]
        tips = [path.forest.grow(tips[1], 4), path.forest.grow(tips[1], 10)]
        found += [logits for _, logits in logits_at(self._adapter, path, tips, tips)]
        logits = torch.cat(found).float()
        return logits - logits.mean(-1, keepdim=True)
