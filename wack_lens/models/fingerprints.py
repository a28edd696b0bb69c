"""Fingerprints of everything that decides a model's activations."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from wack_lens.hashing import digest

_ROW_BYTES = 4096
_SMALL_TENSOR = 2**16  # numbers
_CHUNK = 2**24  # numbers at a time, so that rounding a 70B model's largest matrix takes little memory
_LIBRARIES = ("transformer_lens", "transformers", "wack_lens", "peft", "accelerate", "bitsandbytes", "torch")
_SAMPLE_TEXT = " Æsop's 1,234 fables;\n\n  “Café” 東京 isn't\tTOKYO."

_checksums: WeakKeyDictionary[nn.Module, tuple[object, str]] = WeakKeyDictionary()  # each with its signature
_rounded: dict[str, str] = {}  # by the exact checksum


def checksum(network: nn.Module, rounded: bool = False) -> str:
    """Returns a checksum of every weight. With `rounded`, a float32 model and its bfloat16 copy agree.

    The weights are read in full only the first time, after a change, and after `forget_checksums`.
    """
    distinct = {
        (tensor.data_ptr(), tensor.shape, tensor.stride()): tensor
        for module in network.modules()
        for tensor in _weights(module)
        if isinstance(tensor, Tensor) and tensor.numel()
    }
    tensors = list(distinct.values())
    if any(tensor.is_meta for tensor in tensors):
        return f"offloaded {id(network)}"  # they cannot be read, so they equal no other model's
    signature = list(distinct), _change_signature(tensors)
    if network not in _checksums or _checksums[network][0] != signature:
        _checksums[network] = signature, _read_all(tensors, rounded=False)
    exact = _checksums[network][1]
    if rounded and exact not in _rounded:
        _rounded[exact] = _read_all(tensors, rounded=True)
    return _rounded[exact] if rounded else exact


def forget_checksums() -> None:
    """Makes `checksum` read the weights in full again, which shows even what `_change_signature` misses."""
    _checksums.clear()


def _change_signature(tensors: Sequence[Tensor]) -> object:
    """Returns a cheap value that changes when the tensors do.

    torch counts each write to a tensor, except those through `.data`. For these, small tensors are read
    whole, and large ones along one row and one column, which any edit of whole rows or columns crosses.
    """
    samples: dict[Any, list[Tensor]] = defaultdict(list)
    for tensor in map(Tensor.detach, tensors):
        parts = [tensor]
        if tensor.numel() > _SMALL_TENSOR:
            grid = tensor.reshape(-1, tensor.shape[-1])
            parts = [grid[len(grid) // 2], grid[:, grid.shape[1] // 2]]
        samples[tensor.device, tensor.dtype] += [part.reshape(-1) for part in parts]
    versions = [tensor.is_inference() or tensor._version for tensor in tensors]
    return versions, _read_all([torch.cat(parts) for parts in samples.values()], rounded=False)


def _read_all(tensors: Sequence[Tensor], rounded: bool) -> str:
    """Lays each tensor out as a grid of integers, on its own device, and hashes the row and column sums.

    Those are exact on any device, and change when a number changes or moves.
    """
    sums = (_grid_sums(tensor, rounded) for tensor in tensors)
    # Repeats and zeros are passed over, since the bridge adds aliases and empty biases of its own.
    hashes = [hashlib.blake2b(part.numpy().tobytes()).hexdigest() for part in sums if part.any()]
    return digest(list(dict.fromkeys(hashes)))


def _weights(module: nn.Module) -> Iterator[object]:
    """Yields what a checkpoint holds of a module.

    `state_dict` is avoided, since bitsandbytes requantises in it.
    """
    for weight in module._parameters.values():
        yield weight
        quantised = getattr(weight, "quant_state", None)
        yield getattr(quantised, "absmax", None)
        yield getattr(getattr(quantised, "state2", None), "absmax", None)
    yield getattr(vars(module).get("state"), "SCB", None)  # the scales of an 8-bit layer
    unsaved = module._non_persistent_buffers_set
    yield from (buffer for name, buffer in module._buffers.items() if name not in unsaved)


def _grid_sums(tensor: Tensor, rounded: bool) -> Tensor:
    sums = []
    for chunk in tensor.detach().reshape(-1).split(_CHUNK):
        raw = (chunk.bfloat16() if rounded and chunk.is_floating_point() else chunk).view(torch.uint8)
        if len(raw) % _ROW_BYTES or raw.storage_offset() % 8:
            raw = torch.cat([raw, raw.new_zeros(-len(raw) % _ROW_BYTES)])
        grid = raw.view(torch.int64).view(-1, _ROW_BYTES // 8)
        sums += [grid.sum(0), grid.sum(1)]
    return torch.cat(sums).cpu()


def sampled_weights(model: Any) -> str | None:
    """Returns a digest of a few weights, or None. Unlike a checksum, both kinds of hooked model share it."""
    with suppress(Exception):  # TransformerLens raises in many ways for weights that it cannot reshape
        weights = [model.W_E]
        for block in model.blocks:
            for part, name in (("attn", "W_V"), ("attn", "W_O"), ("mlp", "W_out")):
                weights.append(getattr(getattr(block, part, None), name, None))
        samples = [w[len(w) // 2].flatten()[:64] for w in weights if isinstance(w, Tensor)]
        return digest([sample.detach().bfloat16().tolist() for sample in samples])
    return None


def tokenizer_fingerprint(tokenizer: Any) -> str | None:
    """Returns a digest of a tokenizer's vocabulary, and of how it splits a sample text."""
    if tokenizer is None:
        return None
    vocabulary = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    return digest(vocabulary, tokenizer.encode(_SAMPLE_TEXT, add_special_tokens=False))


def adapter_state(network: nn.Module) -> list[list[Any]]:
    """Returns which PEFT adapters are on, and how strongly. Their weights do not show this."""
    return [
        [module.disable_adapters, list(module.active_adapters), str(vars(module).get("scaling"))]  # type: ignore[arg-type]
        for module in network.modules()
        if "base_layer" in module._modules
    ]


def foreign_hooks(modules: Iterable[tuple[str, nn.Module]]) -> Iterator[tuple[str, Any]]:
    """Yields the torch hooks that a user registered, with their modules' names."""
    for name, module in modules:
        if module._forward_hooks or module._forward_pre_hooks:
            for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
                function = hook.func if isinstance(hook, partial) else hook
                if str(getattr(function, "__module__", "")).partition(".")[0] not in _LIBRARIES:
                    yield name, hook
