"""One split of all questions, whatever their label or setting, shared by detector, steering and router."""

from collections.abc import Iterable
from typing import Literal

from wack_lens.hashing import uniform
from wack_lens.labels.rows import LabelRow

Side = Literal["train", "validation", "test"]


def side_of(id: str, seed: int) -> Side:
    draw = uniform(seed, "side", id.partition("/")[0])  # "id/..." is another example of the same question
    return "train" if draw < 0.5 else "validation" if draw < 0.7 else "test"


def on_side(rows: Iterable[LabelRow], side: Side, seed: int) -> list[LabelRow]:
    return [row for row in rows if side_of(row.id, seed) == side]
