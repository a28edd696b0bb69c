"""Writing a store. HDF5 is not crash-safe, so each batch is a file of its own until all are joined."""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from wack_lens.files import FORMAT_VERSION, committed
from wack_lens.store.reader import FORMAT, Store

CHUNK_BYTES = 2**18
JOIN_BYTES = 2**26  # of one hook point, copied at a time


class _Draft(io.FileIO):
    """A file that hides write errors, such as a full disk, from HDF5, and raises them in `check`.

    HDF5 crashes the process when it closes a file after a failed write.
    """

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        size = len(left)
        try:
            while left and not self.failure:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def _new_file(path: Path) -> Iterator[tuple[h5py.File, _Draft]]:
    with committed(path) as name, _Draft(name, "w+") as draft:
        try:
            with h5py.File(draft, "w", rdcc_nbytes=0) as file:
                file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
                yield file, draft
        finally:
            draft.check()


def write_part(
    path: Path,
    columns: Mapping[str, Sequence],
    activations: Mapping[str, np.ndarray],
    info: Mapping[str, Any] | None = None,
) -> None:
    """Writes one batch. With `info`, the file is a store of its own."""
    with _new_file(path) as (file, _):
        file.attrs["info"] = json.dumps(info)
        write_rows(file, columns)
        for name, array in activations.items():
            file.create_dataset(f"activations/{name}", data=array)


def join_parts(path: Path, parts: Sequence[Path], info: Mapping[str, Any]) -> None:
    """Copies the parts into one file, a dataset for each hook point, in the order of the prompts' numbers.

    Each part must be in that order itself, and the parts may interleave.
    """
    numbers, row_bytes = [], Counter[str]()
    for part in parts:
        with h5py.File(part, "r") as source:
            numbers.append(source["rows/prompt"][:])
            datasets = [*source["rows"].values(), *source["activations"].values()]
            row_bytes |= Counter({data.name: data.nbytes // len(data) for data in datasets})  # keeps the most
    final = np.concatenate(numbers).argsort(kind="stable").argsort()  # each row's place in the file
    places = np.split(final, np.cumsum(list(map(len, numbers))[:-1]))
    with _new_file(path) as (file, draft):
        for name, size in row_bytes.items():
            step = 1 + JOIN_BYTES // size
            for start in range(0, len(final), step):
                held = [slice(*np.searchsorted(place, [start, start + step])) for place in places]
                found = [
                    (place[rows] - start, _read(part, name, rows))
                    for part, place, rows in zip(parts, places, held, strict=True)
                    if len(place[rows])
                ]
                _append(file, name, _assembled(found))
                draft.check()
        file.attrs["info"] = json.dumps(info)


def _read(part: Path, name: str, rows: slice) -> np.ndarray:
    with h5py.File(part, "r") as source:
        return source[name][rows]


def _assembled(found: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Returns one array from pairs of row numbers and rows. Attention patterns are padded to the longest."""
    shape = np.max([rows.shape[1:] for _, rows in found], 0).astype(int)
    whole = np.zeros((sum(len(rows) for _, rows in found), *shape), found[0][1].dtype)
    for numbers, rows in found:
        whole[(slice(None), *map(slice, rows.shape[1:]))][numbers] = rows
    return whole


def gather(
    path: Path,
    sources: Sequence[Store],
    rows: pd.DataFrame,
    names: Sequence[str],
    info: Mapping[str, Any],
    before_commit: Callable[[], None],
) -> None:
    """Writes a store of `rows` at the hook points `names`, each from the first of `sources` that has it.

    `rows` has a store's columns. A row is known by its id and position. `before_commit` closes the
    sources, since `path` may be one of them and Windows replaces no open file.
    """
    keys = pd.MultiIndex.from_frame(rows[["id", "position"]])
    places = [pd.MultiIndex.from_frame(s.rows[["id", "position"]]).get_indexer(keys) for s in sources]
    with _new_file(path) as (file, draft):
        write_rows(file, {name: rows[name].tolist() for name in rows})
        for name in names:
            left, found = np.ones(len(rows), dtype=bool), []
            for source, place in zip(sources, places, strict=True):
                if name in source and (here := np.flatnonzero(left & (place >= 0))).size:
                    found.append((here, source.read(name, place[here]).numpy()))
                    left[here] = False
            assert not left.any()
            _append(file, f"activations/{name}", _assembled(found).astype(info["dtype"], copy=False))
            draft.check()
        before_commit()
        file.attrs["info"] = json.dumps(info)


def write_rows(file: h5py.File, columns: Mapping[str, Sequence]) -> None:
    for name, values in columns.items():
        kind = h5py.string_dtype() if isinstance(values[0], str) else np.asarray(values[0]).dtype
        file.create_dataset(f"rows/{name}", data=values, dtype=kind)


def _append(file: h5py.File, name: str, data: np.ndarray) -> None:
    if name not in file:
        rows = max(1, min(len(data), CHUNK_BYTES * len(data) // max(1, data.nbytes)))
        file.create_dataset(name, data=data, maxshape=(None,) * data.ndim, chunks=(rows, *data.shape[1:]))
        return
    target = file[name]
    start = len(target)
    # Only an attention pattern's key axis differs between parts: it is as long as the longest prompt.
    target.resize((start + len(data), *np.maximum(target.shape[1:], data.shape[1:]).astype(int)))
    target[(slice(start, None), *map(slice, data.shape[1:]))] = data
