"""Three ways to turn a forest into forward passes: packed, padded, and one prompt at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import DynamicCache

from wack_lens.engine.forest import NONE, Forest, pack, split_runs
from wack_lens.models.adapter import Adapter
from wack_lens.models.devices import upload

# Tokens in a row. Each token of a decode step brings a question's keys along, so those rows are narrow.
# A CPU pays for every masked score, and a GPU more for gathering keys.
# A "run" is a piece of one prompt that is long enough to fill a pass of its own, and so needs no tree mask.
_NARROW, _WIDE = {"prefill": 16, "decode": 4, "run": 192}, {"prefill": 32, "decode": 8, "run": 1024}
_CPU_CACHE_BYTES = 2**20

NewKeys = Float[Tensor, "row query head d_head"]
RowKeys = Float[Tensor, "row head key d_head"]


@dataclass(frozen=True)
class Pass:
    """One forward pass: the node at each position, and the model's other inputs."""

    nodes: Int[np.ndarray, "batch pos"]
    keys: Int[np.ndarray, "batch key"]
    inputs: dict[str, Any]


class Path(Protocol):
    """A way to run the nodes of a forest through the model."""

    adapter: Adapter
    forest: Forest

    def passes(self, tips: Sequence[int]) -> Iterator[Pass]:
        """Yields the passes that compute `tips`, and those of their ancestors that are not computed yet."""


