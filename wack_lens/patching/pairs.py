"""A source and a target prompt, aligned token by token at each position."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from wack_lens.engine.core import Engine
from wack_lens.engine.positions import Located, locate_prompts, pooled
from wack_lens.errors import WackError
from wack_lens.patching.answers import answer_tokens

POOLS = ("first", "last", "mean", "all")


class GivenPair(NamedTuple):
    """One pair as the user gave it."""

    number: int
    source: Any
    target: Any
    answer: Any
    source_places: dict[str, Any]
    target_places: dict[str, Any]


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

    @property
    def picks(self) -> list[list[int]]:
        """The source's rows to read, slot after slot."""
        return [tokens for slot in self.slots for tokens in slot.sources]


def align(
    engine: Engine, batch: Sequence[GivenPair], names: Sequence[str | int], pools: Mapping[Any, str]
) -> list[Pair]:
    """Tokenises pairs, and finds the tokens that correspond at each position."""
    locate = partial(locate_prompts, engine.tokens, special=True)
    sources = locate([(given.number, given.source, given.source_places) for given in batch], noun="Source")
    targets = locate([(given.number, given.target, given.target_places) for given in batch], noun="Target")
    pairs = []
    for given, source, target in zip(batch, sources, targets, strict=True):
        for prompt in (source, target):
            engine.check(prompt.tokens, prompt.name)
        answer = answer_tokens(engine, target, given.answer)
        if list(names) == ["all"] and not pools:
            _check_lengths(source, target, len(source.tokens), len(target.tokens), "")
            slots = [_slot(source, target, index, "all") for index in range(len(target.tokens))]
        else:
            slots = [_slot(source, target, name, pools.get(name, "mean")) for name in names]
        pairs.append(Pair(given.number, source.tokens, target.tokens, answer, slots))
    return pairs


def _slot(source: Located, target: Located, position: str | int, pool: str) -> Slot:
    taken, replaced = (pooled(prompt.indices(position), pool) for prompt in (source, target))
    text = target.tokenizer.decode([target.tokens[index] for index in replaced])
    if pool == "mean":
        return Slot(position, text, replaced, [taken] * len(replaced))
    _check_lengths(source, target, len(taken), len(replaced), f" at {position}")
    return Slot(position, text, replaced, [[index] for index in taken])


def _check_lengths(source: Located, target: Located, in_source: int, in_target: int, where: str) -> None:
    if in_source != in_target:
        raise WackError(
            f"{source.name} has {in_source} tokens{where} and {target.name.lower()} has {in_target}, so they "
            "cannot be aligned one by one; name the positions, and pool each by first, last or mean."
        )
