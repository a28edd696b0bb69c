"""Collecting items into a store, in batches that survive a crash."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from rich.filesize import decimal

from wack_lens.engine.capture import LOGPROBS, ScoredPicks
from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Edits, Intervention
from wack_lens.errors import WackError
from wack_lens.files import drop_journal, journal, locked
from wack_lens.hashing import digest
from wack_lens.models.hook_names import as_layers, has_key_axis
from wack_lens.models.identity import difference, model_key
from wack_lens.progress import bar, skip
from wack_lens.store.reader import Store
from wack_lens.store.writer import join_parts, write_part
from wack_lens.workers import Workers

# A batch ends at whichever comes first. They are fixed for a machine, so that a resumed run cuts alike.
BATCH_BYTES = 128 * 2**20  # on a CPU; a GPU needs more to be busy, and gets a 32nd of the host's memory
BATCH_PROMPTS = 512
BATCH_TOKENS = 65_536


@dataclass(frozen=True)
class Item:
    """One prompt as tokens, with the rows to store for it and any edits to apply while it runs."""

    number: int  # its place in the store, whatever the order in which items are computed
    id: str
    label: str
    tokens: list[int]
    picks: Sequence[tuple[str, Sequence[int]]]  # a row each: its position's name, and the tokens it averages
    text: str | None = None  # None if only its tokens are known
    edits: Edits = field(default_factory=dict)
    subject: str | None = None  # of a labelled row, which the store records; "" if the row has none
    # Named groups of tokens. The store keeps each one's summed log-probability and its number of tokens.
    scored: Mapping[str, Sequence[int]] = field(default_factory=dict)


class Size(NamedTuple):
    """The number of prompts to collect, the number of rows that they give, and the longest one's tokens."""

    prompts: int
    rows: int
    longest: int

    @classmethod
    def of(cls, items: Iterable[Item]) -> "Size":
        sizes = [(len(item.picks), len(item.tokens)) for item in items]
        return cls(len(sizes), sum(rows for rows, _ in sizes), max((n for _, n in sizes), default=0))


class _Layout(NamedTuple):
    """What a trial pass shows of the hook points."""

    names: list[str]
    stored: list[str]
    fixed: int  # numbers in a row
    per_key: int  # and more for each token of the longest prompt, in attention patterns
    batch_bytes: int

    def numbers(self, rows: int, longest: int) -> int:
        return rows * (self.fixed + self.per_key * longest)


def _in_order(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=lambda item: item.number)


def _part_name(batch: Sequence[Item]) -> str:
    return f"part-{digest([(item.number, _content(item), item.scored, item.subject) for item in batch])}.h5"


def _content(item: Item) -> str:
    picks = [(name, list(tokens)) for name, tokens in item.picks]
    return digest(item.id, item.label, item.tokens, picks, [(at, len(e)) for at, e in item.edits.items()])


def _whole_content(contents: Mapping[int, str]) -> str:
    return digest([contents[number] for number in sorted(contents)])


def collect_items(
    workers: Workers,
    items: Iterable[Item],
    path: str | os.PathLike[str] | None,
    size: Size | None,  # if it is known
    progress: bool,
    *,
    hooks: str | Iterable[str],
    layers: int | Iterable[int] | None,
    dtype: str | torch.dtype,
    stacked: bool,
    interventions: Sequence[Intervention],
    stage: str = "Collecting",
) -> Store:
    """Collects the items into the store at `path`, or into a temporary one. A finished store is reopened."""
    kind = str(dtype).removeprefix("torch.")
    if kind not in ("float32", "float16"):
        raise WackError(f"A store holds float32 or float16, not {kind}.")
    identity = workers.identity
    choice = (hooks if isinstance(hooks, str) else list(hooks), as_layers(layers, identity["n_layers"]))
    layout = workers.call(_layout, choice)
    edits = [bound.record for bound in interventions]
    options = {"hooks": layout.stored, "dtype": kind, "stacked": stacked, "interventions": edits}

    scratch = TemporaryDirectory(prefix="wack-lens-") if path is None else None
    target = Path(scratch.name, "store.h5") if scratch else Path(path or "")
    with locked(target):
        if target.exists():
            drop_journal(target)
            return _reopened(target, identity, options, items)
        # A mean ablation's value follows from all the prompts, so its batches are valid only with it.
        shifts = [bound.shift.tolist() for bound in interventions if bound.shift is not None]
        with journal(target, digest(model_key(identity), options, shifts)) as folder:
            if size:
                whole = layout.numbers(size.rows, size.longest) * np.dtype(kind).itemsize
                written = sum(part.stat().st_size for part in folder.glob("part-*"))
                check_space(target.parent, 2 * whole - written, "While it is written, the store needs")
            with bar(stage, size.prompts if size else None, "prompts", progress) as shown:
                compute = partial(_compute, names=layout.names, kind=kind)
                parts, contents = _write_parts(workers, _batches(items, layout), folder, compute, shown)
            summary = {"prompts": len(contents), "content": _whole_content(contents)}
            join_parts(target, parts, {"model": identity, **options, **summary})
    store = Store.open(target)
    store._scratch = scratch
    return store


