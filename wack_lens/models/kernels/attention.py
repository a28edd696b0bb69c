"""Attention without a table of all scores: for a stretch of one prompt, and inside the bridge's layers."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.overrides import TorchFunctionMode

from wack_lens.models.internals import private
from wack_lens.models.kernels import matmul

Keys = Float[Tensor, "batch kv_head key d_head"]
Queries = Float[Tensor, "batch head query d_head"]

# The bridge's classes whose attention is softmax(q @ k * scale + mask) @ v. Subclasses of the first two
# add terms of their own, such as ALiBi's.
_JOINT = ("JointQKVAttentionBridge", "JointQKVPositionEmbeddingsAttentionBridge")
_SEPARATE = "PositionEmbeddingsAttentionBridge"
# torch's fused attention uses torch's own matmul. Where oneDNN's is this much faster, it wins even unfused.
_LEAST_LEAD = 1.5
_BLOCK_ROWS = 384  # of scores at a time, which keeps them in the processor's cache


def causal_attention(q: Queries, k: Keys, v: Keys, scale: float) -> Queries:
    """Attention for queries that are the last of the keys, in order. It never computes a masked block."""
    count, earlier = q.shape[2], k.shape[2] - q.shape[2]
    if q.is_cpu and matmul.onednn_lead(torch.float32) > _LEAST_LEAD:
        return _in_blocks(q, k, v, scale)
    if q.shape[1] > k.shape[1]:
        k, v = (part.repeat_interleave(q.shape[1] // k.shape[1], 1) for part in (k, v))
    if not (q.is_cpu and earlier):
        mask = causal_lower_right(count, earlier + count)
        return nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    # On a CPU torch would spell that mask out. So the queries attend to the earlier keys and to their own
    # separately, and the two results are weighted by their shares of the softmax.
    flash = private(torch.ops, "aten._scaled_dot_product_flash_attention_for_cpu", "torch")
    before, log_before = flash(q, k[:, :, :earlier], v[:, :, :earlier], scale=scale)
    own, log_own = flash(q, k[:, :, earlier:], v[:, :, earlier:], is_causal=True, scale=scale)
    return torch.lerp(before.float(), own.float(), (log_own - log_before).sigmoid()[..., None]).to(q.dtype)


def _in_blocks(q: Queries, k: Keys, v: Keys, scale: float) -> Queries:
    """`causal_attention` on oneDNN's matmul, in float32, for a block of queries at a time."""
    grouped = (q[0].float() * scale).unflatten(0, (k.shape[1], -1))  # [kv_head, group, query, d_head]
    size, end = -(-_BLOCK_ROWS // grouped.shape[1]), k.shape[2] - q.shape[2]
    later, found = torch.full((size, size), -torch.inf).triu(1), []
    k, v = k[0].float().contiguous(), v[0].float().contiguous()
    for block in grouped.split(size, 2):
        count, end, mixed = block.shape[2], end + block.shape[2], []
        for queries, keys, values in zip(block, k[:, :end], v[:, :end], strict=True):
            scores = matmul.linear(queries, keys)
            scores[..., -count:] += later[:count, :count]
            mixed.append(matmul.linear(torch.softmax(scores, -1, out=scores), values.T))
        found.append(torch.cat(mixed))
    return torch.cat(found, 1)[None].to(q.dtype)


def _masked_attention(
    q: Queries, k: Keys, v: Keys, mask: Float[Tensor, "batch 1 query key"], scale: float
) -> Queries:
    """Attention under any mask. Each block of many queries reads only the stretch of keys that it can see.

    Under a sliding window, that is a small part of a long prompt.
    """
    attend = partial(nn.functional.scaled_dot_product_attention, scale=scale)
    if q.shape[2] <= _BLOCK_ROWS:
        return attend(q, k, v, mask)
    found = []
    for queries, rows in zip(q.split(_BLOCK_ROWS, 2), mask.split(_BLOCK_ROWS, 2), strict=True):
        seen = (rows.amax((0, 1, 2)) > torch.finfo(rows.dtype).min / 2).nonzero().flatten().tolist() or [0]
        keys = slice(seen[0], seen[-1] + 1)
        found.append(attend(queries, k[:, :, keys], v[:, :, keys], rows[..., keys].contiguous()))
    return torch.cat(found, 2)


def has_two_matmuls(bridge: nn.Module) -> bool:
    """Returns whether a module computes attention as two matmuls, of which the first gives the scores."""
    return bool({_JOINT[0], _SEPARATE} & {base.__name__ for base in type(bridge).__mro__})


def bridge_attention(bridge: Any, *inputs: Any, **options: Any) -> Any:
    """Runs one of the bridge's attention layers, on torch's fused kernel where that is the same arithmetic.

    A pass without a cache is left to the bridge, since the engine's trial compares the others with it.
    """
    forward, mask = type(bridge).forward, options.get("attention_mask")
    cache = options.get("past_key_values", options.get("layer_past"))
    if cache is not None and mask is not None and mask.ndim == 4 and _can_fuse(bridge):
        with _Fused(mask, getattr(cache, "is_run", False)):
            return forward(bridge, *inputs, **{**options, "attention_mask": torch.zeros(1, 1, 1, 1)})
    with _Float32Scores():
        return forward(bridge, *inputs, **options)


def _can_fuse(bridge: Any) -> bool:
    """Returns whether a layer's attention is a plain softmax, and no hook waits for its scores."""
    kinds = [base.__name__ for base in type(bridge).__mro__]
    extras = (getattr(bridge.original_component, name, None) for name in ("attn_logit_softcapping", "sinks"))
    is_plain = (kinds[0] in _JOINT or _SEPARATE in kinds) and all(extra is None for extra in extras)
    return is_plain and not (bridge.hook_attn_scores._forward_hooks or bridge.hook_pattern._forward_hooks)


def _is_attention_matmul(function: Any, args: Any) -> bool:
    return function is torch.matmul and args[0].ndim == args[1].ndim == 4


@dataclass
class _Fused(TorchFunctionMode):
    """Turns a layer's two matmuls into one call of the fused kernel.

    The first matmul only notes its factors, and returns a single 1 in place of the scores. The layer scales
    that, so its softmax receives the scale. The second matmul brings the values, and runs the kernel.
    """

    mask: Float[Tensor, "batch 1 query key"]
    is_run: bool  # whether the queries are the last of the keys, in order
    factors: tuple[Tensor, Tensor] | None = None
    scale: float = 1.0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.functional.softmax:
            self.scale = float(args[0].max())
        if not _is_attention_matmul(function, args):
            return function(*args, **(kwargs or {}))
        if self.factors is None:
            self.factors = args
            return torch.ones(1, 1, 1, 1)
        q, k, v = self.factors[0].to(args[1]), self.factors[1].mT.to(args[1]), args[1]
        if self.is_run:
            return causal_attention(q, k, v, self.scale)
        return _masked_attention(q, k, v, self.mask.to(q), self.scale)


class _Float32Scores(TorchFunctionMode):
    """Keeps a half-precision layer's scores in float32, as the fused kernel does.

    The bridge rounds them to the model's dtype. Pythia's are so large that this changes half its answers.
    """

    has_scores = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_attention_matmul(function, args):
            dtype = args[1].dtype if self.has_scores else torch.float32
            args, self.has_scores = [factor.to(dtype) for factor in args], True
        return function(*args, **(kwargs or {}))
