"""A text cut into sentences and lines. The same cuts serve prose, code and markdown."""

from collections.abc import Iterator

import regex

_ABBREVIATION = r"\b(?:\p{L}|Mrs?|Ms|Dr|Prof|St|Jr|Sr|Mt|Inc|Co|No|Eq|Fig|vs|al|approx)"
_LIST_NUMBER = r"(?:^|\n)[ \t]*\d{1,3}"
_BREAK = regex.compile(
    rf"""(?<!{_ABBREVIATION}|{_LIST_NUMBER})[.!?]["'”’)]?(?=\s+[^\s\p{{Ll}}])|[。！？\n]"""
)
_CLAUSE_BREAK = regex.compile(r"(?r)[.;,:]\s")
_SPACE = regex.compile(r"(?r)\s")


def segments(text: str, shortest: int, longest: int) -> list[tuple[int, int]]:
    """Returns the offsets of pieces of at most `longest` characters. Only white space is left out.

    A piece under `shortest` characters, such as a heading or a short line of code, joins the next one.
    """
    found: list[tuple[int, int]] = []
    for start, end in _sentences(text, longest):
        if found and found[-1][1] - found[-1][0] < shortest and end - found[-1][0] <= longest:
            start = found.pop()[0]
        found.append((start, end))
    return found


def _sentences(text: str, longest: int) -> Iterator[tuple[int, int]]:
    start = 0
    for stop in [*(found.end() for found in _BREAK.finditer(text)), len(text)]:
        while start < stop:
            end = stop if stop - start <= longest else _cut(text, start + longest // 2, start + longest)
            piece = text[start:end]
            if piece.strip():
                yield end - len(piece.lstrip()), start + len(piece.rstrip())
            start = end


def _cut(text: str, earliest: int, latest: int) -> int:
    found = _CLAUSE_BREAK.search(text, earliest, latest) or _SPACE.search(text, earliest, latest)
    return found.end() if found else latest
