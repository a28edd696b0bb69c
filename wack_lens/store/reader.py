"""`Store`: activations in one HDF5 file, read a hook point at a time."""

import errno
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import h5py
import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens import migrate
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import check_version, parts_folder
from wack_lens.models.hook_names import as_layers, full_name, split_name

FORMAT = "wack-lens store"
COLUMNS = ("prompt", "id", "label", "position", "token", "content", "text")
SURPRISAL = ("question_logprob", "question_tokens", "subject_logprob", "subject_tokens")


class Store:
    """Activations in an HDF5 file, which are read one hook point at a time.

    Get one from `collect_cache`, `collect_answers` or `Store.open`. `store["resid_post", 5]` and
    `store["blocks.5.hook_resid_post"]` are [prompt, ...] where one position was collected,
    [prompt, position, ...] where a list was, and [row, ...] for "all": see `rows`.
    `store["resid_post", 5, "pre"]` is [prompt, ...] at one position.

    Attributes
    ----------
    path
        The file.
    hook_names
        The full names of the hook points that it holds.
    info
        The model, the dtype and the interventions with which it was collected.

    Examples
    --------
    >>> with Store.open("runs/small/typos.h5") as store:
    ...     states = store["resid_post", 5, "pre"]
    """

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self._scratch: TemporaryDirectory | None = None
        self.path = Path(file.filename)
        self._version = int(file.attrs["format_version"])
        self.info: dict[str, Any] = migrate.store_info(self._version, json.loads(file.attrs["info"]))
        self.hook_names: list[str] = self.info["hooks"]

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Opens a finished store for reading.

        Parameters
        ----------
        path
            The store's file.

        Returns
        -------
        Store
            Close it when you are done, or use it in a `with` block.
        """
        path = Path(path)
        if not path.exists():
            if parts_folder(path).exists():
                raise WackError(f"{path} is unfinished; the command that began it resumes it.")
            raise WackError(f"{path} does not exist.")
        try:
            file = h5py.File(path, "r", rdcc_nbytes=0)  # with no chunk cache, reads go straight to the array
        except OSError as error:
            if error.errno == errno.EAGAIN or "already open" in str(error):
                raise WackError(f"Another process has {path} open for writing; close it there.") from error
            if error.errno in (errno.EACCES, errno.EISDIR):
                raise WackError(f"Cannot read {path}: {os.strerror(error.errno)}.") from error
            raise DamagedFile(f"{path} is damaged or is no HDF5 file: {error}.") from error
        try:
            if file.attrs.get("format") != FORMAT:
                raise WackError(f"{path} is an HDF5 file, but not a wack-lens store.")
            check_version(int(file.attrs["format_version"]), path)
            if "info" not in file.attrs:  # written last
                raise WackError(f"{path} is unfinished; the command that began it resumes it.")
            return cls(file)
        except BaseException:
            file.close()
            raise

    def close(self) -> None:
        """Closes the file. A store that was collected without a path is deleted."""
        self._file.close()
        if self._scratch is not None:
            self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        """The number of prompts."""
        return self.info["prompts"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.hook_names)

    def __contains__(self, key: str | tuple[str, int]) -> bool:
        return self._name(key) in self.hook_names

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r}, {len(self):,} prompts, {len(self.hook_names)} hook points)"

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each stored row's prompt (its number, id and label), position, and token (its index and text)."""
        return self._columns(COLUMNS)

    @cached_property
    def surprisal(self) -> pd.DataFrame | None:
        """How likely the model found each question and its subject, or None for a store that lacks this.

        The index is the prompt's id. The columns are question_logprob, question_tokens, subject_logprob and
        subject_tokens: the summed log-probability of the tokens where they first stand after the row's shots,
        and their number. Both are 0 for a row without a subject, or whose question's place is not known.
        """
        table = self._columns(("prompt", "id", *SURPRISAL)).drop_duplicates("prompt").set_index("id")
        return table[list(SURPRISAL)] if SURPRISAL[0] in table else None

    @cached_property
    def texts(self) -> list[str] | None:
        """Each prompt's text, or None for a store that keeps no text."""
        table = self._columns(("prompt", "id", "prompt_text")).drop_duplicates("prompt")
        return table["prompt_text"].tolist() if "prompt_text" in table else None

    @cached_property
    def subjects(self) -> list[str] | None:
        """Each labelled row's subject, or the empty text. It is None for a store that records no subjects."""
        table = self._columns(("prompt", "id", "subject")).drop_duplicates("prompt")
        return table["subject"].tolist() if "subject" in table else None

    def _columns(self, names: Sequence[str]) -> pd.DataFrame:
        group = self._open()["rows"]
        held = {name: group[name] for name in names if name in group}
        columns = {name: (data.asstr() if data.dtype.kind == "O" else data)[:] for name, data in held.items()}
        return pd.DataFrame(migrate.store_columns(self._version, self.path, columns, names))

    @property
    def ids(self) -> list[str]:
        """Each prompt's id."""
        return self.rows.drop_duplicates("prompt")["id"].tolist()

    def chosen_hooks(
        self, hooks: str | Iterable[str] | None = None, layers: int | Iterable[int] | None = None
    ) -> list[str]:
        """Selects some of the store's hook points. Asking for one that it lacks is an error.

        Parameters
        ----------
        hooks
            Short or full names. By default, all.
        layers
            By default, all.

        Returns
        -------
        list[str]
            The full names of the hook points.
        """
        names = self.hook_names
        if layers is not None:
            wanted = set(as_layers(layers, self.info["model"]["n_layers"]))
            if absent := wanted - {split_name(name)[1] for name in names}:
                raise WackError(f"{self.path} holds no layer {min(absent)}.")
            names = [name for name in names if split_name(name)[1] in wanted]
        chosen = []
        for hook in [hooks] if isinstance(hooks, str) else hooks or ():
            found = [name for name in names if name in (hook, full_name(hook, split_name(name)[1] or 0))]
            if not found:
                raise WackError(f"{self.path} holds no hook point {hook!r}.")
            chosen += found
        return names if hooks is None else chosen

    @property
    def labels(self) -> pd.Series:
        """Each row's label."""
        return self.rows["label"]

    @property
    def positions(self) -> list[str]:
        """The names of the positions at which states were read."""
        return list(self.rows["position"].unique())

    def __getitem__(self, key: str | tuple) -> Float[Tensor, "prompt ..."]:
        if isinstance(key, tuple) and isinstance(key[1], str):  # a full name and a position
            return self.read(key[0], self._at(key[1]))
        if isinstance(key, tuple) and len(key) == 3:
            return self.read(key[:2], self._at(key[2]))
        value = self.read(key)
        return value.unflatten(0, (len(self), -1)) if self.info["stacked"] else value

    def read(
        self, key: str | tuple[str, int], rows: Sequence[int] | np.ndarray | None = None
    ) -> Float[Tensor, "row ..."]:
        """Reads some rows of one hook point, without loading the others.

        Parameters
        ----------
        key
            A full name, or a short name and a layer.
        rows
            Indices into the table `rows`. By default, all.

        Returns
        -------
        Tensor
            A state for each of the rows, in the store's dtype.
        """
        name = self._name(key)
        if name not in self.hook_names:
            held = ", ".join(self.hook_names[:3]) + (", ..." if len(self.hook_names) > 3 else "")
            raise KeyError(f"{self.path} has no {name}; it holds {held}")
        data = self._open()["activations"][name]
        if rows is None:
            return torch.from_numpy(data[:])
        index = np.asarray(rows, dtype=np.int64)
        if len(index) and not 0 <= index.min() <= index.max() < len(data):
            raise IndexError(f"{self.path} has rows 0 to {len(data) - 1}")
        found = np.empty((len(index), *data.shape[1:]), dtype=data.dtype)
        # HDF5's own fancy indexing is slow, so read whole blocks and pick from them.
        block = 8 * (data.chunks or data.shape)[0]
        for start in np.unique(index // block) * block:
            inside = (index >= start) & (index < start + block)
            wanted = index[inside]
            found[inside] = data[wanted.min() : wanted.max() + 1][wanted - wanted.min()]
        return torch.from_numpy(found)

    def _at(self, position: str | int) -> np.ndarray:
        if str(position) not in self.positions:
            raise KeyError(f"{self.path} has no position {position!r}; it holds {', '.join(self.positions)}")
        return np.flatnonzero(self.rows["position"] == str(position))

    def _name(self, key: str | tuple[str, int]) -> str:
        if isinstance(key, str):
            return key
        hook, layer = key
        return full_name(hook, layer + self.info["model"]["n_layers"] if layer < 0 else layer)

    def _open(self) -> h5py.File:
        if not self._file:
            raise WackError(f"The store {self.path} is closed; read it inside its `with` block.")
        return self._file
