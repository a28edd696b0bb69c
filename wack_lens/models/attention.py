"""Fused attention for the Llama family. The bridge builds every score, to feed hooks that seldom listen."""

from collections.abc import Callable
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

# These three share one forward pass. Gemma-2's soft cap, for one, has no fused kernel.
_FAMILY = ("LlamaAttention", "MistralAttention", "Qwen2Attention")
_ALIGN = 8  # the kernels want a head's width to be a multiple of this

Regions = Float[Tensor, "batch key region"]
Receive = Callable[[Float[Tensor, "batch head query region"]], None]


def can_fuse(module: nn.Module) -> bool:
    inner = getattr(module, "original_component", None)
    return type(module).__name__ == "PositionEmbeddingsAttentionBridge" and type(inner).__name__ in _FAMILY


def weight_on(regions: Regions, receive: Receive, pattern: Float[Tensor, "batch head query key"]) -> None:
    receive(pattern.float() @ regions.to(pattern.device)[:, None])


class FusedAttention:
    """Runs only on the packed path, so the engine's trial compares it with the bridge's own arithmetic."""

    def __init__(self, bridge: Any) -> None:
        self._bridge = bridge
        self._skipped = [
            point
            for name, point in bridge.named_children()
            if name.startswith("hook_") and name not in ("hook_in", "hook_out")
        ]
        self.watched: tuple[Regions, Receive] | None = None

    def __call__(self, *args: Any, **inputs: Any) -> tuple[Tensor, Tensor | None]:
        packed = getattr(inputs.get("past_key_values"), "is_packed", False)
        if packed and not args and not any(point._forward_hooks for point in self._skipped):
            return self._fused(**inputs), None
        output, pattern = type(self._bridge).forward(self._bridge, *args, **inputs)
        if self.watched:
            weight_on(*self.watched, pattern)
        return output, pattern

    def _fused(
        self,
        hidden_states: Float[Tensor, "batch query d_model"],
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Float[Tensor, "batch 1 query key"],
        past_key_values: Any,
        **_: Any,
    ) -> Float[Tensor, "batch query d_model"]:
        from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

        bridge, own = self._bridge, self._bridge.original_component
        value = bridge.hook_in(hidden_states)
        q, k, v = (
            part(value).unflatten(-1, (-1, own.head_dim)).transpose(1, 2)
            for part in (bridge.q, bridge.k, bridge.v)
        )
        q, k = apply_rotary_pos_emb(q, k, *position_embeddings)
        k, v = past_key_values.update(k, v, own.layer_idx)
        if self.watched:  # the weight on a region is what attention makes of a value that marks the region
            marks = self.watched[0].to(v)[:, None].expand(-1, v.shape[1], -1, -1)
            q, k = (nn.functional.pad(part, (0, _ALIGN)) for part in (q, k))
            v = torch.cat([v, nn.functional.pad(marks, (0, _ALIGN - marks.shape[-1]))], -1)
        # Heads that share keys become more queries of one head, so the keys are never copied.
        group = q.shape[1] // k.shape[1]
        q = rearrange(q, "batch (kv group) query d -> batch kv (group query) d", group=group)
        mask = attention_mask.to(q).repeat(1, 1, group, 1)
        z = nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=own.scaling)
        z = rearrange(z, "batch kv (group query) d -> batch query (kv group) d", group=group)
        if self.watched:
            self.watched[1](z[..., own.head_dim :][..., : marks.shape[-1]].transpose(1, 2).float())
        return bridge.hook_out(bridge.o(z[..., : own.head_dim].flatten(2)))
