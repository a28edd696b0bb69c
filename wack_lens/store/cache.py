"""`collect_cache`: `run_with_cache` over any number of prompts, streamed to a store."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd
import torch

from wack_lens.engine.core import Engine
from wack_lens.engine.interventions import Intervention, as_interventions, bind, edits_of
from wack_lens.engine.positions import POOLS, Entry, Everywhere, Located, Positions, locate_prompts, pooled
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.store import collection
from wack_lens.store.collection import Item, Size, collect_items
from wack_lens.store.columns import by_id, id_text, label_text, one_column, side_by_side
from wack_lens.store.reader import Store
from wack_lens.workers import as_workers

_PLACES = "places of "  # begins the name of a column of places, beside those of the ids and the labels


def collect_cache(
    model: Any,
    prompts: Iterable[Any],
    path: str | os.PathLike[str] | None = None,
    *,
    hooks: str | Iterable[str] = DEFAULT_HOOKS,
    layers: int | Iterable[int] | None = None,
    positions: Any = "last",
    dtype: str | torch.dtype = "float32",
    ids: Iterable[str] | None = None,
    labels: Iterable[object] | None = None,
    parse_special: bool = True,
    batch_tokens: int | None = None,
    progress: bool = False,
    pool: str | Mapping[str, str] = "last",
    interventions: Intervention | Iterable[Intervention] | None = None,
) -> Store:
    """Collects what `model.run_with_cache(prompt)` gives for any number of prompts, and writes it to disk.

    Parameters
    ----------
    model
        A hooked model, a Hugging Face model, or `Workers`.
    prompts
        A string gets the model's own BOS, a list of messages its chat template, and a list of token ids
        nothing.
    positions
        "last", "mean" (without BOS), a token index, a list of those, or "all". It may also name places:
        `{"subject": [...]}` has for each prompt a substring, a (start, end) tuple of characters, or token
        indices.
    pool
        Which of a place's tokens count: the "first", the "last" or their "mean". A mapping gives one for each
        name.
    ids
        A name for each prompt, stored beside its rows. By default, its number.
    labels
        A label for each prompt, stored beside its rows.
    parse_special
        False keeps text such as `<|endoftext|>` from becoming a special token.
    path
        The store's file. Without one, the store is deleted when it closes. With one, the same call resumes
        after a crash and reopens a finished store. A store of anything else is an error, and is left as it
        is.
    hooks
        The hook points to read. A short name such as "resid_post" stands for that hook point in each of
        `layers`.
    layers
        By default, all.
    dtype
        How states are stored: "float32" or "float16".
    batch_tokens
        The tokens in one forward pass. By default that follows from the free memory.
    progress
        Whether to show a progress bar.
    interventions
        Edits that are made in every prompt. The stored states are those after them.

    Returns
    -------
    Store
        The prompts' states, in their order.

    Examples
    --------
    >>> store = collect_cache(model, ["Paris is in", "Rome is in"], hooks="resid_post")
    >>> store["resid_post", 5].shape
    """
    wanted, edits = Positions.parse(positions), as_interventions(interventions)
    pools = {name: pool if isinstance(pool, str) else pool.get(name, "last") for name in wanted.columns}
    if unknown := set(pools.values()) - set(POOLS):
        raise WackError(f"pool is one of {', '.join(POOLS)}, not {min(unknown)!r}.")
    columns = _columns(one_column(prompts, "prompts"), ids, labels, wanted)
    if edits or isinstance(prompts, Sized):  # they can be read twice, so find bad ones before the slow part
        prompts = list(prompts)
        columns = {name: c if isinstance(c, Everywhere) else list(c) for name, c in columns.items()}
    workers = as_workers(model, batch_tokens)
    bound = []
    if edits:
        bound = workers.call(partial(_bind, edits, parse_special), list(side_by_side(prompts, columns)))
    job = partial(_items, names=wanted.names, pools=pools, special=parse_special, bound=bound)

    def items() -> Iterator[Item]:
        entries = side_by_side(prompts, columns)
        # In half precision a batch leaves its own rounding on its states. If the prompts came class by class,
        # a probe could learn the class from that.
        if workers.identity["dtype"] != "float32":
            entries = iter(shuffled(entries, "batch", name=lambda entry: str(entry[0])))
        while chunk := list(islice(entries, collection.BATCH_PROMPTS * workers.count)):
            yield from workers.call(job, chunk)

    options: dict[str, Any] = {"hooks": hooks, "layers": layers, "dtype": dtype, "stacked": wanted.stacked}
    size = Size.of(items()) if isinstance(prompts, list) else None
    return collect_items(workers, items(), path, size, progress, interventions=bound, **options)


def _columns(prompts: Any, ids: Any, labels: Any, wanted: Positions) -> dict[str, Iterable[Any]]:
    """Returns the named places, the ids and the labels, each with a value for every prompt in order."""
    columns = {_PLACES + name: places for name, places in wanted.columns.items()}
    if ids is not None:
        columns["ids"] = one_column(ids, "ids")
    are_series = isinstance(prompts, pd.Series) and isinstance(labels, pd.Series)
    beside = are_series and labels.index.equals(prompts.index)
    if isinstance(labels, Mapping) or (isinstance(labels, pd.Series) and ids is not None and not beside):
        if ids is None and not isinstance(prompts, Sized):
            raise WackError("Labels by id need `ids`.")
        columns["ids"] = names = list(map(id_text, range(len(prompts)) if ids is None else ids))
        labels = by_id(labels, names, "labels")
    elif are_series and not beside:
        labels = by_id(labels.to_dict(), list(map(id_text, prompts.index)), "labels")
    if labels is not None:
        columns["labels"] = labels if isinstance(labels, str) else one_column(labels, "labels")
    return columns


def _located(engine: Engine, entries: Sequence[Entry], special: bool) -> list[Located]:
    placed = [
        (number, prompt, {key.removeprefix(_PLACES): v for key, v in row.items() if key.startswith(_PLACES)})
        for number, prompt, row in entries
    ]
    prompts = locate_prompts(engine.tokens, placed, special)
    for prompt in prompts:
        engine.check(prompt.tokens, prompt.name)
    return prompts


def _bind(
    edits: Sequence[Intervention], special: bool, engine: Engine, entries: list[Entry]
) -> list[Intervention]:
    return bind(engine, edits, _located(engine, entries, special))


def _items(
    engine: Engine,
    entries: Sequence[Entry],
    names: Sequence[str | int],
    pools: Mapping[Any, str],
    special: bool,
    bound: Sequence[Intervention],
) -> list[Item]:
    items = []
    for (number, _, row), prompt in zip(entries, _located(engine, entries, special), strict=True):
        picks = [(str(name), pooled(prompt.indices(name), pools.get(name, "mean"))) for name in names]
        if names == ["all"] and not pools:
            picks = [("all", [index]) for index in picks[0][1]]
        id, label = id_text(row.get("ids", number)), label_text(row.get("labels"))
        text = prompt.prompt.text if prompt.prompt else None
        items.append(Item(number, id, label, prompt.tokens, picks, text=text, edits=edits_of(bound, prompt)))
    return items
