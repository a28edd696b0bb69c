"""Choosing a device and a dtype, and what fits on them."""

import psutil
import torch

from wack_lens.errors import WackError, first_sentence

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_device(device: str | torch.device | None) -> str:
    if device is None:
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if device != "auto":
        try:
            torch.empty(1, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise WackError(f"Cannot use device '{device}': {first_sentence(error)}.") from error
    return str(device)


def choose_dtype(dtype: str | torch.dtype | None, device: str) -> torch.dtype:
    if dtype is None:
        on_gpu = device.startswith(("cuda", "auto")) and torch.cuda.is_available()
        native = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise WackError(f"Unknown dtype {name!r}; choose one of {', '.join(DTYPES)}.")
    return DTYPES[name]


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":  # Apple's GPU shares the machine's memory
        return psutil.virtual_memory().available
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        "allocate memory" in text or "out of memory" in text
    )
