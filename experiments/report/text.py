"""Cuts users' texts to be shown: into highlighted pieces, or to one line."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any


def cut_at_marks(text: str, marked: Sequence[tuple[int, int, Any]]) -> list[tuple[str, Any]]:
    """Cuts a text at the ends of the marked ranges. Where they overlap, the first one listed counts.

    Each piece comes with its mark, or with "" if it has none.
    """
    cuts = sorted({0, len(text), *(cut for start, end, _ in marked for cut in (start, end))})
    return [
        (text[start:end], next((mark for low, high, mark in marked if low <= start < high), ""))
        for start, end in pairwise(cuts)
    ]


def one_line(text: str, width: int = 90) -> str:
    """Returns a text on one line, cut to `width` characters."""
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."
