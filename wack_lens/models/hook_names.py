"""TransformerLens hook names, and their short forms."""

import re

DEFAULT_HOOKS = ("resid_post", "mlp_out", "attn_out")

_INSIDE = {
    **dict.fromkeys(("q", "k", "v", "z", "rot_q", "rot_k", "result", "pattern", "attn_scores"), "attn."),
    **dict.fromkeys(("pre", "post", "pre_linear"), "mlp."),
}


def full_name(hook: str, layer: int) -> str:
    """("resid_post", 5) is "blocks.5.hook_resid_post"; "z", "hook_z" and "attn.hook_z" are one hook."""
    if "." in hook:
        return f"blocks.{layer}.{hook}"
    short = hook.removeprefix("hook_")
    return f"blocks.{layer}.{_INSIDE.get(short, '')}hook_{short}"


def split_name(name: str) -> tuple[str, int | None]:
    """The inverse of `full_name`. A hook outside the blocks has no layer."""
    found = re.fullmatch(r"blocks\.(\d+)\.(.+)", name)
    if not found:
        return name, None
    layer, rest = int(found[1]), found[2]
    short = rest.rpartition("hook_")[2]
    return (short if full_name(short, layer) == name else rest), layer


def has_key_axis(name: str) -> bool:
    """Whether the hook holds [batch, head, query, key] instead of [batch, position, ...]."""
    return name.endswith(("hook_pattern", "hook_attn_scores"))
