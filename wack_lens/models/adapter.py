"""The only place that knows a `TransformerBridge` from a 3.x `HookedTransformer`."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.hooks import RemovableHandle

from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models import fingerprints
from wack_lens.models.bridges import as_hooked, trial_tokens
from wack_lens.models.devices import full_precision, upload
from wack_lens.models.hook_names import as_layers, full_name
from wack_lens.models.internals import private
from wack_lens.models.kernels.blocks import PackedPass, Receive, Regions
from wack_lens.models.kernels.swaps import Kernels, Swap, swapped
from wack_lens.models.tokens import Tokens

Hook = Callable[[Tensor], Tensor | None]

# All but cuDNN's, which an H100 prefers and which compiles again for each new shape of mask.
_SDPA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_locks: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
_identities: WeakKeyDictionary[object, tuple[object, dict[str, Any]]] = WeakKeyDictionary()


class Adapter:
    """One interface to a hooked model: its hook points, tokenizer, identity, limits and forward pass."""

    def __init__(self, model: Any) -> None:
        self.model = model = as_hooked(model)
        self.cfg = model.cfg
        self.tokens = Tokens(model)
        self.is_bridge = hasattr(model, "original_model")
        self.points = dict(model.hook_dict)
        # Hooks and swapped kernels belong to the model, so two threads would see each other's.
        self.lock = _locks.setdefault(model, threading.RLock())
        self._network = model.original_model if self.is_bridge else model
        self._config: Any = self._network.config.get_text_config() if self.is_bridge else None
        self.is_quantised = bool(getattr(self._network, "is_quantized", False))
        weight = (self._network.get_input_embeddings() if self.is_bridge else model.embed).parameters()
        self.device, self.dtype = next((part.device, part.dtype) for part in weight)
        self._watch: tuple[Regions, Receive] | None = None
        is_wanted = getattr(model, "wack_lens_kernel_swaps", True)
        may_swap = is_wanted and not os.environ.get("WACK_LENS_NO_KERNEL_SWAPS") and not self._processed()
        with self.lock:
            self.kernels = Kernels(model, self.points, may_swap) if self.is_bridge else None

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the model's activations, as it is now. It is stored beside what they yield."""
        with self.lock:
            if self.is_quantised and self.model not in _identities:
                # bitsandbytes settles its weights' layout in the first pass
                self.forward(trial_tokens(self.model), torch.zeros(1, dtype=torch.long), {})
            tokenizer = self.model.tokenizer
            key = fingerprints.checksum(self._network), tokenizer, len(tokenizer or ()), self.tokens.bos
            if self.model not in _identities or _identities[self.model][0] != key:
                _identities[self.model] = key, self._describe()
            adapters = digest(fingerprints.adapter_state(self._network))
            return {**_identities[self.model][1], "adapters": adapters, "hooks": self.user_hooks()}

    def _describe(self) -> dict[str, Any]:
        """Returns the part of the identity that changes only with the weights or the tokenizer."""
        network = self._network
        name = network.name_or_path if self.is_bridge else self.cfg.model_name
        return {
            "name": getattr(self.model, "wack_lens_name", name),
            "revision": getattr(self.model, "wack_lens_revision", None),
            "kind": "TransformerBridge" if self.is_bridge else "HookedTransformer",
            "processed_weights": self._processed(),
            "weights": fingerprints.sampled_weights(self.model),
            "checksum": fingerprints.checksum(network),
            "rounded_checksum": fingerprints.checksum(network, rounded=True),
            "tokenizer": fingerprints.tokenizer_fingerprint(self.model.tokenizer),
            "dtype": str(self.dtype).removeprefix("torch."),
            "bos": bool(self.tokens.bos),
            "n_layers": self.cfg.n_layers,
            "d_model": self.cfg.d_model,
            "parameters": sum(weight.numel() for weight in network.parameters()),
        }

    def _processed(self) -> bool:
        if self.is_bridge:
            return bool(private(self.model, "_weights_processed", "transformer-lens"))
        return str(self.cfg.normalization_type).endswith("Pre")  # folding leaves weightless norms

    @cached_property
    def _modules(self) -> list[tuple[str, torch.nn.Module]]:
        modules = self._network.named_modules()
        return [(name.replace("._original_component", ""), module) for name, module in modules]

    def user_hooks(self) -> list[str]:
        """Returns the names of the hook points and modules on which the user has a hook."""
        hooks = {name: private(point, "fwd_hooks", "transformer-lens") for name, point in self.points.items()}
        points = [name for name, listed in hooks.items() if not all(map(_is_wiring, listed))]
        return points + [name for name, _ in fingerprints.foreign_hooks(self._modules)]

    @property
    def has_user_hooks(self) -> bool:
        """Whether the user has a hook on a hook point or in a block, where it may count token positions."""
        names = self.user_hooks()
        return any(name in self.points or any(map(str.isdigit, name.split("."))) for name in names)

    @cached_property
    def mixes_rounding(self) -> bool:
        """Whether a token's rounding depends on the rest of its batch, as with experts or 8-bit outliers."""
        return self.is_quantised or any("expert" in name or "moe" in name for name, _ in self._modules)

    @cached_property
    def logit_noise(self) -> float:
        """About how far two ways to run this model disagree on the gap between two logits. 0 in float32.

        It is 0.065 for SmolLM2 in bfloat16. Plain transformers also rounds the logits themselves, which
        matters more where they are as large as GPT-2's.
        """
        if self.dtype.itemsize >= 4:
            return 0.0
        with self.lock:
            top = self.forward(trial_tokens(self.model), torch.arange(1, 8), {}).amax(-1).abs().median()
        return torch.finfo(self.dtype).eps * max(8.0, float(top) / 3)

    @cached_property
    def tree_obstacle(self) -> str | None:
        """Why the model's config rules out a tree mask, or None if it does not."""
        if not self.is_bridge:
            return "a HookedTransformer takes no tree mask"
        if self.cfg.positional_embedding_type == "alibi" or getattr(self._config, "alibi", False):
            return "ALiBi counts distance by index"
        if self._config.model_type == "gpt_neo":
            return "its causal buffer counts by index"
        return "it has state-space layers" if self.is_stateful else None

    @cached_property
    def is_stateful(self) -> bool:
        """Whether the model has layers that carry a state from token to token, as state-space layers do."""
        kinds = set(getattr(self._config, "layer_types", None) or ())
        return bool(getattr(self._network, "_is_stateful", False) or kinds - _ATTENTION_LAYERS)

    @cached_property
    def tree_reach(self) -> int:
        """The longest sequence that a tree mask gets right, since such a mask overrides a sliding window."""
        if not self.is_bridge:
            return 0
        spans = [getattr(self._config, name, None) for name in ("sliding_window", "attention_chunk_size")]
        return min(span for span in (*spans, self.cfg.n_ctx) if span)

    @cached_property
    def length_switch(self) -> int | None:
        """The length past which rotary frequencies depend on the batch's longest sequence, if any."""
        rope = getattr(self._config, "rope_parameters", None)
        if not rope or rope.get("rope_type") not in ("longrope", "dynamic"):
            return None
        return rope.get("original_max_position_embeddings") or self._config.max_position_embeddings

    def hook_names(self, hooks: str | Iterable[str], layers: int | Iterable[int] | None) -> list[str]:
        """Returns the full names of hook points. A short name stands for those of `layers` that have it."""
        chosen, names = as_layers(layers, self.cfg.n_layers), []
        for hook in [hooks] if isinstance(hooks, str) else hooks:
            wanted = [hook] if hook in self.points else [full_name(hook, layer) for layer in chosen]
            names += [name for name in wanted if name in self.points]
            lacking = [str(n) for n, name in zip(chosen, wanted, strict=False) if name not in self.points]
            if wanted and len(lacking) == len(wanted):
                raise WackError(f"The model has no hook point {hook!r}; model.hook_dict lists its own.")
            if lacking:
                note = f"Layers {', '.join(lacking)} have no {hook}, so it is left out there."
                warnings.warn(note, stacklevel=2)
        if not names:
            raise WackError("No hook point was chosen: `hooks` or `layers` is empty.")
        return list(dict.fromkeys(names))

    @contextmanager
    def hooked(self, hooks: Iterable[tuple[str, Hook]]) -> Iterator[None]:
        """Adds hooks to hook points for the block, after the user's, and then removes only those."""
        with ExitStack() as stack:
            for name, hook in hooks:
                point = self.points[name]
                point.add_hook(lambda value, hook, _call=hook: _call(value))
                stack.callback(_remove_hook, point, point.fwd_hooks[-1])
            yield

    def watching(self, regions: Regions, receive: Receive) -> AbstractContextManager:
        """Gives `receive` the attention that each head of a layer pays to each region of the keys."""
        return patch.object(self, "_watch", (regions, receive))

    @torch.no_grad()
    @full_precision()
    def forward(
        self, tokens: Int[Tensor, "batch pos"], keep: Tensor, inputs: Mapping, first_layer: int = 0
    ) -> Float[Tensor, "kept d_vocab"]:
        """Runs the model, and returns its logits at the flat positions `keep` only.

        The model still applies its own scaling or cap to them. Blocks before `first_layer` are skipped, for a
        caller whose hook supplies that layer's input.
        """
        inputs = dict(inputs)
        if self.is_bridge:
            inputs["use_cache"] = inputs.get("past_key_values") is not None
        else:
            inputs["past_kv_cache"] = inputs.pop("past_key_values", None)

        fused = self._fused_blocks(inputs, keep)
        swaps = self.kernels.for_pass(list(fused.values())) if self.kernels else []
        swaps += [(block, lambda resid, *_, **__: resid) for block in self.model.blocks[:first_layer]]
        if self.kernels:
            self.kernels.workload.tokens += tokens.numel()
        hooks = self.hooked(self._pattern_hooks(skip=fused))
        with sdpa_kernel(_SDPA_KERNELS), swapped(swaps), self.logits_only_at(keep), hooks, self.evaluating():
            return self.model(tokens, **inputs)[0]

    def logits_only_at(self, keep: Int[Tensor, " kept"]) -> RemovableHandle:
        """Makes the model compute logits only at the flat positions `keep`. Use it in a `with` block."""

        def narrow(module: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return (args[0].flatten(0, 1)[keep.to(args[0].device)][None], *args[1:])

        return self.model.unembed.register_forward_pre_hook(narrow)

    def tree_mask(self, visible: Bool[np.ndarray, "row query key"]) -> Float[Tensor, "row 1 query key"]:
        """Returns the attention mask under which each query sees only its `visible` keys."""
        hidden = ~upload(visible[:, None], self.device)
        return hidden.to(self.dtype) * torch.finfo(self.dtype).min

    def causal_mask(self, queries: int, keys: int) -> Float[Tensor, "1 1 query key"]:
        """Returns the attention mask for queries that are the last of the keys, in order."""
        mask = torch.full((queries, keys), torch.finfo(self.dtype).min, dtype=self.dtype, device=self.device)
        return mask.triu_(keys - queries + 1)[None, None]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turns dropout off for the block."""
        with ExitStack() as stack:
            if self.is_bridge and self._network.training:
                self._network.eval()
                stack.callback(self._network.train)
            yield

    def _fused_blocks(self, inputs: Mapping[str, Any], keep: Tensor) -> dict[int, Swap]:
        """Returns the swaps, by layer, of the fused blocks that this pass can use."""
        pool = inputs.get("past_key_values")
        if not (self.kernels and self.kernels.blocks and getattr(pool, "is_packed", False)):
            return {}
        step = PackedPass(pool, inputs["attention_mask"], self._watch)
        if not any(self._late_hooks):
            step.read = keep
        return {b.layer: (b.bridge, partial(b, step)) for b in self.kernels.blocks if not b.would_skip_hooks}

    @cached_property
    def _late_hooks(self) -> list[Any]:
        """The hooks that would notice if the last block left some tokens out."""
        late = (f"blocks.{self.cfg.n_layers - 1}.", "ln_final.")
        return [point._forward_hooks for name, point in self.points.items() if name.startswith(late)]

    def _pattern_hooks(self, skip: Iterable[int]) -> Iterator[tuple[str, Hook]]:
        """Yields the hooks that serve `watching` in the layers that are not fused."""
        if self._watch:
            for layer in set(range(self.cfg.n_layers)) - set(skip):
                if (name := full_name("pattern", layer)) in self.points:
                    yield name, partial(_weight_on, *self._watch, layer)

    def lens(self, resid: Float[Tensor, "row d_model"]) -> Float[Tensor, "row d_vocab"]:
        """Returns the logit lens: the logits that the model would give if its residual stream ended here."""
        last = next(self.model.unembed.parameters())
        with self.lock, torch.no_grad(), swapped(self.kernels.for_pass() if self.kernels else []):
            return self.model.unembed(self.model.ln_final(resid[None].to(last.device, self.dtype)))[0]

    def new_cache(self, batch: int) -> Any:
        """Returns an empty key-value cache of the model's own kind."""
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


def _weight_on(
    regions: Regions, receive: Receive, layer: int, pattern: Float[Tensor, "batch head query key"]
) -> None:
    receive(layer, pattern.float() @ regions.to(pattern.device)[:, None])


def _is_wiring(handle: Any) -> bool:
    """Returns whether a hook is TransformerLens's own, which feeds a hook point that has no module."""
    origin = str(getattr(getattr(handle, "user_hook", None), "__module__", ""))
    return handle.is_permanent and origin.startswith("transformer_lens.")


def _remove_hook(point: Any, handle: Any) -> None:
    handle.hook.remove()
    point.fwd_hooks[:] = [other for other in point.fwd_hooks if other is not handle]
