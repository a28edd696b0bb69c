"""Whole blocks of the Llama and GPT-2 families, for packed passes.

The bridge builds every attention score and calls some forty hook points a block. These blocks call six,
and stand aside when a hook listens at any other. The engine's trial compares them with the bridge.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from wack_lens.models.hook_names import full_name
from wack_lens.models.kernels.attention import causal_attention
from wack_lens.models.kernels.matmul import Matmul, Workload

_ALIGN = 8  # attention kernels want a head's width to be a multiple of this
# By class. GPT-2 spells its activation out in eight passes over memory.
KERNELS = {"NewGELUActivation": partial(nn.functional.gelu, approximate="tanh")}
_CALLED = ("resid_pre", "z", "attn_out", "resid_mid", "mlp_out", "resid_post")

Regions = Float[Tensor, "batch key region"]
Receive = Callable[[int, Float[Tensor, "batch head query region"]], None]  # a layer, and its attention


@dataclass
class PackedPass:
    """What every block of one pass shares."""

    pool: Any
    mask: Float[Tensor, "batch 1 query key"]
    watch: tuple[Regions, Receive] | None = None
    read: Int[Tensor, " kept"] | None = None  # if set, the only positions whose last state is needed
    grouped_mask: Tensor | None = None
    rotary: tuple[Tensor, Tensor] | None = None


class FusedBlock:
    """The arithmetic that both families share. They differ in their projections and their MLP."""

    d_head: int
    scale: float

    def __init__(
        self, bridge: Any, layer: int, is_last: bool, points: dict[str, Any], work: Workload
    ) -> None:
        self.bridge, self.layer, self._is_last = bridge, layer, is_last
        self._points = [points[full_name(hook, layer)] for hook in _CALLED]
        inside = {point for name, point in points.items() if name.startswith(f"blocks.{layer}.")}
        self._skipped = [point._forward_hooks for point in inside - set(self._points)]
        self._norms = bridge.ln1.original_component, bridge.ln2.original_component
        self._qkv = Matmul([getattr(bridge.attn, name).original_component for name in "qkv"], work)
        self._out = Matmul([bridge.attn.o.original_component], work)
        self._down = Matmul([bridge.mlp.out.original_component], work)
        self._prepare(bridge, work)

    def _prepare(self, bridge: Any, work: Workload) -> None:
        """Sets `d_head`, `scale`, and whatever else a family needs for its positions and its MLP."""

    @property
    def would_skip_hooks(self) -> bool:
        """Whether a hook is attached at a hook point of the block that this kernel does not call."""
        return any(self._skipped)

    def __call__(
        self, step: PackedPass, resid: Float[Tensor, "batch query d_model"], *_: Any, **inputs: Any
    ) -> Tensor:
        hooks = (point if point._forward_hooks else _identity for point in self._points)
        pre, z, attn_out, mid, mlp_out, post = hooks
        resid = pre(resid)
        normed = self._norms[0](resid)
        resid = resid.to(normed.device)  # on several GPUs, accelerate moves the norm's input to this block's
        q, k, v = (part.unflatten(-1, (-1, self.d_head)) for part in self._qkv.parts(normed))
        q, k = self._position(q, k, step, inputs)
        step.pool.write(self.layer, k, v)
        whole, read = resid, step.read.to(resid.device) if self._is_last and step.read is not None else None
        if read is not None and not (len(read) or step.watch):  # a long prompt's early passes only leave keys
            return resid
        mixed = z(self._attend(q, k.shape[2], step))
        if read is not None:  # the other tokens were needed only as keys
            mixed, resid = mixed.flatten(0, 1)[read], resid.flatten(0, 1)[read]
        resid = mid(resid + attn_out(self._out(mixed)))
        resid = post(resid + mlp_out(self._down(self._neurons(self._norms[1](resid)))))
        return resid if read is None else whole.flatten(0, 1).index_put((read,), resid).view_as(whole)

    def _attend(
        self, q: Float[Tensor, "batch query head d_head"], kv_heads: int, step: PackedPass
    ) -> Float[Tensor, "batch query heads_d_head"]:
        batch, queries, heads, _ = q.shape
        group = heads // kv_heads
        if not step.pool.is_run and (step.grouped_mask is None or step.grouped_mask.device != q.device):
            step.grouped_mask = step.mask.to(q).repeat(1, 1, group, 1)
        # Heads that share keys become more queries of one head, so the keys are never copied.
        grouped, parts = q.transpose(1, 2).reshape(batch, kv_heads, group * queries, -1), []
        for rows in step.pool.chunks(self.layer):
            q, (k, v) = grouped[rows], step.pool.read(self.layer, rows)
            if step.watch:  # the weight on a region is what attention makes of a value that marks the region
                marks = step.watch[0][rows].to(v)[:, None].expand(-1, kv_heads, -1, -1)
                q, k = (nn.functional.pad(part, (0, _ALIGN)) for part in (q, k))
                v = torch.cat([v, nn.functional.pad(marks, (0, _ALIGN - marks.shape[-1]))], -1)
            if step.pool.is_run:
                z = causal_attention(q.reshape(1, heads, queries, -1), k, v, self.scale).reshape(q.shape)
            else:  # Plain matmuls are a tenth faster in bfloat16 on a CPU, but round the scores.
                mask = step.grouped_mask[rows]  # type: ignore[index]
                z = nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=self.scale)
            parts.append(z.unflatten(2, (group, queries)).permute(0, 3, 1, 2, 4))
        z = torch.cat(parts) if len(parts) > 1 else parts[0]
        if step.watch:
            weights = z[..., self.d_head : self.d_head + marks.shape[-1]].flatten(2, 3)
            step.watch[1](self.layer, weights.transpose(1, 2).float())
        return z[..., : self.d_head].flatten(2)

    def _position(self, q: Tensor, k: Tensor, step: PackedPass, inputs: Any) -> tuple[Tensor, Tensor]:
        return q, k

    def _neurons(self, normed: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_mlp"]:
        raise NotImplementedError


def _identity(value: Tensor) -> Tensor:
    return value


class LlamaBlock(FusedBlock):
    def _prepare(self, bridge: Any, work: Workload) -> None:
        attention, mlp = bridge.attn.original_component, bridge.mlp
        self.d_head, self.scale = attention.head_dim, attention.scaling
        norms = [getattr(attention, name, None) for name in ("q_norm", "k_norm")]  # Qwen3 has them
        self._head_norms = [getattr(norm, "original_component", norm) or _identity for norm in norms]
        self._gate = Matmul([mlp.gate.original_component], work)
        self._up = Matmul([getattr(mlp, "in").original_component], work)
        self._activation = mlp.original_component.act_fn

    def _position(self, q: Tensor, k: Tensor, step: PackedPass, inputs: Any) -> tuple[Tensor, Tensor]:
        half = self.d_head // 2
        if step.rotary is None or step.rotary[0].device != q.device:
            cos, sin = (part[:, :, None].to(q.device) for part in inputs["position_embeddings"])
            step.rotary = cos, torch.cat([-sin[..., :half], sin[..., half:]], -1)
        cos, signed_sin = step.rotary
        q, k = self._head_norms[0](q), self._head_norms[1](k)
        return q * cos + q.roll(half, -1) * signed_sin, k * cos + k.roll(half, -1) * signed_sin

    def _neurons(self, normed: Tensor) -> Tensor:
        return self._activation(self._gate(normed)) * self._up(normed)


class GPT2Block(FusedBlock):
    def _prepare(self, bridge: Any, work: Workload) -> None:
        attention = bridge.attn.original_component
        self.d_head = attention.head_dim
        self.scale = self.d_head**-0.5 if attention.scale_attn_weights else 1.0
        self.scale /= self.layer + 1 if attention.scale_attn_by_inverse_layer_idx else 1
        self._up = Matmul([getattr(bridge.mlp, "in").original_component], work)
        activation = bridge.mlp.original_component.act
        self._activation = KERNELS.get(type(activation).__name__, activation)

    def _neurons(self, normed: Tensor) -> Tensor:
        return self._activation(self._up(normed))


_LIKE_LLAMA = ("LlamaDecoderLayer", "MistralDecoderLayer", "Qwen2DecoderLayer", "Qwen3DecoderLayer")
# Gemma-2's soft cap, for one, has no fused kernel, so the others run on the bridge's own blocks.
FAMILIES: dict[str, type[FusedBlock]] = {**dict.fromkeys(_LIKE_LLAMA, LlamaBlock), "GPT2Block": GPT2Block}
