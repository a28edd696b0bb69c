"""`load_model`."""

import os
from pathlib import Path
from typing import Any

import torch

from wack_lens.errors import WackError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(
    name: str | os.PathLike[str],
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """A `TransformerBridge` over a Hub model or a local folder, with its weights unprocessed.

    `device` defaults to a GPU if there is one; "auto" splits the model over all GPUs.
    `dtype` defaults to bfloat16 on a GPU that has it, and to float32 elsewhere.
    """
    name = os.fspath(name)
    place = choose_device(device)
    precision = choose_dtype(dtype, place)

    from transformer_lens.model_bridge import TransformerBridge

    where: dict[str, Any] = {"device_map": "auto"} if place == "auto" else {"device": place}
    try:
        model = TransformerBridge.boot_transformers(
            name, dtype=precision, revision=revision, trust_remote_code=trust_remote_code, **where
        )
    except (OSError, ValueError) as error:
        raise WackError(explain(name, error)) from error
    model.wack_lens_revision = _commit(str(model.original_model.name_or_path), revision)
    return model.eval()


def choose_device(device: str | torch.device | None) -> str:
    if device is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "auto":
        try:
            torch.empty(1, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise WackError(f"Cannot use device '{device}': {_first_sentence(error)}.") from error
    return str(device)


def choose_dtype(dtype: str | torch.dtype | None, device: str) -> torch.dtype:
    if dtype is None:
        on_gpu = device.startswith(("cuda", "auto")) and torch.cuda.is_available()
        native = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return as_dtype(dtype)


def as_dtype(dtype: str | torch.dtype) -> torch.dtype:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise WackError(f"Unknown dtype {name!r}; choose one of {', '.join(DTYPES)}.")
    return DTYPES[name]


def _commit(name: str, revision: str | None) -> str | None:
    """The Hub commit that was loaded, read from the download cache."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return None
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision


def explain(name: str, error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, GatedRepoError):
            return f"Model {name!r} is gated: accept its licence on huggingface.co, then run `hf auth login`."
        if isinstance(cause, RepositoryNotFoundError | HFValidationError):
            return f"Model {name!r} is neither a folder nor a model that you can read on huggingface.co."
        cause = cause.__cause__ or cause.__context__
    return f"Cannot load model {name!r}: {_first_sentence(error)}."


def _first_sentence(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
