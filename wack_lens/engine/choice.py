"""Which path is right for a model: its config first, then a trial against one prompt at a time."""

import warnings
from weakref import WeakKeyDictionary

from wack_lens.engine.passes import KeyPool, Packed, Padded, Path
from wack_lens.engine.trial import agrees
from wack_lens.errors import WackError, first_sentence
from wack_lens.models.adapter import Adapter
from wack_lens.models.devices import is_device_error

# Labelling SmolLM2-135M on a CPU, against the packed path: `python -m benchmarks --stage paths`.
COSTS = {"padded": "about 4 times", "unpadded": "about 9 times", "single": "about 30 times"}
_failures: WeakKeyDictionary[object, dict[tuple, str | None]] = WeakKeyDictionary()  # of each model's trials


def slow_path_note(name: str, why: str) -> str:
    """Returns the sentence that tells a user about a slower path."""
    return f"The model runs on the {name} path, which takes {COSTS[name]} as long as the packed one: {why}."


def choose_path(adapter: Adapter, longest: int, hooked: bool = False) -> tuple[str, str]:
    """Returns the path for sequences of up to `longest` tokens, and why. `hooked` is by a user's hooks."""
    if adapter.length_switch is not None and longest > adapter.length_switch:
        return "single", "its rotary frequencies depend on the longest prompt of a batch"
    if hooked:  # no trial can show that a hook never reads a position by its index
        name = "single" if adapter.is_stateful else "unpadded"
        return name, "your hooks expect a prompt's own positions, which an Intervention would not"
    why = adapter.tree_obstacle
    if not why and longest > adapter.tree_reach:
        why = f"prompts are longer than its attention window of {adapter.tree_reach}"
    why = why or _packed_failure(adapter)
    if not why:
        return "packed", "shared prefixes under a tree mask"
    failure = trial_failure(adapter, "padded")
    return ("single", failure) if failure else ("padded", why)


def _packed_failure(adapter: Adapter) -> str | None:
    """Tries the packed path with fused blocks, and if that fails, without them."""
    failure = trial_failure(adapter, "packed")
    if not (failure and adapter.kernels and adapter.kernels.blocks):
        return failure
    adapter.kernels.blocks = []
    if not (unfused := trial_failure(adapter, "packed")):
        warnings.warn(f"With fused blocks the {failure}, so the model runs without them.", stacklevel=2)
    return unfused


def trial_failure(adapter: Adapter, name: str) -> str | None:
    """Returns how a path fails its trial, or None if it passes. A device's error is raised, and not kept."""

    def new_path() -> Path:
        # In wide rows a token's index lies far from its position, so mixing them up shows.
        return Packed(adapter, KeyPool(), 64, wide=True) if name == "packed" else Padded(adapter)

    known = _failures.setdefault(adapter.model, {})
    key = (name, adapter.dtype, adapter.device, bool(adapter.kernels and adapter.kernels.blocks))
    if key not in known:
        try:
            with adapter.lock:
                known[key] = None if agrees(adapter, new_path) else f"{name} trial prompts gave other logits"
        except Exception as error:  # an architecture can reject a mask or a cache in any way
            if is_device_error(error) or isinstance(error, WackError):
                raise
            known[key] = f"{name} trial prompts raised {type(error).__name__} ({first_sentence(error):.200})"
    return known[key]
