"""A source and a target prompt, aligned token by token at each position."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.positions import Entry, Located, locate_prompts, pooled
from wack_lens.errors import WackError
from wack_lens.patching.answers import answer_tokens

POOLS = ("first", "last", "mean", "all")

GivenPair = tuple[Entry, Entry, Any]  # a source, a target and an answer, as the user gave them
Site = tuple[str, int | None]  # a hook point, and one of its heads or None for all of it
BySite = Float[np.ndarray, "site slot"]
Pools = Mapping[Any, str]  # each position, with which of its tokens are patched


class Slot(NamedTuple):
    """The tokens that one patch moves: each of the `targets` gets the mean of its `sources`."""

    position: str | int
    text: str
    targets: list[int]
    sources: list[list[int]]


@dataclass(frozen=True)
class Pair:
    """A tokenised source, target and answer, with a slot for each position."""

    number: int
    source: list[int]
    target: list[int]
    answer: list[int]
    slots: list[Slot]
    states: dict[str, Tensor] = field(default_factory=dict)  # the source's rows at `picks`, by hook point

    @property
    def picks(self) -> list[list[int]]:
        """The source's rows to read, slot after slot."""
        return [tokens for slot in self.slots for tokens in slot.sources]


def align(engine: Engine, batch: Sequence[GivenPair], pools: Pools) -> list[Pair]:
    """Tokenises pairs, and finds the tokens that correspond at each position."""
    sources = locate_prompts(engine.tokens, [given[0] for given in batch], special=True, noun="Source")
    targets = locate_prompts(engine.tokens, [given[1] for given in batch], special=True, noun="Target")
    pairs = []
    for ((number, *_), _, answer), source, target in zip(batch, sources, targets, strict=True):
        for prompt in (source, target):
            engine.check(prompt.tokens, prompt.name)
        slots = [_slot(source, target, name, pool) for name, pool in pools.items()]
        if "all" in pools and "all" not in target.places:  # each token in turn
            slots = [_slot(source, target, index, "all") for index in slots[0].targets]
        pairs.append(Pair(number, source.tokens, target.tokens, answer_tokens(engine, target, answer), slots))
    return pairs


def _slot(source: Located, target: Located, position: str | int, pool: str) -> Slot:
    taken, replaced = (pooled(prompt.indices(position), pool) for prompt in (source, target))
    text = target.tokenizer.decode([target.tokens[index] for index in replaced])
    if pool == "mean":
        return Slot(position, text, replaced, [taken] * len(replaced))
    if len(taken) != len(replaced):
        raise WackError(
            f"{source.name} has {len(taken)} tokens and {target.name.lower()} has {len(replaced)} at "
            f"{position!r}, so they cannot be aligned; name positions, and pool each by first, last or mean."
        )
    return Slot(position, text, replaced, [[index] for index in taken])
