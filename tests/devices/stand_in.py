"""A device that computes on the CPU, and refuses what a real GPU would.

That is mixed devices, `.numpy()`, generators of the CPU and, as Apple's GPUs do, float64. Registering it
changes the whole process, so it is used in a process of its own.
"""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
operations = Counter()  # by device, to show that work really ran there
waits = Counter()  # by operation: those for which the host of a real GPU would wait until it is idle
aten = torch.ops.aten
_COPIES = {aten._to_copy, aten.copy_, aten.to}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # indices may be the CPU's
_READS = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.nonzero, aten._unique2}


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, values, device):
        if values.dtype == torch.float64:
            raise TypeError(f"{device} has no float64")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=device, **layout
        )
        tensor.values_on_cpu = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def tolist(self):
        waits["tolist"] += 1
        return self.values_on_cpu.tolist()

    def data_ptr(self):
        return self.values_on_cpu.data_ptr()

    def numpy(self, **_):
        raise TypeError(f"a tensor on {self.device} cannot become an array; move it to the CPU first")


def _would_wait(kind, tensors, args, kwargs, device):
    """Whether an operation reads a value back, or copies one to the device in torch's usual, blocking way."""
    if kind in _COPIES:
        ends = {device.type, *(tensor.device.type for tensor in tensors)}
        return len(ends) > 1 and not (device.type == NAME and kwargs.get("non_blocking"))
    if kind in _INDEXING:
        return any(index is not None and (index.is_cpu or index.dtype == torch.bool) for index in args[1])
    return kind in _READS


def _run(operation, args, kwargs):
    kind = operation.overloadpacket
    checked = [args[0], *args[2:]] if kind in _INDEXING else [args, kwargs]
    tensors = [leaf for leaf in tree_leaves(checked) if isinstance(leaf, torch.Tensor)]
    devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
    if kind in _INDEXING:
        devices |= {index.device for index in args[1] if isinstance(index, OnDevice)}
    if len(devices) > 1 and kind not in _COPIES:
        raise RuntimeError(f"{operation} got tensors on {sorted(map(str, devices))}")
    device = torch.device(
        kwargs.get("device") or (tensors[0].device if kind in _COPIES else next(iter(devices), "cpu"))
    )
    if device.type == NAME and kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} on {device} got a generator of the CPU")

    if _would_wait(kind, tensors, args, kwargs, device):
        waits[str(kind)] += 1

    def to_cpu(value):
        if isinstance(value, torch.device) and value.type == NAME:
            return torch.device("cpu")
        return value.values_on_cpu if isinstance(value, OnDevice) else value

    result = operation(*tree_map(to_cpu, args), **tree_map(to_cpu, kwargs))
    if device.type != NAME:
        return result
    operations[device.index or 0] += 1
    device = torch.device(NAME, device.index or 0)
    result = tree_map(
        lambda value: OnDevice(value, device) if isinstance(value, torch.Tensor) else value, result
    )
    return return_and_correct_aliasing(operation, args, kwargs, result)


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        device = (kwargs or {}).get("device")
        if OnDevice in types or (device is not None and torch.device(device).type == NAME):
            return _run(operation, args, kwargs or {})
        return operation(*args, **(kwargs or {}))


class _FromPython(TorchFunctionMode):
    """Tensors that are made of Python's values never reach the dispatcher on their way to a device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") is not None:
            device = kwargs.pop("device")
            return function(*args, **kwargs).to(device)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.as_tensor(part) if hasattr(part, "__len__") else part for part in parts)
            values = [
                v if isinstance(v, torch.Tensor) else torch.tensor(v, dtype=args[0].dtype).to(args[0].device)
                for v in args[2:]
            ]
            args = (args[0], index, *values)
        return function(*args, **kwargs)


@contextmanager
def registered():
    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).device_count = lambda: 2
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    torch.accelerator.empty_cache = lambda: None
    with _FromPython(), _Factories():
        yield
