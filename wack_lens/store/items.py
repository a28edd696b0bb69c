"""What to collect from one prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from wack_lens.engine.edits import Edits
from wack_lens.engine.tracing import Bounds


@dataclass(frozen=True)
class Item:
    id: str
    label: str
    tokens: list[int]
    picks: Sequence[tuple[str, Sequence[int]]]  # a row each: its position's name, and the tokens it averages
    bounds: Bounds | None = None  # for an answer behind its context
    shares_next: bool = False  # the next item has the same long context, so a batch would rather not end here
    text: str | None = None  # None if only its tokens are known
    edits: Edits = field(default_factory=dict)
