"""What to collect from one prompt, and how users' prompts and positions become that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from wack_lens.engine.core import Engine
from wack_lens.engine.tracing import Bounds
from wack_lens.errors import WackError

Position = str | int


@dataclass(frozen=True)
class Item:
    id: str
    label: str
    tokens: list[int]
    picks: Sequence[tuple[str, Sequence[int]]]  # a row each: its position's name, and the tokens it averages
    bounds: Bounds | None = None  # for an answer behind its context
    shares_next: bool = False  # the next item has the same long context, so a batch would rather not end here


def as_positions(positions: Position | Iterable[Position]) -> tuple[list[Position], bool]:
    """The positions as a list, and whether they form an axis of their own."""
    stacked = not isinstance(positions, str | Integral)
    given: list[Any] = list(positions) if stacked else [positions]  # type: ignore[arg-type]
    listed = [position if isinstance(position, str) else int(position) for position in given]
    if listed == ["all"]:
        return listed, False
    named = {position for position in listed if isinstance(position, str)}
    if not listed or named - {"last", "mean"} or len(set(listed)) < len(listed):
        raise WackError(
            f"positions is 'all', or one or more of 'last', 'mean' and token indices, not {positions!r}."
        )
    return listed, stacked


def make_items(
    engine: Engine, entries: Sequence[tuple[int, Any, str, str]], positions: Sequence[Position], special: bool
) -> list[Item]:
    """`entries` are each prompt's number, its text or token ids, its id and its label."""
    encoded = iter(engine.tokens.encode([p for _, p, _, _ in entries if isinstance(p, str)], special=special))
    items = []
    for number, prompt, id, label in entries:
        tokens = next(encoded) if isinstance(prompt, str) else _token_ids(prompt, number)
        engine.check(tokens, f"Prompt {number}")
        picks = [pick for position in positions for pick in _picks(position, tokens, engine, number)]
        items.append(Item(id, label, tokens, picks))
    return items


def _token_ids(prompt: Any, number: int) -> list[int]:
    ids = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if not isinstance(ids, list | tuple) or not all(isinstance(token, Integral) for token in ids):
        raise WackError(f"Prompt {number} is neither a string nor a flat list of token ids.")
    return list(map(int, ids))


def _picks(
    position: Position, tokens: list[int], engine: Engine, number: int
) -> list[tuple[str, Sequence[int]]]:
    size = len(tokens)
    if position == "all":
        return [("all", [index]) for index in range(size)]
    if position == "mean":
        skip = int(tokens[:1] == engine.tokens.bos)
        if skip == size:
            raise WackError(f"Prompt {number} is empty, so it has no mean.")
        return [("mean", range(skip, size))]
    index = -1 if position == "last" else int(position)
    if not -size <= index < size:
        raise WackError(f"Prompt {number} has {size} tokens, so it has no position {position}.")
    return [(str(position), [index % size])]
