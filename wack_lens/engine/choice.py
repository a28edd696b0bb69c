"""Which path is right for a model: its config first, then a trial against one prompt at a time."""

import warnings
from collections.abc import Callable
from weakref import WeakKeyDictionary

from wack_lens.engine.passes import KeyPool, Packed, Padded, Path
from wack_lens.engine.trial import agrees
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter
from wack_lens.models.devices import is_out_of_memory

# Labelling SmolLM2-135M on a CPU, against the packed path: `python -m benchmarks --stage paths`.
COSTS = {"padded": "about 4 times", "unpadded": "about 9 times", "single": "about 30 times"}
_verdicts: WeakKeyDictionary[object, dict[tuple, bool]] = WeakKeyDictionary()


def slow_path_note(name: str, why: str) -> str:
    return f"The model runs on the {name} path, which takes {COSTS[name]} as long as the packed one: {why}."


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
            name = "single" if adapter.is_stateful else "unpadded"
            return name, "your hooks expect a prompt's own positions, which an Intervention would not"
        if adapter.tree_obstacle:
            why = adapter.tree_obstacle
        elif longest > adapter.tree_reach:
            why = f"prompts are longer than its attention window of {adapter.tree_reach}"
        elif self._passes_trial("packed") or self._passes_unfused():
            return "packed", "shared prefixes under a tree mask"
        else:
            why = "packed trial prompts gave other logits"
        if self._passes_trial("padded"):
            return "padded", why
        return "single", "batched trial prompts gave other logits"

    def _passes_unfused(self) -> bool:
        kernels = self._adapter.kernels
        if not (kernels and kernels.blocks):
            return False
        kernels.drop_blocks()
        if passed := self._passes_trial("packed"):
            warnings.warn("Fused blocks gave other logits, so the model runs without them.", stacklevel=2)
        return passed

    def _passes_trial(self, name: str) -> bool:
        adapter = self._adapter
        key = (name, adapter.dtype, adapter.device, bool(adapter.kernels and adapter.kernels.blocks))
        if key not in self._agrees:
            paths: dict[str, Callable[[], Path]] = {
                # In wide rows a token's index lies far from its position, so mixing them up shows.
                "packed": lambda: Packed(adapter, KeyPool(), 64, wide=True),
                "padded": lambda: Padded(adapter),
            }
            try:
                with adapter.lock:
                    self._agrees[key] = agrees(adapter, paths[name])
            except Exception as failure:  # an architecture can reject a mask or a cache in any way
                if is_out_of_memory(failure) or isinstance(failure, WackError):
                    raise
                self._agrees[key] = False
        return self._agrees[key]
