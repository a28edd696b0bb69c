"""Reads multiple-choice tables, whose gold is a letter or a number that points at one of the choices."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from wack_lens.errors import WackError
from wack_lens.questions.cells import unpacked
from wack_lens.questions.columns import reach

CHOICE_COLUMN = re.compile(r"choices|options|(?:option|choice|answer|op)?_?([a-j])|(?:option|choice)_?(\d)")
_LETTER = re.compile(r"\(?(\w)(?:[).:].*)?")  # B, (B), or B. Paris


class Choices(NamedTuple):
    """One row's choices: their `texts` (none if they cannot be read), and the file's own `labels` if any."""

    texts: list[Any]
    labels: list[str] | None = None


# Returns the text of the choice that a gold points at, or None.
ChoiceLookup = Callable[[str, Choices], Any]


def choices_in(row: Mapping[str, Any]) -> Choices | None:
    """Returns a row's choices, or None if it has none.

    They may be a list, a record of letters, ARC's record of two lists, or a column for each choice.
    """
    try:
        listed = unpacked(row.get("choices") or row.get("options") or None, plural=True)
    except WackError:
        return Choices([])
    if isinstance(texts := reach(listed, "text"), list) and any(texts):
        labels = reach(listed, "label")
        return Choices(texts, labels if isinstance(labels, list) and all(labels) else None)
    if isinstance(listed, Mapping):
        return Choices(list(listed.values()), list(listed))
    if isinstance(listed, list):
        return Choices(listed if len(listed) > 1 else [])
    columns = sorted(name for name in row if (found := CHOICE_COLUMN.fullmatch(name)) and found.lastindex)
    return Choices([row[name] for name in columns]) if len(columns) > 1 else None


def choose_lookup(
    rows: Sequence[tuple[str, Choices]], is_mmlu_layout: bool
) -> tuple[str, ChoiceLookup] | None:
    """Returns how a table's golds point at their choices, in words and as a function, or None if most do not.

    One row may fit several lookups, as the gold 2 among the choices 1 to 4 does, so all the rows decide.
    """
    picked = {name: [lookup(*row) for row in rows] for name, lookup in _LOOKUPS.items()}
    fits = {name: sum(text is not None for text in texts) for name, texts in picked.items()}
    best, *tied = [name for name, count in fits.items() if count == max(fits.values())]
    if 2 * fits[best] <= len(rows):
        if 2 * sum(len(gold) == 1 and not choices.texts for gold, choices in rows) > len(rows):
            raise WackError("The answers point at choices, but those are not a list of quoted texts.")
        return None
    rivals = [name for name in tied if picked[name] != picked[best]]
    if rivals and not (is_mmlu_layout and best == "a position counted from 0"):
        raise WackError(
            f"The answer {rows[0][0]!r} may be {best} or {rivals[0]}; "
            "write the choice's text or letter instead."
        )
    return best, _LOOKUPS[best]


def _by_text(gold: str, choices: Choices) -> Any:
    return gold if gold.casefold() in [str(text).strip().casefold() for text in choices.texts] else None


def _by_label(gold: str, choices: Choices) -> Any:
    labels = [str(label).casefold() for label in choices.labels or "abcdefghij"]
    found = _LETTER.fullmatch(gold.casefold())
    return dict(zip(labels, choices.texts, strict=False)).get(found[1]) if found else None


def _by_position(first: int) -> ChoiceLookup:
    def read(gold: str, choices: Choices) -> Any:
        by_number = {str(number): text for number, text in enumerate(choices.texts, first)}
        return None if _by_label(gold, choices) else by_number.get(gold.removesuffix(".0"))

    return read


_LOOKUPS: dict[str, ChoiceLookup] = {
    "the text of a choice": _by_text,
    "the label of a choice": _by_label,
    "a position counted from 0": _by_position(0),
    "a position counted from 1": _by_position(1),
}
