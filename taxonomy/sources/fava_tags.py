"""Parses FAVA's inline tags into plain text and offsets."""

import re
from collections.abc import Iterable

from taxonomy.errors import TaxonomyError
from taxonomy.samples import Span

MAX_DEPTH = 32

_TAG = re.compile(r"<(/?)([A-Za-z_]+)>")
_EDITS = ("mark", "delete")


def parse_tags(
    tagged: str, labels: Iterable[str], *, correction: str, untagged: str = ""
) -> tuple[str, list[Span]]:
    """Returns the erroneous text, without tags and corrections, and its spans in order of start.

    `correction` is the edit tag that holds the right text. An unknown tag is an error, unless
    `untagged` has it too: then it is part of the text, like the `<int>` of `vector<int>`.
    """
    label_of = {label.lower(): label for label in labels}
    literal = {tag[0] for tag in _TAG.finditer(untagged)}
    pieces: list[str] = []
    opened: list[tuple[str, int]] = []
    found: list[tuple[int, int, str]] = []
    length = position = 0
    previous = ""

    for tag in _TAG.finditer(tagged):
        name, closes = tag[2].lower(), bool(tag[1])
        if name not in label_of and name not in _EDITS:
            if tag[0] in literal:
                continue
            raise TaxonomyError(f"the tag {tag[0]:.60} is unknown; the labels are {', '.join(label_of)}.")
        between, position = tagged[position : tag.start()], tag.end()
        if all(outer != correction for outer, _ in opened):
            pieces.append(between)
            length += len(between)
        innermost = opened[-1][0] if opened else None
        # FAVA's own swap_error_tags drops the slash of this one closing tag.
        if name == innermost == "contradictory" and previous == "</delete>" and not between:
            closes = True
        previous = tag[0].lower()

        if closes:
            if name != innermost:
                state = f"<{innermost}> is open" if innermost else "no tag is open"
                raise TaxonomyError(f"{tag[0]} comes where {state}.")
            _, start = opened.pop()
            if name in label_of:
                found.append((start, length, name))
        elif name in _EDITS and innermost is None:
            raise TaxonomyError(f"{tag[0]} stands outside any tag that names an error type.")
        elif len(opened) == MAX_DEPTH:
            raise TaxonomyError(f"more than {MAX_DEPTH} tags are open at once.")
        else:
            opened.append((name, length))

    if opened:
        raise TaxonomyError(f"<{opened[-1][0]}> is never closed.")
    text = "".join(pieces) + tagged[position:]
    _check_no_broken_tag(text, [*label_of, *_EDITS], untagged)
    return text, [_trimmed(text, start, end, label_of[name]) for start, end, name in sorted(found)]


def _check_no_broken_tag(text: str, names: list[str], untagged: str) -> None:
    """Raises for a tag that lost a bracket or was cut short. It would pass for supported text."""
    name = "|".join(map(re.escape, names))
    for broken in re.finditer(rf"</\w+|< ?/? ?(?:{name})\b|\b(?:{name})>", text, re.IGNORECASE):
        if broken[0] not in untagged:
            raise TaxonomyError(f"{broken[0]!r:.60} is a broken tag.")


def _trimmed(text: str, start: int, end: int, label: str) -> Span:
    wrong = text[start:end]
    if not wrong.strip():
        raise TaxonomyError(f"<{label.lower()}> holds no wrong text.")
    start += len(wrong) - len(wrong.lstrip())
    return Span(start=start, end=start + len(wrong.strip()), label=label, text=wrong.strip())
