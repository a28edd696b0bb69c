"""One split of all questions, whatever their label or setting, shared by detector, steering and router."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Int

from wack_lens.hashing import uniform
from wack_lens.labels.rows import LabelRow
from wack_lens.store.reading import Store

Side = Literal["train", "validation", "test"]


def side_of(id: str, seed: int) -> Side:
    draw = uniform(seed, "side", id.partition("/")[0])  # "id/..." is another example of the same question
    return "train" if draw < 0.5 else "validation" if draw < 0.7 else "test"


def on_side(rows: Iterable[LabelRow], side: Side, seed: int) -> list[LabelRow]:
    return [row for row in rows if side_of(row.id, seed) == side]


def store_index(store: Store, rows: Sequence[LabelRow], position: str) -> Int[np.ndarray, " row"]:
    held = store.rows[store.rows["position"] == position]
    where = dict(zip(held["id"], held.index, strict=True))
    return np.array([where[row.id] for row in rows], dtype=np.int64)
