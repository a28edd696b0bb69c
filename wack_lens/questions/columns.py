"""Finds columns by name, whatever their case and spacing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from wack_lens.errors import WackError

# The columns that a reader needs, each as the names that it may go by, the preferred one first.
Wanted = Sequence[Sequence[str]]
# What SimpleQA, WebQuestions, PopQA, SciQ and ARC call these columns. The usual name comes first.
SYNONYMS = {
    "question": ("problem", "qtext"),
    "answer": ("possible_answers", "correct_answer", "answerkey"),
    "subject": ("subj",),
}


def fold(name: object) -> str:
    """A header as it is compared: " Gold Answer" and "gold_answer" are one name."""
    return "_".join(str(name).replace("\ufeff", "").casefold().split())


def find(names: Sequence[str], columns: Collection[str]) -> str | None:
    """The first of `names` or their synonyms that is one of the folded `columns`, or reaches into one."""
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
    """The folded names. Two columns that could both be a wanted one are refused."""
    names = [fold(name) for name in header]
    if len(set(names)) < len(names):
        for name in (fold(name) for group in wanted for name in group):
            if names.count(name) > 1:
                raise WackError(f"Two columns are named {name!r}; rename or remove one.")
    return names


def reach(value: Any, path: str) -> Any:
    """What a folded, dotted name points at, or None. In a list of records it points into each."""
    if isinstance(value, list):
        return [reach(item, path) for item in value]
    if not isinstance(value, Mapping):
        return None
    if path in value:
        return value[path]
    fields = {fold(key): item for key, item in value.items()}
    head, dot, rest = path.partition(".")
    return reach(fields.get(head), rest) if dot and path not in fields else fields.get(path)
