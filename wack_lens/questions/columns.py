"""Reads a table's cells: columns by name, whatever their case and spacing, and typed values as text."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from wack_lens.errors import WackError
from wack_lens.json_rows import MAX_NESTING

# The columns that a reader needs, each as the names that it may go by, the preferred one first.
Wanted = Sequence[Sequence[str]]
# What SimpleQA, WebQuestions, PopQA, SciQ and ARC call these columns. The usual name comes first.
SYNONYMS = {
    "question": ("problem", "qtext"),
    "answer": ("possible_answers", "correct_answer", "answerkey"),
    "subject": ("subj",),
    "passage": ("passages", "misleading_passage", "misleading_passages"),
    "harmless_passage": ("harmless_passages",),
}


def fold(name: object) -> str:
    """Returns a header in the form in which it is compared: " Gold Answer" becomes "gold_answer"."""
    return "_".join(str(name).replace("\ufeff", "").casefold().split())


def find(names: Sequence[str], columns: Collection[str]) -> str | None:
    """Returns the first of `names`, or of their synonyms, that is among the folded `columns`.

    A dotted name such as "answer.value" counts if its first part is a column.
    """
    folded = [fold(name) for name in names]
    candidates = [*folded, *(synonym for name in folded for synonym in SYNONYMS.get(name, ()))]
    return next((name for name in candidates if name in columns or name.split(".")[0] in columns), None)


def require(wanted: Wanted, columns: Collection[str], source: object) -> None:
    """Refuses a table that lacks a wanted column."""
    for names in wanted:
        if find(names, columns) is None:
            shown = ", ".join(repr(name[:40]) for name in list(columns)[:20]) or "none"
            raise WackError(f"{source} has no column {' or '.join(map(repr, names))}; it has {shown}.")


def fold_header(header: Iterable[object], wanted: Wanted) -> list[str]:
    """Returns the folded names of a header, and refuses one in which a wanted column stands twice."""
    names = [fold(name) for name in header]
    if len(set(names)) < len(names):
        for name in (fold(name) for group in wanted for name in group):
            if names.count(name) > 1:
                raise WackError(f"Two columns are named {name!r}; rename or remove one.")
    return names


def reach(value: Any, path: str) -> Any:
    """Returns the field that a folded, dotted name points at, or None. A list of records gives a list."""
    if isinstance(value, list):
        return [reach(item, path) for item in value]
    if not isinstance(value, Mapping):
        return None
    if path in value:
        return value[path]
    fields = {fold(key): item for key, item in value.items()}
    head, dot, rest = path.partition(".")
    return reach(fields.get(head), rest) if dot and path not in fields else fields.get(path)


def as_text(value: Any, depth: int = 0) -> Any:
    """Returns `value` with every number, truth value and date inside it as text. NaN becomes None."""
    if value is None or isinstance(value, str):
        return value
    if depth > MAX_NESTING:
        raise WackError(f"A value is nested more than {MAX_NESTING} levels deep.")
    if isinstance(value, Mapping):
        return {key: as_text(item, depth + 1) for key, item in value.items()}
    if getattr(value, "ndim", 0) or getattr(value, "dtype", None) == "bool":  # from NumPy
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [as_text(item, depth + 1) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Integral | Decimal):
        return str(value)
    if isinstance(value, Real):
        # One gap in a column of years makes pandas store them all as floats.
        return None if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, date | time):
        return str(value)
    return value
