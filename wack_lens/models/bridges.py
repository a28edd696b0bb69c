"""Making a `TransformerBridge`, also over a user's own Hugging Face model, which must stay as it is."""

import copy
import threading
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary, ref

import torch
from jaxtyping import Float
from torch import nn

from wack_lens.errors import WackError, first_sentence
from wack_lens.models.devices import full_precision
from wack_lens.models.fingerprints import adapter_state, checksum, foreign_hooks

Logits = Float[torch.Tensor, "reading d_vocab"]

_booting = threading.Lock()
_tokenizers: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()
_bridges: WeakKeyDictionary[nn.Module, tuple[object, Any]] = WeakKeyDictionary()


def is_hooked(model: Any) -> bool:
    """Returns whether a model is TransformerLens's, and not a plain Hugging Face one."""
    return hasattr(model, "hook_dict") and hasattr(model, "cfg")


def as_hooked(model: Any) -> Any:
    """Returns a TransformerLens model as it is, and a bridge over a Hugging Face or PEFT model.

    The bridge is kept until the model's weights, hooks, adapters or tokenizer change.
    """
    if is_hooked(model):
        return model
    if not (isinstance(model, nn.Module) and hasattr(model, "generate") and hasattr(model, "config")):
        raise WackError(
            "Expected a Hugging Face language model, a TransformerBridge or a HookedTransformer, "
            f"not {type(model).__name__}; load_model(name) makes one."
        )
    weights = [(id(weight), weight.data_ptr()) for weight in model.parameters()]
    hooks = [id(hook) for _, hook in foreign_hooks(model.named_modules())]
    state = checksum(model), weights, hooks, adapter_state(model), id(_tokenizers.get(model))
    if model not in _bridges or _bridges[model][0] != state:
        bridge = bridge_over(model)
        _bridges[model] = (*state[:-1], id(_tokenizers[model])), bridge
    return _bridges[model][1]


def boot(name: str, **options: Any) -> Any:
    """Calls `TransformerBridge.boot_transformers`, with two of its habits changed.

    When an image processor fails to load, it runs `pip install torchvision`, so none is loaded. And it loads
    the tokenizer a second time to add a BOS, which must be from the same revision.
    """
    from transformer_lens.model_bridge import TransformerBridge
    from transformers import AutoProcessor, AutoTokenizer

    no_processor = patch.object(AutoProcessor, "from_pretrained", lambda *_, **__: None)
    with _booting:
        load = partial(_standard_tokenizer, AutoTokenizer.from_pretrained, revision=options.get("revision"))
        with no_processor, patch.object(AutoTokenizer, "from_pretrained", load):
            return TransformerBridge.boot_transformers(name, **options)


def _standard_tokenizer(load: Any, source: Any, **options: Any) -> Any:
    """Loads a tokenizer, but never as Mistral's own class.

    That class takes neither a BOS option nor text that spells a special token.
    """
    tokenizer = load(source, **{**options, "mistral_format": False})
    if tokenizer.eos_token is None and tokenizer.convert_ids_to_tokens([1, 2]) == ["<s>", "</s>"]:
        tokenizer.bos_token, tokenizer.eos_token = "<s>", "</s>"  # tekken.json alone does not name them
    return tokenizer


def bridge_over(model: nn.Module, tokenizer: Any = None, adapter_folder: str | None = None) -> Any:
    """Returns a bridge that shares a Hugging Face model's weights.

    A bridge rewires the modules that it is given, so it gets copies of them.
    """
    if tokenizer is None:
        tokenizer = _tokenizers.get(model) or _find_tokenizer(adapter_folder, model.name_or_path)
    _tokenizers[model] = tokenizer
    # The bridge reads some fused matrices directly, which would skip an adapter on them.
    for merge in (False, True) if hasattr(model, "merge_and_unload") else (False,):
        twin, originals = _share_weights(model, merge)
        try:
            dtype = twin.get_input_embeddings().weight.dtype  # type: ignore[operator]
            bridge = boot(twin.name_or_path, hf_model=twin, tokenizer=copy.deepcopy(tokenizer), dtype=dtype)
        except ValueError as error:
            cause = first_sentence(error)[:200]
            raise WackError(f"TransformerLens cannot hook {type(model).__name__}: {cause}.") from error
        bridge.eval()
        _move_skipped_hooks(bridge)
        if _runs_every_adapter(bridge) and _same_logits(model, bridge, dtype):
            vars(bridge)["wack_lens_originals"] = originals
            return bridge
    raise WackError(
        f"Under TransformerLens this {type(model).__name__} gives other logits than on its own. "
        "If it has hooks, a prompt-tuning adapter or replaced modules, remove or merge them first."
    )


