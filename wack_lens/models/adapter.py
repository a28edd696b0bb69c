"""The only place that knows a `TransformerBridge` from a 3.x `HookedTransformer`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models.attention import FusedAttention, Receive, Regions, weight_on
from wack_lens.models.hook_names import full_name
from wack_lens.models.kernels import find_swaps, swapped
from wack_lens.models.tokens import Tokens

Hook = Callable[[Tensor], Tensor | None]


class Adapter:
    def __init__(self, model: Any) -> None:
        if not (hasattr(model, "hook_dict") and hasattr(model, "cfg")):
            raise WackError(
                f"Expected a TransformerBridge or a HookedTransformer, not {type(model).__name__}; "
                "load_model(name) makes one."
            )
        self.model = model
        self.cfg = model.cfg
        self.tokens = Tokens(model)
        self.is_bridge = hasattr(model, "original_model")
        self.points = dict(model.hook_dict)
        self._network = model.original_model if self.is_bridge else model
        weight = next(self._network.parameters())
        self.device, self.dtype = weight.device, weight.dtype
        self._swaps = find_swaps(self._network) if self.is_bridge and not self._processed() else []

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What decides the activations. Stored beside everything that is computed from them."""
        return {
            "name": self._network.name_or_path if self.is_bridge else self.cfg.model_name,
            "revision": getattr(self.model, "wack_lens_revision", None),
            "kind": "TransformerBridge" if self.is_bridge else "HookedTransformer",
            "processed_weights": self._processed(),
            "weights": self._weights_fingerprint(),
            "dtype": str(self.dtype).removeprefix("torch."),
            "bos": bool(self.tokens.bos),
            "n_layers": self.cfg.n_layers,
            "d_model": self.cfg.d_model,
            "parameters": sum(weight.numel() for weight in self._network.parameters()),
        }

    def _processed(self) -> bool:
        if self.is_bridge:
            return bool(getattr(self.model, "_weights_processed", False))
        return str(self.cfg.normalization_type).endswith("Pre")  # folding leaves weightless norms

    def _weights_fingerprint(self) -> str:
        """Tells checkpoints of one name apart. Rounded to bfloat16, so both precisions agree."""
        weights = [self.model.W_E]
        for block in self.model.blocks:
            for part, name in (("attn", "W_V"), ("attn", "W_O"), ("mlp", "W_out")):
                weights.append(getattr(getattr(block, part, None), name, None))
        samples = [w[len(w) // 2].flatten()[:64] for w in weights if isinstance(w, Tensor)]
        return digest([sample.detach().bfloat16().tolist() for sample in samples])

    @property
    def has_user_hooks(self) -> bool:
        return any(point.fwd_hooks for point in self.points.values())

    @cached_property
    def _config(self) -> Any:
        return self._network.config.get_text_config()

    @cached_property
    def tree_obstacle(self) -> str | None:
        """Why this model's config rules a tree mask out, if it does."""
        if not self.is_bridge:
            return "a HookedTransformer takes no tree mask"
        if self.cfg.positional_embedding_type == "alibi" or getattr(self._config, "alibi", False):
            return "ALiBi counts distance by index"
        if self._config.model_type == "gpt_neo":
            return "its causal buffer counts by index"
        return "it has state-space layers" if self.is_stateful else None

    @cached_property
    def is_stateful(self) -> bool:
        kinds = set(getattr(self._config, "layer_types", None) or ()) if self.is_bridge else set()
        return bool(getattr(self._network, "_is_stateful", False) or kinds - _ATTENTION_LAYERS)

    @cached_property
    def tree_reach(self) -> int:
        """The longest sequence that a tree mask gets right: such a mask overrides a window."""
        if not self.is_bridge:
            return 0
        spans = [getattr(self._config, name, None) for name in ("sliding_window", "attention_chunk_size")]
        return min(span for span in (*spans, self.cfg.n_ctx) if span)

    @cached_property
    def length_switch(self) -> int | None:
        """The length past which rotary frequencies depend on the batch's longest sequence, if any."""
        rope = getattr(self._config, "rope_parameters", None) if self.is_bridge else None
        if not rope or rope.get("rope_type") not in ("longrope", "dynamic"):
            return None
        return rope.get("original_max_position_embeddings") or self._config.max_position_embeddings

    def hook_names(self, hooks: str | Iterable[str], layers: int | Iterable[int] | None) -> list[str]:
        """Short names are repeated over `layers`; a full name stands for itself."""
        depth = self.cfg.n_layers
        chosen = range(depth) if layers is None else [layers] if isinstance(layers, int) else list(layers)
        for layer in chosen:
            if not -depth <= layer < depth:
                raise WackError(f"Layer {layer} does not exist: the model has layers 0 to {depth - 1}.")
        names: list[str] = []
        for hook in [hooks] if isinstance(hooks, str) else hooks:
            found = [hook] if hook in self.points else [full_name(hook, layer % depth) for layer in chosen]
            if any(name not in self.points for name in found):
                raise WackError(f"The model has no hook point {hook!r}; model.hook_dict lists its own.")
            names += found
        if not names:
            raise WackError("No hook point was chosen: `hooks` or `layers` is empty.")
        return list(dict.fromkeys(names))

    @contextmanager
    def hooked(self, hooks: Iterable[tuple[str, Hook]]) -> Iterator[None]:
        """Adds hooks after the user's, and removes only those."""
        with ExitStack() as stack:
            for name, hook in hooks:
                point = self.points[name]
                point.add_hook(lambda value, hook, _call=hook: _call(value))
                handle = point.fwd_hooks[-1]
                stack.callback(_remove_hook, point, handle)
            yield

    @contextmanager
    def watching(self, regions: Regions, receive: Callable[[int], Receive]) -> Iterator[None]:
        """Gives `receive(layer)` the attention that each head pays to each region of the keys."""
        swaps = dict(self._swaps)
        with ExitStack() as stack:
            for layer, block in enumerate(self.model.blocks):
                fused, name = swaps.get(getattr(block, "attn", block)), full_name("pattern", layer)
                if isinstance(fused, FusedAttention):
                    fused.watched = regions, receive(layer)
                    stack.callback(setattr, fused, "watched", None)
                elif name in self.points:
                    stack.enter_context(self.hooked([(name, partial(weight_on, regions, receive(layer)))]))
            yield

    def forward(
        self,
        tokens: Int[Tensor, "batch pos"],
        keep: Int[Tensor, " kept"],
        inputs: Mapping[str, Any],
    ) -> Float[Tensor, "kept d_vocab"]:
        """Logits at the flat positions `keep` only. The model still applies its own scaling or cap."""
        inputs = dict(inputs)
        if self.is_bridge:
            inputs["use_cache"] = inputs.get("past_key_values") is not None
        else:
            inputs["past_kv_cache"] = inputs.pop("past_key_values", None)

        def narrow(module: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return (args[0].flatten(0, 1)[keep.to(args[0].device)][None], *args[1:])

        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.enter_context(swapped(self._swaps))
            stack.enter_context(self.model.unembed.register_forward_pre_hook(narrow))
            if self.is_bridge and self._network.training:  # dropout would change every result
                self._network.eval()
                stack.callback(self._network.train)
            return self.model(tokens, **inputs)[0]

    def lens(self, resid: Float[Tensor, "row d_model"]) -> Float[Tensor, "row d_vocab"]:
        """The logit lens: what the model would say if its residual stream ended here."""
        with torch.no_grad(), swapped(self._swaps):
            return self.model.unembed(self.model.ln_final(resid[None].to(self.model.W_U)))[0]

    def new_cache(self, batch: int) -> Any:
        if self.is_bridge:
            from transformers import DynamicCache

            return DynamicCache(config=self._network.config)
        from transformer_lens import TransformerLensKeyValueCache  # type: ignore[attr-defined]

        return TransformerLensKeyValueCache.init_cache(self.cfg, self.device, batch)

    def continue_rows(
        self, cache: Any, mask: Int[Tensor, "batch pos"], rows: Int[Tensor, " new"]
    ) -> tuple[Int[Tensor, "new pos_plus_one"], dict[str, Any]]:
        """Reorders a cache for one more token on `rows`. Returns the longer mask and the model's inputs."""
        mask = torch.nn.functional.pad(mask[rows], (0, 1), value=1)
        if self.is_bridge:
            cache.reorder_cache(rows)
            return mask, {"attention_mask": mask, "past_key_values": cache}
        for entry in cache.entries:
            index = rows.to(entry.past_keys.device)
            entry.past_keys, entry.past_values = entry.past_keys[index], entry.past_values[index]
        cache.previous_attention_mask = cache.previous_attention_mask[rows]
        return mask, {"attention_mask": mask[:, -1:], "past_key_values": cache}


_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def _remove_hook(point: Any, handle: Any) -> None:
    handle.hook.remove()
    point.fwd_hooks[:] = [other for other in point.fwd_hooks if other is not handle]
