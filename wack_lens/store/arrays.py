"""A store in memory, for activations that came from elsewhere."""

import io
import json
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import torch

from wack_lens.errors import WackError
from wack_lens.files import FORMAT_VERSION
from wack_lens.hashing import digest
from wack_lens.models.hook_names import full_name, split_name
from wack_lens.store.reader import FORMAT, Store
from wack_lens.store.writer import write_rows

_HOOK = "states"


def as_store(given: Any) -> Store:
    """Returns a `Store` as it is, and a user's own arrays as a store in memory.

    An array is [prompt, feature] or [prompt, layer, feature]. A mapping holds [prompt, ...] arrays.
    Its keys are layers, (hook, layer) pairs or full hook names.
    """
    if isinstance(given, Store):
        return given
    if not isinstance(given, Mapping):
        array = _as_array(given)
        if array.ndim > 3:
            raise WackError(
                f"Activations are [prompt, feature] or [prompt, layer, feature], not {array.shape}."
            )
        given = dict(enumerate(array.swapaxes(0, 1) if array.ndim == 3 else [array]))
    arrays = {_hook_name(key): _as_array(value) for key, value in given.items()}
    if len({len(array) for array in arrays.values()}) != 1:
        raise WackError("Every array of activations must have one row for each prompt.")
    first = next(iter(arrays.values()))
    numbers = range(len(first))
    rows = {"prompt": numbers, "id": list(map(str, numbers)), "label": "", "position": "last", "token": -1}
    contents = [digest(*(array[row].tobytes().hex() for array in [*arrays.values()][-1:])) for row in numbers]
    return _in_memory(pd.DataFrame(rows | {"content": contents}), arrays)


def joined(first: Store, second: Store, names: Sequence[str]) -> Store:
    """Returns a store with the rows of both, which must be of one model. It reads their states on demand."""
    for name in names:
        if name not in second or first.read(name, []).shape != second.read(name, []).shape:
            raise WackError(f"The test store does not hold {name} as the training store does.")
    renumbered = second.rows.assign(prompt=second.rows["prompt"] + len(first))
    rows = pd.concat([first.rows, renumbered], join="inner")
    store = _in_memory(rows.reset_index(drop=True), {name: np.zeros((0, 0)) for name in names})

    def read(key: str, index: Any = None) -> torch.Tensor:
        if index is not None and not len(index):
            return first.read(key, [])
        both = torch.cat([first.read(key).float(), second.read(key).float()])
        return both if index is None else both[index]

    store.read = read  # type: ignore[assignment,method-assign]
    return store


def _hook_name(key: Any) -> str:
    if isinstance(key, Integral):
        return full_name(_HOOK, int(key))
    if isinstance(key, tuple):
        return full_name(*key)
    return key if split_name(str(key))[1] is not None else full_name(str(key), 0)


def _as_array(value: Any) -> np.ndarray:
    try:
        numbers = value.detach().float().cpu() if isinstance(value, torch.Tensor) else value
        array = np.asarray(numbers, np.float32)
    except (TypeError, ValueError):
        array = np.zeros(0, np.float32)
    if array.ndim < 2 or not array.size:
        raise WackError(f"Expected a Store, or activations with a row for each prompt, not {value!r:.60}.")
    return array


def _in_memory(rows: pd.DataFrame, arrays: Mapping[str, np.ndarray]) -> Store:
    file = h5py.File(io.BytesIO(), "w")
    write_rows(file, {name: rows[name].tolist() for name in rows})
    for name, array in arrays.items():
        file.create_dataset(f"activations/{name}", data=array, chunks=True if array.size else None)
    model = {"n_layers": 1 + max(split_name(name)[1] or 0 for name in arrays)}
    info = {"model": model, "hooks": list(arrays), "prompts": int(rows["prompt"].max()) + 1, "stacked": False}
    file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, info=json.dumps(info))
    store = Store(file)
    store.path = Path("The activations")
    return store