def _find_tokenizer(*sources: Any) -> Any:
    from transformers import AutoTokenizer

    for source in filter(None, sources):
        with suppress(OSError, ValueError):
            tokenizer = _standard_tokenizer(AutoTokenizer.from_pretrained, source)
            # A folder without a tokenizer gives an empty one.
            if len(tokenizer) > len(tokenizer.all_special_ids):
                return tokenizer
    raise WackError("This model does not say where its tokenizer is; use load_model(model, tokenizer=...).")


def _share_weights(model: nn.Module, merge: bool) -> tuple[Any, WeakKeyDictionary[nn.Module, Any]]:
    """Returns a copy of the model's modules, and a weak reference from each copy to its original."""
    shared: list[Any] = [*model.parameters(), *model.buffers()]
    shared += [hook for _, hook in foreign_hooks(model.named_modules())]
    # bitsandbytes keeps a layer's scales, and for 8 bits its weights, in these.
    shared += [vars(module).get(name) for module in model.modules() for name in ("state", "quant_state")]
    memo = {id(part): part for part in shared}
    if merge:
        for module in model.modules():
            for weight in module.base_layer.parameters() if hasattr(module, "base_layer") else ():  # type: ignore[union-attr]
                memo.pop(id(weight), None)
    twin: Any = copy.deepcopy(model, memo)
    originals = WeakKeyDictionary({memo[id(module)]: ref(module) for module in model.modules()})
    if hasattr(twin, "get_base_model"):
        is_off = all(disabled for disabled, *_ in adapter_state(twin))
        twin = (twin.unload() if is_off else twin.merge_and_unload()) if merge else twin.get_base_model()
    return twin, originals


def _move_skipped_hooks(bridge: Any) -> None:
    """Moves a user's torch hooks from attention and norms, which the bridge skips, to their wrappers."""
    for wrapper in bridge.original_model.modules():
        if any(kind in type(wrapper).__name__ for kind in ("AttentionBridge", "NormalizationBridge")):
            inner = wrapper.original_component
            theirs = [hook for _, hook in foreign_hooks([("", inner)])]
            for kind in ("_forward_hooks", "_forward_pre_hooks"):
                for key in [key for key, hook in getattr(inner, kind).items() if hook in theirs]:
                    getattr(wrapper, kind)[key] = getattr(inner, kind).pop(key)
                    if key in (with_kwargs := getattr(inner, f"{kind}_with_kwargs")):
                        getattr(wrapper, f"{kind}_with_kwargs")[key] = with_kwargs.pop(key)


def trial_tokens(bridge: Any) -> torch.Tensor:
    """Returns a short prompt that any model can take."""
    return (torch.arange(1, 9)[None] * 37 % bridge.cfg.d_vocab).to(next(bridge.embed.parameters()).device)


def _runs_every_adapter(bridge: Any) -> bool:
    waiting = {module for module in bridge.original_model.modules() if "base_layer" in module._modules}
    if waiting:
        with ExitStack() as stack, torch.no_grad():
            for module in list(waiting):
                stack.enter_context(module.register_forward_pre_hook(lambda ran, _: waiting.discard(ran)))
            bridge(trial_tokens(bridge))
    return not waiting


@torch.no_grad()
def plain_logits(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    """Runs a Hugging Face model without dropout, and leaves each of its modules in the mode that it had."""
    training = [module for module in model.modules() if module.training]
    try:
        return model.eval()(tokens).logits
    finally:
        for module in training:
            module.training = True


def distance(found: Logits, expected: Logits) -> Float[torch.Tensor, " reading"]:
    """Returns each row's relative error, after taking out the mean, which does not change a softmax."""
    found, expected = (logits - logits.mean(-1, keepdim=True) for logits in (found, expected))
    return (found - expected).norm(dim=-1) / expected.norm(dim=-1)


@torch.no_grad()
@full_precision()
def _same_logits(model: nn.Module, bridge: Any, dtype: torch.dtype) -> bool:
    tokens = trial_tokens(bridge)
    expected, found = plain_logits(model, tokens)[0, -8:].float(), bridge(tokens)[0].float()
    exact = dtype == torch.float32 and not getattr(model, "is_quantized", False)
    return bool(distance(found.cpu(), expected.cpu()).median() < (1e-4 if exact else 0.15))
