"""TransformerLens hook names, and their short forms."""

import re
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from wack_lens.errors import WackError

DEFAULT_HOOKS = ("resid_post", "mlp_out", "attn_out")

_INSIDE = dict.fromkeys(("q", "k", "v", "z", "rot_q", "rot_k", "result", "pattern", "attn_scores"), "attn.")
_INSIDE |= dict.fromkeys(("pre", "post", "pre_linear"), "mlp.")


def full_name(hook: str, layer: int) -> str:
    """Returns a hook point's full name: ("resid_post", 5) is "blocks.5.hook_resid_post".

    "z", "hook_z" and "attn.hook_z" all name the same hook.
    """
    if "." in hook:
        return f"blocks.{layer}.{hook}"
    short = hook.removeprefix("hook_")
    return f"blocks.{layer}.{_INSIDE.get(short, '')}hook_{short}"


def split_name(name: str) -> tuple[str, int | None]:
    """Returns the short name and the layer of a full name. A hook outside the blocks has no layer."""
    found = re.fullmatch(r"blocks\.(\d+)\.(.+)", name)
    if not found:
        return name, None
    layer, rest = int(found[1]), found[2]
    short = rest.rpartition("hook_")[2]
    return (short if full_name(short, layer) == name else rest), layer


def has_key_axis(name: str) -> bool:
    """Returns whether a hook point holds [batch, head, query, key] instead of [batch, position, ...]."""
    return name.endswith(("hook_pattern", "hook_attn_scores"))


def as_layers(layers: int | Iterable[int] | None, n_layers: int) -> list[int]:
    """Returns a user's choice of layers as numbers from 0 up. None is all of them."""
    if layers is None:
        return list(range(n_layers))
    given: Any = layers.tolist() if hasattr(layers, "tolist") else layers
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for layer in listed:
        if not isinstance(layer, Integral):
            raise WackError(f"A layer is a whole number, not {layer!r}.")
        if not -n_layers <= int(layer) < n_layers:
            raise WackError(
                f"Layer {layer} does not exist: the model has no layer {layer}, only 0 to {n_layers - 1}."
            )
    return [int(layer) % n_layers for layer in listed]