class KeyPool(DynamicCache):
    """Keys and values with one slot per node, which each row of a batch reads by index.

    A layer writes before it reads, so a row also sees nodes that other rows compute in the same pass.
    """

    is_packed = True

    def __init__(self) -> None:
        super().__init__()
        self._slots: dict[tuple[int, str], Float[Tensor, "slot head d_head"]] = {}

    def aim(
        self, start: int, stop: int, capacity: int, keys: Int[np.ndarray, "row key"], is_run: bool
    ) -> None:
        """Prepares a pass that writes the slots from `start` to `stop`, and reads those in `keys`.

        `is_run` says that the pass is one row, whose queries are the last of its keys, in order.
        """
        self._start, self._stop, self._capacity = start, stop, capacity
        self._keys, self.is_run = keys, is_run
        self._indices: dict[tuple[torch.device, int], Tensor] = {}  # layers may differ in device and heads

    def update(self, keys: Tensor, values: Tensor, layer: int, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Stores a layer's new keys and values and returns each row's, for Hugging Face's attention."""
        self.write(layer, keys.transpose(1, 2), values.transpose(1, 2))
        return self.read(layer, slice(None))

    def write(self, layer: int, keys: NewKeys, values: NewKeys) -> None:
        for name, new in (("keys", keys), ("values", values)):
            slots = self._slots.get((layer, name))
            if slots is None or len(slots) < self._capacity:
                grown = new.new_empty(self._capacity * 3 // 2, *new.shape[2:])
                if slots is not None:
                    grown[: self._start] = slots[: self._start]
                slots = self._slots[layer, name] = grown
            slots[self._start : self._stop] = new.flatten(0, 1)[: self._stop - self._start]

    def read(self, layer: int, rows: slice) -> tuple[RowKeys, RowKeys]:
        pools = self._slots[layer, "keys"], self._slots[layer, "values"]
        device, n_heads = pools[0].device, pools[0].shape[1]
        if (device, n_heads) not in self._indices:
            # Each head is gathered on its own, so that its keys lie side by side, as attention reads them.
            heads = torch.arange(n_heads, device=device)[:, None]
            self._indices[device, n_heads] = upload(self._keys, device)[:, None] * n_heads + heads
        index = self._indices[device, n_heads][rows]
        keys, values = (nn.functional.embedding(index, pool.flatten(0, 1)) for pool in pools)
        return keys, values

    def keep_only(self, slots: Sequence[int]) -> None:
        """Moves these slots to the front, in this order."""
        for pool in self._slots.values():
            pool[: len(slots)] = pool[upload(np.array(slots, dtype=np.int64), pool.device)]

    def chunks(self, layer: int) -> list[slice]:
        """Returns the rows to read at a time. On a CPU, their keys must fit in its cache."""
        pool, (rows, keys) = self._slots[layer, "keys"], self._keys.shape
        size = max(1, _CPU_CACHE_BYTES // (keys * pool[0].nbytes)) if pool.device.type == "cpu" else rows
        return [slice(start, start + size) for start in range(0, rows, size)]


class Packed:
    """The packed path: every distinct token is computed once, under a tree mask."""

    def __init__(self, adapter: Adapter, pool: KeyPool, tokens_per_pass: int, wide: bool = False) -> None:
        self.adapter, self.forest = adapter, Forest()
        self._widths = _WIDE if wide or adapter.device.type != "cpu" else _NARROW
        self._pool, self._limit = pool, tokens_per_pass
        self.prompts: list[list[int]] = []  # those whose keys are worth keeping for a later wave

    def keep_latest(self, limit: int) -> None:
        """Frees the slots of all nodes but about `limit`, which are those of the latest `prompts`."""
        old, self.forest, kept = self.forest, Forest(), []
        slots: dict[int, int] = {}  # by a node's new number, its old one
        for prompt in reversed(self.prompts):
            if len(slots) < limit and (line := old.insert(prompt))[-1] < old.computed:
                slots.update(zip(self.forest.insert(prompt), line, strict=True))
                kept.append(prompt)
        self._pool.keep_only(list(slots.values()))
        self.forest.computed, self.prompts = len(slots), kept[::-1]

    def passes(self, tips: Sequence[int]) -> Iterator[Pass]:
        forest = self.forest
        pending, depth = np.arange(forest.computed, len(forest)), np.array(forest.depth)
        forest.computed = len(forest)
        for stretch, is_run in split_runs(forest, pending, self._widths["run"]):
            # A mask grows with depth, as do the scores where a hook needs them, so deep passes are shorter.
            deepest, reach = int(depth[stretch].max()) + 1, 8192 if is_run else 512
            limit = max(1, self._limit * reach // max(reach, deepest))
            width = self._widths["decode" if len(pending) == len(tips) else "prefill"]
            width *= 1 + deepest // 256  # long prefixes are cheaper to read in fewer, wider rows
            if len(pending) == len(tips):  # but not if they are all different
                width = min(width, max(1, round(len(stretch) * deepest / len(forest))))
            # A run's passes are full, but for the first: the attention kernel is faster on many queries.
            cuts = range(len(stretch) % limit or limit, len(stretch), limit)
            for nodes in np.array_split(stretch, list(cuts) if is_run else len(cuts) + 1):
                if is_run:
                    queries, keys = nodes[None], forest.paths(nodes[-1:])
                    mask = self.adapter.causal_mask(len(nodes), keys.size)
                else:
                    rows = pack(forest, nodes, width)
                    queries, keys, mask = rows.queries, rows.keys, self.adapter.tree_mask(rows.visible)
                self._pool.aim(nodes[0], nodes[-1] + 1, len(forest), keys, is_run)
                inputs = {"attention_mask": mask, "position_ids": upload(depth[queries], mask.device)}
                yield Pass(queries, keys, {**inputs, "past_key_values": self._pool})


class Padded:
    """The padded path: a left-padded batch with the model's own cache. Later calls add one token."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.forest = adapter, Forest()
        self._row_of: dict[int, int] = {}
        self._cache: Any = None
        self._mask = torch.empty(0)

    def passes(self, tips: Sequence[int]) -> Iterator[Pass]:
        adapter = self.adapter
        lines = self.forest.paths(np.array(tips))
        if self._row_of:
            parents = [self._row_of[self.forest.parent[tip]] for tip in tips]
            rows = upload(parents, adapter.device)
            self._mask, inputs = adapter.continue_rows(self._cache, self._mask, rows)
            nodes = lines[:, -1:]
        else:
            self._cache = adapter.new_cache(len(tips))
            self._mask = upload(lines != NONE, adapter.device).long()
            inputs = {"attention_mask": self._mask, "past_key_values": self._cache}
            nodes = lines
        self._row_of = {tip: row for row, tip in enumerate(tips)}
        yield Pass(nodes, lines, inputs)


class Single:
    """The single path, with no batch, mask or cache. It suits any model, and is the trial's reference."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.forest = adapter, Forest()

    def passes(self, tips: Sequence[int]) -> Iterator[Pass]:
        for tip in tips:
            line = self.forest.paths(np.array([tip]))
            yield Pass(line, line, {})