def _layout(engine: Engine, choice: tuple) -> _Layout:
    """Runs a trial pass to learn the hook points' sizes. It also shows that each of them fires."""
    names = engine.adapter.hook_names(*choice)
    trial = engine.capture([[0, 0]], [[[1]]], names)
    per_key = sum(value.numel() // 2 for name, value in trial.items() if has_key_axis(name))
    fixed = sum(value.numel() for value in trial.values()) - 2 * per_key
    on_cpu = engine.adapter.device.type == "cpu"
    batch_bytes = BATCH_BYTES if on_cpu else max(BATCH_BYTES, psutil.virtual_memory().total // 32)
    return _Layout(names, list(trial), fixed, per_key, batch_bytes)


def _batches(items: Iterable[Item], layout: _Layout) -> Iterator[list[Item]]:
    """Cuts the items into batches, each of which ends at the limit on its bytes, tokens or prompts."""
    batch, rows, tokens, longest = list[Item](), 0, 0, 0
    for item in items:
        # Patterns are padded to the longest prompt, so one long prompt can swell a batch many times over.
        if batch and 4 * layout.numbers(rows, len(item.tokens)) > 2 * layout.batch_bytes:
            yield _in_order(batch)
            batch, rows, tokens, longest = [], 0, 0, 0
        batch.append(item)
        rows, tokens = rows + len(item.picks), tokens + len(item.tokens)
        longest = max(longest, len(item.tokens))
        memory = 4 * layout.numbers(rows, longest) / layout.batch_bytes
        if max(memory, tokens / BATCH_TOKENS, len(batch) / BATCH_PROMPTS) >= 1:
            yield _in_order(batch)
            batch, rows, tokens, longest = [], 0, 0, 0
    if batch:
        yield _in_order(batch)


def _reopened(path: Path, identity: dict[str, Any], options: dict[str, Any], items: Iterable[Item]) -> Store:
    """Opens a finished store, and raises unless it was made from this model, these options and items."""
    store = Store.open(path)
    reason = difference(store.info["model"], identity, exact=True)
    differing = [f"model: this one {reason}"] if reason else []
    differing += [key for key, value in options.items() if store.info.get(key, []) != value]
    if not (differing or _holds(store, items)):
        differing = ["prompts or positions"]
    if differing:
        store.close()
        what = "positions" if differing[0] == "stacked" else differing[0]
        raise WackError(f"{path} holds a store that differs in its {what}; remove it or write elsewhere.")
    return store


def _holds(store: Store, items: Iterable[Item]) -> bool:
    """Returns whether the store was made of these items: by their digest if it has one, else row by row."""
    if "content" in store.info:
        return store.info["content"] == _whole_content({item.number: _content(item) for item in items})
    wanted = _columns(_in_order(items))
    return all(store.rows[name].tolist() == list(column) for name, column in wanted.items())


def numbers_per_row(workers: Workers, hooks: Sequence[str], layers: Sequence[int] | None) -> int:
    """Returns how many numbers a store holds for one position, without counting attention patterns."""
    return workers.call(_layout, (hooks, layers)).fixed


def check_space(folder: Path, needed: int, what: str) -> None:
    """Raises unless the folder's disk has `needed` bytes free. `what` begins the message."""
    if needed > (free := shutil.disk_usage(folder).free):
        raise WackError(
            f"{what} {decimal(needed)}, and {folder} has {decimal(free)} free; "
            "choose fewer hooks or layers, or float16."
        )


def _write_parts(
    workers: Workers, batches: Iterable[list[Item]], folder: Path, compute: Callable, shown: Any
) -> tuple[list[Path], dict[int, str]]:
    """Writes the batches that `folder` lacks. Returns the files of all of them, and each item's digest."""
    parts: list[Path] = []
    contents: dict[int, str] = {}

    def missing() -> Iterator[list[Item]]:
        for batch in batches:
            parts.append(folder / _part_name(batch))
            contents.update((item.number, _content(item)) for item in batch)
            if parts[-1].exists():
                skip(shown, len(batch))
            else:
                yield batch

    writing: Future | None = None
    with ThreadPoolExecutor(1) as writer:  # writes one batch while the next runs
        for batch, columns, activations in workers.map(compute, missing()):
            if writing:
                writing.result()
            writing = writer.submit(write_part, folder / _part_name(batch), columns, activations)
            shown.update(len(batch))
            del activations
        if writing:
            writing.result()
    if not parts:
        raise WackError("There are no prompts to collect.")
    return parts, contents


def _columns(batch: Sequence[Item]) -> dict[str, Sequence]:
    rows = []
    for item in batch:
        content = digest(item.tokens)
        for position, tokens in item.picks:
            token = -1 if position == "mean" or len(tokens) > 1 else tokens[0]
            rows.append((item.number, item.id, item.label, position, token, content))
    names = ("prompt", "id", "label", "position", "token", "content")
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def _texts(engine: Engine, items: Sequence[Item]) -> dict[str, Sequence]:
    """Returns the columns `text`, each row's own tokens, and `prompt_text`, on a prompt's first row.

    A NUL is replaced, since HDF5's text cannot hold one.
    """

    @cache
    def spelled(*tokens: int) -> str:
        return engine.tokens.decode(tokens) if engine.adapter.model.tokenizer else ""

    rows = []
    for item in items:
        whole = spelled(*item.tokens) if item.text is None else item.text
        for row, (position, tokens) in enumerate(item.picks):
            own = "" if position == "mean" else spelled(*(item.tokens[index] for index in tokens))
            rows.append((own, "" if row else whole))
    columns = ([text.replace("\0", "\ufffd") for text in column] for column in zip(*rows, strict=True))
    return dict(zip(("text", "prompt_text"), columns, strict=True))


def _compute(
    engine: Engine, batch: list[Item], names: list[str], kind: str
) -> tuple[list[Item], dict[str, Sequence], dict[str, np.ndarray]]:
    picks = [ScoredPicks([at for _, at in item.picks], [*item.scored.values()]) for item in batch]
    prompts, edits = [item.tokens for item in batch], [item.edits for item in batch]
    found = engine.capture(prompts, picks, [*names, LOGPROBS] if batch[0].scored else names, edits)
    return batch, *_as_stored(engine, batch, found, kind)


def write_items(
    engine: Engine, items: list[Item], found: dict[str, torch.Tensor], path: Path, kind: str, model: Any
) -> None:
    """Writes a store of items whose states and LOGPROBS are at hand. `model` is the model's identity."""
    columns, stored = _as_stored(engine, items, found, kind)
    info = {"model": model, "hooks": list(stored), "dtype": kind, "stacked": True, "interventions": []}
    write_part(path, columns, stored, info | {"prompts": len(items)})


def _as_stored(
    engine: Engine, batch: list[Item], found: dict[str, torch.Tensor], kind: str
) -> tuple[dict[str, Sequence], dict[str, np.ndarray]]:
    """Returns a batch's columns, and its states in the store's dtype. Raises if one is not finite there."""
    stored, columns = {}, _columns(batch) | _texts(engine, batch)
    if LOGPROBS in found:
        by_row = [item for item in batch for _ in item.picks]
        columns["subject"] = [item.subject for item in by_row]
        for name, logprobs in zip(by_row[0].scored, found.pop(LOGPROBS).T.tolist(), strict=True):
            columns[f"{name}_logprob"] = logprobs
            columns[f"{name}_tokens"] = [len(item.scored[name]) for item in by_row]
    for name, value in found.items():
        narrow = value.to(getattr(torch, kind))
        if not torch.stack(narrow.aminmax()).isfinite().all():
            row = int(narrow.flatten(1).isfinite().all(1).int().argmin())
            where = f"{name} at prompt {columns['prompt'][row]} (id {columns['id'][row]})"
            if value[row].isfinite().all():
                raise WackError(f"{where} reaches {value[row].abs().max():.3g}, past float16; use float32.")
            raise WackError(f"{where} is NaN or infinite.")
        stored[name] = narrow.numpy()
    return columns, stored
