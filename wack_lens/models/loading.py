"""Loading a model from the Hub, a folder or a PEFT adapter."""

import os
from pathlib import Path
from typing import Any

import torch

from wack_lens.errors import WackError, first_sentence
from wack_lens.models.bridges import boot, bridge_over, is_hooked
from wack_lens.models.devices import choose_device, choose_dtype, is_out_of_memory

_CONFIG_FILES = ("config.json", "adapter_config.json")


def load_model(
    name: str | os.PathLike[str] | torch.nn.Module,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    tokenizer: Any = None,
    kernel_swaps: bool = True,
) -> Any:
    """Loads a language model with TransformerLens's hook points, and with its weights unprocessed.

    Parameters
    ----------
    name
        A Hub name, a folder, or a PEFT adapter's. A loaded Hugging Face model works too: the bridge shares
        its weights and leaves it as it is. That is needed only to name its `tokenizer`, since every function
        here takes such a model directly.
    device
        By default a GPU if there is one. "auto" splits the model over all GPUs.
    dtype
        By default bfloat16 on a CUDA GPU that has it, and float32 elsewhere.
    revision
        A branch, tag or commit on the Hub. The commit that was loaded is recorded in runs and stores.
    trust_remote_code
        Lets the repository's own code run.
    tokenizer
        Replaces the model's own tokenizer.
    kernel_swaps
        False leaves all arithmetic to TransformerLens, which is slower. Logits stay in float32.

    Returns
    -------
    TransformerBridge
        The model, in evaluation mode. It prints as one line; `model.hook_dict` lists its hook points.

    Examples
    --------
    >>> model = load_model("gpt2", device="cpu")
    """
    if isinstance(name, torch.nn.Module):
        if is_hooked(name) or (device, dtype, revision) != (None, None, None):
            raise WackError("load_model wraps only a plain Hugging Face model, where and as it is.")
        model = bridge_over(name, tokenizer)
    else:
        name, place = os.fspath(name), choose_device(device)
        options = {"dtype": choose_dtype(dtype, place), "trust_remote_code": trust_remote_code}
        try:
            model = _load(name, place, revision, tokenizer, options)
        except WackError:
            raise
        except (OSError, ValueError, ImportError, RuntimeError, MemoryError) as error:
            raise WackError(explain(name, error)) from error
    from wack_lens.models.short_repr import TransformerBridge

    model.__class__, model.wack_lens_kernel_swaps = TransformerBridge, kernel_swaps
    return model


def _load(name: str, device: str, revision: str | None, tokenizer: Any, options: dict[str, Any]) -> Any:
    from transformers import AutoConfig
    from transformers.utils import find_adapter_config_file

    # TransformerLens would take a folder named "gpt2-small" for its own alias of the Hub's gpt2.
    source = os.path.join(os.curdir, name) if Path(name).is_dir() else name  # noqa: PTH118
    if find_adapter_config_file(source, revision=revision):
        model = bridge_over(_with_adapter(source, device, revision, options), tokenizer, source)
    else:
        # Any other name may be an alias, which only TransformerLens can resolve.
        is_exact = Path(name, "config.json").exists() or "/" in name
        config = AutoConfig.from_pretrained(source, revision=revision, **options) if is_exact else None
        where: dict[str, Any] = {"device_map": device} if device == "auto" else {"device": device}
        if device != "auto" and getattr(config, "quantization_config", None):
            where = {"device_map": {"": device}}  # quantised weights cannot be moved once loaded
        model = boot(source, revision=revision, tokenizer=tokenizer, **where, **options)
        name = name if is_exact else str(model.original_model.name_or_path)
    model.wack_lens_name, model.wack_lens_revision = name, hub_commit(name, revision)
    return model.eval()


def _with_adapter(source: str, device: str, revision: str | None, options: dict[str, Any]) -> Any:
    try:
        from peft import AutoPeftModelForCausalLM
    except ImportError:
        raise WackError(f"{source} is a PEFT adapter, which needs `pip install peft`.") from None
    return AutoPeftModelForCausalLM.from_pretrained(source, revision=revision, device_map=device, **options)


def hub_commit(name: str, revision: str | None) -> str | None:
    """Returns the Hub commit that a name and revision were loaded from, as the download cache has it."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return None
    found = [try_to_load_from_cache(name, file, revision=revision) for file in _CONFIG_FILES]
    return next((Path(path).parent.name for path in found if isinstance(path, str)), revision)


def explain(name: str, error: BaseException) -> str:
    """Returns one sentence that says why a model could not be loaded, and what to do."""
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

    cause: BaseException | None = error
    while cause is not None:
        if is_out_of_memory(cause):
            return (
                f"Out of memory while loading {name!r}; try --dtype bfloat16, --device auto to split it "
                "over GPUs, or a quantised checkpoint."
            )
        if isinstance(cause, GatedRepoError):
            return f"Model {name!r} is gated: accept its licence on huggingface.co, then run `hf auth login`."
        if isinstance(cause, RepositoryNotFoundError | HFValidationError):
            return f"Model {name!r} is neither a folder nor a model that you can read on huggingface.co."
        cause = cause.__cause__ or cause.__context__
    return f"Cannot load model {name!r}: {first_sentence(error)}."
