"""Choosing a device and a dtype, the memory that is free on it, and the errors that it raises."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from wack_lens.errors import WackError, first_sentence

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By cgroup version, 2 and then 1: the controller, the files of the limit and the usage, and the statistics
# of cached files, which count as used but are given up on demand.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", r"^(?:in)?active_file (\d+)"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", r"^total_(?:in)?active_file (\d+)"),
}
_OUT_OF_MEMORY = re.compile(r"allocate memory|out of memory|_ALLOC(?:ATION)?_FAILED", re.IGNORECASE)
_DEVICE_ERROR = re.compile(
    r"\b(?:CUDA|HIP|XPU|MPS|NCCL|cuDNN|cuBLAS)(?: \w+)? error|_STATUS_[A-Z]", re.IGNORECASE
)


def choose_device(device: str | torch.device | None) -> str:
    """Returns the device's name once it is known to work. None is a GPU if there is one, else the CPU."""
    if device is None:
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if device != "auto":
        try:
            torch.empty(1, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise WackError(f"Cannot use device '{device}': {first_sentence(error)}.") from error
    return str(device)


def choose_dtype(dtype: str | torch.dtype | None, device: str) -> torch.dtype:
    """Returns the named dtype. None is bfloat16 on a CUDA GPU that has it, and float32 elsewhere."""
    if dtype is None:
        on_gpu = device.startswith(("cuda", "auto")) and torch.cuda.is_available()
        native = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise WackError(f"Unknown dtype {name!r}; choose one of {', '.join(DTYPES)}.")
    return DTYPES[name]


def upload(values: Any, device: torch.device) -> torch.Tensor:
    """Returns numbers, or an array of them, as a tensor on a device.

    torch's usual copy first waits until the GPU has finished all its work, so that the GPU then idles while
    the host prepares more. A copy from pinned memory is only put in the GPU's queue.
    """
    tensor = torch.as_tensor(values)
    tensor = tensor.pin_memory() if device.type == "cuda" else tensor
    return tensor.to(device, non_blocking=device.type != "mps")  # which could read it after it is freed


def is_busy(device: torch.device) -> bool:
    """Returns whether a CUDA GPU is still working through its queue. It does not wait."""
    return device.type == "cuda" and not torch.cuda.current_stream(device).query()


@contextmanager
def full_precision() -> Iterator[None]:
    """Makes float32 matmuls exact for the block, where the user or a GPU image has allowed TF32 or bfloat16.

    torch has an old switch for all devices and, since 2.9, one for each back end. Both are put back.
    """
    back_ends = (torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None))
    of_each = {owner: value for owner in back_ends if (value := getattr(owner, "fp32_precision", None))}
    of_all = "highest"
    with suppress(RuntimeError):  # it cannot be read once the newer switches contradict it
        of_all = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(of_all)
        for owner, value in of_each.items():
            owner.fp32_precision = value  # type: ignore[union-attr]


def free_bytes(device: torch.device) -> int:
    """Returns the memory that is free on a device. On the CPU, a container's or a job's limit counts too."""
    if device.type != "cuda":  # Apple's GPU shares the machine's memory
        return max(0, min([psutil.virtual_memory().available, *_room_in_cgroups()]))
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def _room_in_cgroups() -> Iterator[int]:
    """Yields the bytes left under the memory limit of this process's cgroup, and of each one above it."""
    listed = OWN_CGROUPS.read_text() if OWN_CGROUPS.exists() else ""
    for controller, path in re.findall(r"^\d+:(memory|):/(.*)", listed, re.MULTILINE):
        limit, usage, cached = _MEMORY_FILES[controller]
        for group in (Path(path), *Path(path).parents):
            folder = CGROUPS / controller / group
            with suppress(OSError, ValueError):  # a container sees only its own group, and "max" is no limit
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                statistics = (folder / "memory.stat").read_text()
                yield room + sum(map(int, re.findall(cached, statistics, re.MULTILINE)))


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether an error means that memory ran out, which each library words in its own way."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def is_device_error(error: BaseException) -> bool:
    """Returns whether an error comes from the device, and so says nothing about the model."""
    return is_out_of_memory(error) or bool(_DEVICE_ERROR.search(str(error)))
