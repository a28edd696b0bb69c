"""Positions: names such as "last" or "subject", which each prompt resolves to some of its tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from numbers import Integral
from typing import Any

from wack_lens.errors import WackError
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.prompt import Prompt, Range, is_conversation

POOLS = ("first", "last", "mean")

Entry = tuple[int, Any, dict[str, Any]]  # a prompt's number, the prompt, and its places by name


@dataclass(frozen=True)
class Located:
    """A tokenised prompt, and its own place for each of the user's names.

    A place is a substring, a (start, end) range of characters, or a token index or a list of them.
    """

    tokens: list[int]
    name: str  # what an error calls it
    tokenizer: Tokens = field(repr=False)
    prompt: Prompt | None = None  # None if it was given as token ids
    places: Mapping[str, Any] = field(default_factory=dict)
    special: bool = False

    def indices(self, position: str | int) -> list[int]:
        """Returns the indices of the tokens that a position stands for in this prompt."""
        size = len(self.tokens)
        if position in self.places:
            return self._resolve(self.places[position], position)  # type: ignore[index]
        if position == "all":
            return list(range(size))
        if position == "mean":
            skip = int(self.tokens[:1] == self.tokenizer.bos)
            if skip == size:
                raise WackError(f"{self.name} is empty, so it has no mean.")
            return list(range(skip, size))
        if position == "last" or isinstance(position, Integral):
            return self._resolve(-1 if position == "last" else position, position)
        raise WackError(f"{self.name} has no position {position!r}; name its place in `positions`.")

    def _resolve(self, place: Any, position: str | int) -> list[int]:
        place = place.tolist() if hasattr(place, "tolist") else place
        if isinstance(place, str):
            return self._covering(self._find(place, position), position)
        if isinstance(place, slice | range):
            place = (place.start or 0, place.stop)
        listed = list(place) if isinstance(place, list | tuple) else [place]
        if not listed or not all(isinstance(index, Integral) for index in listed):
            raise WackError(
                f"{self.name}: {position} is a substring, a (start, end) tuple of characters, "
                f"or a token index or a list of them, not {place!r:.60}."
            )
        if isinstance(place, tuple) and len(place) == 2:
            return self._covering(place, position)
        size = len(self.tokens)
        if outside := [index for index in listed if not -size <= index < size]:
            raise WackError(f"{self.name} has {size} tokens, so it has no position {outside[0]}.")
        return [int(index) % size for index in listed]

    def _find(self, part: str, position: str | int) -> Range:
        text = self._text(position)
        start = text.find(part) if part else -1
        if start < 0:
            raise WackError(f"{self.name} ({text!r:.80}) does not hold its {position}, {part!r}.")
        if start != text.rfind(part):
            raise WackError(
                f"{self.name} ({text!r:.80}) holds its {position}, {part!r}, more than once, so that is "
                "ambiguous; give a (start, end) tuple of characters instead."
            )
        return start, start + len(part)

    def _covering(self, characters: Range, position: str | int) -> list[int]:
        (start, end), size = characters, len(self._text(position))
        found = [at for at, (low, high) in enumerate(self._offsets) if low < end and high > start]
        if not (found and 0 <= start < end <= size):
            raise WackError(f"{self.name} has {size} characters, and no {position} from {start} to {end}.")
        return found

    def _text(self, position: str | int) -> str:
        if self.prompt is None:
            raise WackError(f"{self.name} is token ids, so its {position} must be token indices.")
        return self.prompt.text

    @cached_property
    def _offsets(self) -> list[Range]:
        return self.tokenizer.offsets(self.prompt, special=self.special) if self.prompt else []


def locate_prompts(
    tokenizer: Tokens, entries: Sequence[Entry], special: bool, noun: str = "Prompt"
) -> list[Located]:
    """Tokenises prompts.

    Each entry is a prompt's number, its text, messages or token ids, and its places by name. With `special`,
    text that spells a special token is read as that token. `noun` is what an error calls a prompt.
    """
    prompts = {
        number: tokenizer.as_prompt(given)
        for number, given, _ in entries
        if isinstance(given, str | Prompt) or is_conversation(given)
    }
    encoded = dict(zip(prompts, tokenizer.encode(list(prompts.values()), special=special), strict=True))

    def located(number: int, given: Any, places: Mapping[str, Any]) -> Located:
        tokens = encoded[number] if number in prompts else _token_ids(given, f"{noun} {number}")
        return Located(tokens, f"{noun} {number}", tokenizer, prompts.get(number), places, special)

    return [entry[1] if isinstance(entry[1], Located) else located(*entry) for entry in entries]


def _token_ids(given: Any, name: str) -> list[int]:
    ids = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(ids, list | tuple) or not all(isinstance(token, Integral) for token in ids):
        raise WackError(f"{name} is neither a string, a list of messages nor a flat list of token ids.")
    return list(map(int, ids))


def pooled(indices: list[int], pool: str) -> list[int]:
    """Returns the indices that a pool reads: the first, the last, or all of them."""
    return {"first": indices[:1], "last": indices[-1:]}.get(pool, indices)


@dataclass(frozen=True)
class Positions:
    """A user's `positions` argument, checked and split into names and each name's places."""

    names: list[str | int]
    columns: dict[str, Iterable[Any]]  # for each of the user's own names, its place in every prompt
    stacked: bool  # whether they form an axis of their own

    @classmethod
    def parse(cls, positions: Any) -> "Positions":
        stacked = not isinstance(positions, str | Integral)
        names: list[Any] = []
        columns: dict[str, Iterable[Any]] = {}
        for entry in positions if stacked and not isinstance(positions, Mapping) else [positions]:
            if not isinstance(entry, Mapping):
                names.append(int(entry) if isinstance(entry, Integral) else entry)
                continue
            for name, places in entry.items():
                if not isinstance(name, str) or not name:
                    raise WackError(f"A position's name is text, not {name!r}.")
                names.append(name)
                if isinstance(places, str | Integral):  # one place for all prompts
                    places = Everywhere(-1 if places == "last" else places)
                columns[name] = places
        unknown = [n for n in names if not isinstance(n, int) and n not in (*columns, "last", "mean")]
        if names == ["all"] and not columns:
            return cls(names, {}, False)
        if unknown or not names or len(set(names)) < len(names):
            raise WackError(
                "positions is 'all', or one or more of 'last', 'mean', token indices and "
                f"{{name: its place in each prompt}}, not {positions!r:.80}."
            )
        return cls(names, columns, stacked)


class Everywhere(repeat):
    """One place that holds for every prompt."""
