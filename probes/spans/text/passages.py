"""A context (text, tables or a record) as short passages, and those that bear on a claim."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import regex
from sklearn.feature_extraction.text import CountVectorizer

from probes.spans.text.segments import segments
from wack_lens.json_rows import parse_literal

SHORTEST, LONGEST = 40, 320  # characters of a passage
REPEAT_WEIGHT = 0.25  # of a term that a passage chosen earlier has too
_TERM = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\p{Lu}+(?!\p{Ll})|\p{L}[\p{Ll}\p{Lo}\p{M}]*|\p{N}+"
)
_TABLE = regex.compile(r"^(.*\|.*)\n[ \t|:]*-[ \t|:-]*\|[ \t|:-]*\r?\n((?:.*\|.*(?:\n|$))+)", regex.MULTILINE)
_CELL_BORDER = regex.compile(r"(?<!\\)\|")
_STEM = 5

LONG_VALUE = 120  # characters from which a value is a text in its own right
_NAME_PARTS = regex.compile(r"_+|(?<=\p{Ll}{2})(?=\p{Lu}\p{Ll}{2})")
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]?\d"
_HOURS = regex.compile(rf"({_CLOCK}) ?- ?({_CLOCK})")


@dataclass(frozen=True)
class Passage:
    quote: str  # what a user is shown
    text: str  # what a model reads: for a table's row, each cell behind its heading


def terms(text: str) -> list[str]:
    """Returns a text's stems, with the parts of a name such as `readFile` or `read_file` apart."""
    return [term.casefold()[:_STEM] for term in _TERM.findall(text)]


class Passages:
    """A context cut into passages, which can be searched by the terms that they share with a claim."""

    def __init__(self, context: str) -> None:
        record = parse_record(context)
        texts = [context] if record is None else field_lines(record)
        self.all = [passage for text in texts for passage in _passages(text)] or [Passage("", "")]
        self._sizes = np.array([len(passage.text) + 1 for passage in self.all])
        # The empty term keeps the vocabulary from being empty, and no claim has it.
        counter = CountVectorizer(analyzer=lambda text: [*terms(text), ""], binary=True)
        self._has_term = counter.fit_transform([passage.text for passage in self.all]).tocsc()
        self._column = counter.vocabulary_
        self._rarity = np.log((len(self.all) + 1) / (np.diff(self._has_term.indptr) + 0.5))

    def nearest(self, claim: str, budget: int) -> list[int]:
        """Returns the numbers of passages that have `budget` characters in all, the nearest first.

        Each is the one that adds most of the claim's rare terms, so that a claim which joins two facts gets
        both. Ties go to the neighbours of those chosen, which often say whom a pronoun means.
        """
        columns = self._columns(claim)
        has_term, weights = self._has_term[:, columns].toarray(), self._rarity[columns]
        chosen: list[int] = []
        is_free, closeness = np.ones(len(self.all), bool), np.zeros(len(self.all))
        while (fits := is_free & ((self._sizes <= budget) | (not chosen))).any():
            gain = (has_term @ weights + closeness) / (self._sizes + 100) ** 0.3
            best = int(np.where(fits, gain, -1).argmax())
            chosen.append(best)
            is_free[best] = False
            budget -= self._sizes[best]
            weights = np.where(has_term[best], weights * REPEAT_WEIGHT, weights)
            closeness[max(0, best - 1) : best + 2] = 0.3
        return chosen

    def most_about(self, sentence: str, focus: str, count: int) -> list[Passage]:
        """Returns the passages that share most with the sentence, and above all with the `focus` in it."""
        gain = np.zeros(len(self.all))
        for text in (sentence, focus):
            columns = self._columns(text)
            gain += self._has_term[:, columns] @ self._rarity[columns]
        order = np.argsort(-gain / (self._sizes + 100) ** 0.3, kind="stable")
        return [self.all[number] for number in order[:count]]

    def _columns(self, text: str) -> list[int]:
        return sorted({self._column[term] for term in terms(text) if term in self._column})

    def premise(self, numbers: list[int]) -> str:
        """Returns these passages as one text, in the context's order."""
        return " ".join(self.all[number].text for number in sorted(numbers))


passages_of = lru_cache(8)(Passages)


def _passages(text: str) -> Iterator[Passage]:
    reached = 0
    for table in _TABLE.finditer(text):
        yield from _plain_passages(text[reached : table.start()])
        headings = _cells(table[1])
        for row in table[2].splitlines():
            line = "; ".join(f"{name}: {cell}" for name, cell in zip(headings, _cells(row), strict=False))
            yield from (Passage(row.strip(), part.text) for part in _plain_passages(f"{line}.", LONGEST))
        reached = table.end()
    yield from _plain_passages(text[reached:])


def _plain_passages(text: str, shortest: int = SHORTEST) -> Iterator[Passage]:
    for start, end in segments(text, shortest, LONGEST):
        yield Passage(text[start:end], " ".join(text[start:end].split()))


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in _CELL_BORDER.split(row.strip().removeprefix("|").removesuffix("|"))]


def parse_record(text: str) -> dict | list | None:
    """Returns the record, or list of records, that is the whole of `text`, or else None."""
    value = parse_literal(text.strip()) if text.lstrip().startswith(("{", "[")) else None
    return value if isinstance(value, dict | list) else None


def field_lines(record: dict | list) -> Iterator[str]:
    """Yields one line for all the short fields of each object, and a line for each long text."""
    pending: list[tuple[str, object]] = [("", record)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            members = [(_NAME_PARTS.sub(" ", str(key)).strip(), member) for key, member in value.items()]
            if short := [f"{key}: {_spoken(member)}" for key, member in members if _is_short(member)]:
                yield f"{name + ' - ' if name else ''}{'; '.join(short)}."
            pending += reversed([(key, member) for key, member in members if not _is_short(member)])
        elif isinstance(value, list | tuple):
            pending += reversed([(name, member) for member in value])
        else:
            yield f"{name}: {_spoken(value)}" if name else _spoken(value)


def _is_short(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not any(isinstance(member, dict | list | tuple) for member in value) and _is_short(str(value))
    return not isinstance(value, dict) and len(str(value)) < LONG_VALUE


def _spoken(value: object) -> str:
    """Returns a value as a sentence would put it. An entailment model was trained on sentences."""
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_spoken, value)) or "none"
    if hours := _HOURS.fullmatch(str(value)):
        return " to ".join(map(_twelve_hour, hours.groups()))
    return str(value)


def _twelve_hour(clock: str) -> str:
    hour, minute = map(int, clock.split(":"))
    return f"{hour % 12 or 12}:{minute:02} {'AM' if hour < 12 else 'PM'}"
