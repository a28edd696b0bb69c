"""What to collect from one prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from wack_lens.engine.edits import Edits


@dataclass(frozen=True)
class Item:
    """One prompt as tokens, with the rows to store for it and any edits to apply while it runs."""

    id: str
    label: str
    tokens: list[int]
    picks: Sequence[tuple[str, Sequence[int]]]  # a row each: its position's name, and the tokens it averages
    text: str | None = None  # None if only its tokens are known
    edits: Edits = field(default_factory=dict)
    subject: str | None = None  # of a labelled row, which the store records; "" if the row has none
    # Named groups of tokens. The store keeps each one's summed log-probability and its number of tokens.
    scored: Mapping[str, Sequence[int]] = field(default_factory=dict)
