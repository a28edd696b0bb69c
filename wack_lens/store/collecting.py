"""`collect_cache`: `run_with_cache` over any number of prompts, streamed to a store."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal

from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.files import drop_journal, journal, locked
from wack_lens.hashing import digest
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.progress import bar, skip
from wack_lens.store.items import Item, Position, as_positions, make_items
from wack_lens.store.reading import COLUMNS, Store
from wack_lens.store.writing import join_parts, write_part
from wack_lens.workers import Workers, as_workers

# A batch ends at whichever comes first. They are fixed, so that a resumed run cuts the same batches.
BATCH_BYTES = 128 * 2**20
BATCH_PROMPTS = 512
BATCH_TOKENS = 65_536

Read = Callable[[Engine, Sequence[Item], Sequence[str]], dict[str, torch.Tensor]]  # a row for each pick


def collect_cache(
    model: Any,
    prompts: Iterable[str | Sequence[int]],
    path: str | os.PathLike[str] | None = None,
    *,
    hooks: str | Iterable[str] = DEFAULT_HOOKS,
    layers: int | Iterable[int] | None = None,
    positions: Position | Iterable[Position] = "last",
    dtype: str | torch.dtype = "float32",
    ids: Iterable[str] | None = None,
    labels: Iterable[object] | None = None,
    parse_special: bool = True,
    batch_tokens: int | None = None,
    progress: bool = False,
) -> Store:
    """The activations that `model.run_with_cache(prompt)` gives for each prompt, in order.

    A string gets the model's own BOS; token ids are taken as they are. `positions` is "last", "mean"
    (without BOS), a token index, a list of those, or "all". `ids` and `labels` are stored beside the rows.
    `parse_special=False` keeps text such as `<|endoftext|>` from becoming a special token.

    Without `path` the store is deleted when it closes. With one, the same call resumes after a crash
    and reopens a finished store; a store of anything else is an error, and is left as it is.
    """
    if isinstance(prompts, str):
        raise WackError("`prompts` is one string; put it in a list.")
    listed, stacked = as_positions(positions)
    workers = as_workers(model, batch_tokens)
    job = partial(make_items, positions=listed, special=parse_special)

    def items(entries: Iterator[tuple[int, Any, str, str]]) -> Iterator[Item]:
        while chunk := list(islice(entries, BATCH_PROMPTS * workers.count)):
            yield from workers.call(job, chunk)

    size = None
    if isinstance(prompts, Sequence):  # they can be read twice, so find bad ones before the slow part
        ids, labels = (None if column is None else list(column) for column in (ids, labels))  # type: ignore[assignment]
        size = (len(prompts), sum(len(item.picks) for item in items(_entries(prompts, ids, labels))))
    options: dict[str, Any] = {"hooks": hooks, "layers": layers, "dtype": dtype, "stacked": stacked}
    return collect_items(workers, items(_entries(prompts, ids, labels)), path, size, progress, **options)


def _entries(prompts: Iterable, ids: Iterable | None, labels: Iterable | None) -> Iterator[tuple]:
    columns = {"ids": ids, "labels": labels}
    given = {name: iter(column) for name, column in columns.items() if column is not None}
    missing = object()
    for number, prompt in enumerate(prompts):
        own = {name: next(column, missing) for name, column in given.items()}
        if short := [name for name, value in own.items() if value is missing]:
            raise WackError(f"There are fewer {short[0]} than prompts.")
        yield number, prompt, str(own.get("ids", number)), str(own.get("labels", ""))
    if long := [name for name, column in given.items() if next(column, missing) is not missing]:
        raise WackError(f"There are more {long[0]} than prompts.")


@dataclass(frozen=True)
class _Batch:
    first: int  # the number of its first prompt
    items: list[Item]

    @property
    def name(self) -> str:
        picks = [[(name, list(tokens)) for name, tokens in item.picks] for item in self.items]
        content = digest([(item.id, item.label, item.tokens) for item in self.items], picks)
        return f"part-{self.first:010}-{content}.h5"


def _capture(engine: Engine, items: Sequence[Item], names: Sequence[str]) -> dict[str, torch.Tensor]:
    picks = [[tokens for _, tokens in item.picks] for item in items]
    return engine.capture([item.tokens for item in items], picks, names)


def collect_items(
    workers: Workers,
    items: Iterable[Item],
    path: str | os.PathLike[str] | None,
    size: tuple[int, int] | None,  # prompts and rows, if known
    progress: bool,
    *,
    hooks: str | Iterable[str] = DEFAULT_HOOKS,
    layers: int | Iterable[int] | None = None,
    dtype: str | torch.dtype = "float32",
    stacked: bool = False,
    read: Read = _capture,
    stage: str = "Collecting",
) -> Store:
    kind = str(dtype).removeprefix("torch.")
    if kind not in ("float32", "float16"):
        raise WackError(f"A store holds float32 or float16, not {kind}.")
    choice = (
        hooks if isinstance(hooks, str) else list(hooks),
        list(layers) if isinstance(layers, Iterable) else layers,
    )
    names, stored, width = workers.call(partial(_resolve, read=read), choice)
    row_bytes = width * np.dtype(kind).itemsize
    info = {"model": workers.identity, "hooks": stored, "dtype": kind, "stacked": stacked}
    batches = _batches(items, max(1, BATCH_BYTES // (4 * width)))

    scratch = TemporaryDirectory(prefix="wack-lens-") if path is None else None
    target = Path(scratch.name, "store.h5") if scratch else Path(path or "")
    with locked(target):
        if target.exists():
            drop_journal(target)
            return _reopened(target, info, batches)
        with journal(target, digest(info)) as folder:
            if size:
                _check_space(folder, size[1] * row_bytes)
            with bar(stage, size and size[0], "prompts", progress) as shown:
                compute = partial(_compute, read=read, names=names, kind=kind)
                parts, n_prompts = _write_parts(workers, batches, folder, compute, shown)
            content = digest([part.name for part in parts])
            join_parts(target, parts, {**info, "prompts": n_prompts, "content": content})
    store = Store.open(target)
    store._scratch = scratch
    return store


def _resolve(engine: Engine, choice: tuple, read: Read) -> tuple[list[str], list[str], int]:
    """The hook points, what is stored of them, and the numbers in a row. A trial shows that each fires."""
    names = engine.adapter.hook_names(*choice)
    trial = read(engine, [Item("", "", [0, 0], [("last", [1])])], names)
    return names, list(trial), sum(value.numel() for value in trial.values())


def _batches(items: Iterable[Item], max_rows: int) -> Iterator[_Batch]:
    batch, rows, tokens = _Batch(0, []), 0, 0
    for number, item in enumerate(items, 1):
        batch.items.append(item)
        rows, tokens = rows + len(item.picks), tokens + len(item.tokens)
        fullness = max(rows / max_rows, tokens / BATCH_TOKENS, len(batch.items) / BATCH_PROMPTS)
        if fullness >= (2 if item.shares_next else 1):
            yield batch
            batch, rows, tokens = _Batch(number, []), 0, 0
    if batch.items:
        yield batch


def _reopened(path: Path, info: dict[str, Any], batches: Iterable[_Batch]) -> Store:
    store = Store.open(path)
    wanted = {**info, "content": digest([batch.name for batch in batches])}
    if differing := [key for key, value in wanted.items() if store.info[key] != value]:
        store.close()
        what = {"content": "prompts or positions", "stacked": "positions"}.get(differing[0], differing[0])
        raise WackError(f"{path} holds a store that differs in its {what}; remove it or write elsewhere.")
    return store


def _check_space(folder: Path, store_bytes: int) -> None:
    needed = 2 * store_bytes - sum(part.stat().st_size for part in folder.glob("part-*"))
    if needed > (free := shutil.disk_usage(folder).free):
        raise WackError(
            f"The store needs {decimal(needed)} while it is written, and {folder.parent} has "
            f"{decimal(free)} free; choose fewer hooks or layers, or float16."
        )


def _write_parts(
    workers: Workers, batches: Iterable[_Batch], folder: Path, compute: Callable, shown: Any
) -> tuple[list[Path], int]:
    parts: list[Path] = []
    sizes: list[int] = []

    def missing() -> Iterator[_Batch]:
        for batch in batches:
            parts.append(folder / batch.name)
            sizes.append(len(batch.items))
            if parts[-1].exists():
                skip(shown, len(batch.items))
            else:
                yield batch

    writing: Future | None = None
    with ThreadPoolExecutor(1) as writer:  # writes one batch while the next runs
        for batch, activations in workers.map(compute, missing()):
            if writing:
                writing.result()
            writing = writer.submit(write_part, folder / batch.name, _columns(batch), activations)
            shown.update(len(batch.items))
            del activations
        if writing:
            writing.result()
    if not parts:
        raise WackError("There are no prompts to collect.")
    return parts, sum(sizes)


def _columns(batch: _Batch) -> dict[str, Sequence]:
    rows = [
        (number, item.id, item.label, position, -1 if position == "mean" else tokens[0], content)
        for number, item in enumerate(batch.items, batch.first)
        for content in [digest(item.tokens)]
        for position, tokens in item.picks
    ]
    return dict(zip(COLUMNS, zip(*rows, strict=True), strict=True))


def _compute(
    engine: Engine, batch: _Batch, read: Read, names: list[str], kind: str
) -> tuple[_Batch, dict[str, np.ndarray]]:
    stored = {}
    for name, value in read(engine, batch.items, names).items():
        narrow = value.to(getattr(torch, kind))
        if not narrow.sum(dtype=torch.float64).isfinite():
            row = int(narrow.flatten(1).isfinite().all(1).int().argmin())
            columns = _columns(batch)
            where = f"{name} at prompt {columns['prompt'][row]} (id {columns['id'][row]})"
            if value[row].isfinite().all():
                raise WackError(f"{where} reaches {value[row].abs().max():.3g}, past float16; use float32.")
            raise WackError(f"{where} is NaN or infinite.")
        stored[name] = narrow.numpy()
    return batch, stored
