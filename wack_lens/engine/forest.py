"""Planning, which needs no model: a trie of tokens, and how it is cut into waves and rows."""

from array import array
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Int

NONE = -1  # the parent of a first token, and the node of a padded position


class Forest:
    """A trie of prompts. Each distinct token is one node, whose number is higher than its parent's."""

    def __init__(self) -> None:
        # Arrays, since every pass turns them into NumPy's, which takes a list some milliseconds.
        self.token, self.parent, self.depth = array("q"), array("q"), array("q")
        self.computed = 0  # the packed path holds the keys of this many nodes, the first ones
        self.marks: dict[int, Hashable] = {}  # what sets a node apart from the plain token, such as edits
        self._children: dict[tuple[int, int, Hashable], int] = {}

    def __len__(self) -> int:
        return len(self.token)

    def grow(self, parent: int, token: int, mark: Hashable = None) -> int:
        """Adds a node for `token` after `parent`, even if there is one already, and returns it."""
        node = len(self.token)
        self.token.append(token)
        self.parent.append(parent)
        self.depth.append(0 if parent == NONE else self.depth[parent] + 1)
        if mark:
            self.marks[node] = mark
        return node

    def copy(self, node: int) -> int:
        """Adds a second node like this one, with the same parent, and returns it."""
        return self.grow(self.parent[node], self.token[node], self.marks.get(node))

    def insert(self, tokens: Sequence[int], marks: Mapping[int, Hashable] | None = None) -> list[int]:
        """Adds a prompt and returns its nodes, sharing those already present. `marks` are by token index."""
        line, node, marks = [], NONE, marks or {}
        for index, token in enumerate(tokens):
            key = (node, token, marks.get(index) or None)
            child = self._children.get(key)
            if child is None:
                child = self._children[key] = self.grow(*key)
            line.append(node := child)
        return line

    def prune(self, size: int) -> None:
        """Forgets all but the first `size` nodes."""
        for node in range(size, len(self)):
            self._children.pop((self.parent[node], self.token[node], self.marks.pop(node, None)), None)
        del self.token[size:], self.parent[size:], self.depth[size:]
        self.computed = min(self.computed, size)

    def paths(self, nodes: Int[np.ndarray, " node"]) -> Int[np.ndarray, "node depth"]:
        """Returns each node's ancestors from the root down, and then itself, padded on the left with NONE."""
        parent = np.append(self.parent, NONE)  # so that the parent of NONE is NONE
        lines = np.empty((np.array(self.depth)[nodes].max() + 1, len(nodes)), dtype=np.int64)
        lines[-1] = nodes
        for step in range(len(lines) - 1, 0, -1):
            lines[step - 1] = parent[lines[step]]
        return np.ascontiguousarray(lines.T)  # the tokens inherit this layout, and some models need it


@dataclass(frozen=True)
class PackedRows:
    """Nodes laid out as a batch. The last row is filled up by repeating the last node."""

    queries: Int[np.ndarray, "row query"]
    keys: Int[np.ndarray, "row key"]
    visible: Bool[np.ndarray, "row query key"]


def pack(forest: Forest, nodes: Int[np.ndarray, " node"], width: int) -> PackedRows:
    """Lays `nodes` out in rows of at most `width`. A row's keys are the ancestors of its own nodes.

    Attention therefore costs each token its depth plus the width, however large the batch is.
    """
    n_rows = -(-len(nodes) // width)
    width = -(-len(nodes) // n_rows)
    queries = np.pad(nodes, (0, n_rows * width - len(nodes)), mode="edge").reshape(n_rows, width)
    lines = forest.paths(queries.ravel()).reshape(n_rows, width, -1)
    lines = np.where(lines == NONE, queries[..., None], lines)
    found = [_distinct(line, len(forest)) for line in lines]
    n_keys, column = max(map(len, found)), np.empty(len(forest), dtype=np.int64)
    keys = np.empty((n_rows, n_keys), dtype=np.int64)
    visible = np.zeros((n_rows, width, n_keys), dtype=bool)
    for row, unique in enumerate(found):
        keys[row, : len(unique)], keys[row, len(unique) :] = unique, unique[0]
        column[unique] = np.arange(len(unique))
        visible[row, np.arange(width)[:, None], column[lines[row]]] = True
    return PackedRows(queries, keys, visible)


def _distinct(nodes: Int[np.ndarray, "..."], size: int) -> Int[np.ndarray, " node"]:
    """Returns what `np.unique` does for numbers below `size`, without the cost of sorting them."""
    seen = np.zeros(size, dtype=bool)
    seen[nodes] = True
    return np.flatnonzero(seen)


def split_runs(
    forest: Forest, nodes: Int[np.ndarray, " node"], shortest: int
) -> Iterator[tuple[Int[np.ndarray, " node"], bool]]:
    """Cuts consecutive `nodes` into runs and the stretches between them, and yields which is which.

    A run is at least `shortest` nodes of which each is the child of the one before: a piece of one prompt.
    """
    edges = np.flatnonzero(np.r_[True, np.array(forest.parent)[nodes[1:]] != nodes[:-1], True])
    runs = {int(edges[at]): int(edges[at + 1]) for at in np.flatnonzero(np.diff(edges) >= shortest)}
    for start, stop in pairwise(sorted({0, *runs, *runs.values(), len(nodes)})):
        yield nodes[start:stop], start in runs


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Returns the length of the prefix that two prompts share."""
    differing = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def tree_waves(prompts: Sequence[Sequence[int]], extra: Sequence[int], limit: int) -> Iterator[list[int]]:
    """Yields waves of prompts that share prefixes, of about `limit` nodes with their `extra`."""
    order = sorted(range(len(prompts)), key=lambda index: list(prompts[index]))
    shared = [0, *(shared_length(prompts[before], prompts[index]) for before, index in pairwise(order))]
    costs = [len(prompts[index]) + extra[index] - saved for index, saved in zip(order, shared, strict=False)]
    total = sum(costs)
    even = total / max(1, -(-total // limit))  # even waves: a small last one would waste its decode steps
    wave: list[int] = []
    size = 0
    for index, cost in zip(order, costs, strict=True):
        wave.append(index)
        size += cost
        if size >= even:
            yield wave
            wave, size = [], 0
    if wave:
        yield wave


def padded_waves(prompts: Sequence[Sequence[int]], copies: Sequence[int], limit: int) -> Iterator[list[int]]:
    """Yields waves of prompts of similar length, with at most `limit` padded tokens or else one prompt."""
    wave: list[int] = []
    rows = 0
    for index in sorted(range(len(prompts)), key=lambda index: len(prompts[index])):
        if wave and (rows + copies[index]) * len(prompts[index]) > limit:
            yield wave
            wave, rows = [], 0
        wave.append(index)
        rows += copies[index]
    if wave:
        yield wave
