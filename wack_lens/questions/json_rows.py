"""Parses JSON and JSON Lines into numbered records, with numbers spelled as the file spells them."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from wack_lens.errors import WackError
from wack_lens.questions.columns import Wanted, find, fold, fold_header
from wack_lens.questions.values import MAX_NESTING, as_text

_GAP = re.compile(r"[\s\ufeff]*")  # Files joined with `cat` keep their byte-order marks.


class _Record(dict[str, Any]):
    """An object that remembers its keys, since a dict would silently drop a repeated one."""

    __slots__ = ("header",)

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.header = [key for key, _ in pairs] if len(pairs) > len(self) else None


_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    object_pairs_hook=_Record,
)


def json_rows(text: str, wanted: Wanted) -> tuple[list[tuple[int, dict[str, Any]]], Literal["line", "row"]]:
    """The records of an array, a run of objects or an object that wraps them, and the numbers' unit."""
    values = []
    line, counted = 1, 0
    try:
        for start, value in _values(text):
            line += text.count("\n", counted, start)
            counted = start
            values.append((line, value))
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise WackError(f"Line {error.lineno} is not valid JSON ({cause}, column {error.colno}).") from None
    except RecursionError:
        raise WackError(f"A value is nested more than {MAX_NESTING} levels deep.") from None

    unit: Literal["line", "row"] = "line"
    if len(values) == 1 and (inner := _unwrap(values[0][1], wanted)) is not None:
        values, unit = list(enumerate(inner, 1)), "row"
    elif len(values) > 1 and values[0][0] == values[-1][0]:
        values, unit = [(row, value) for row, (_, value) in enumerate(values, 1)], "row"

    rows = []
    for number, value in values:
        try:
            if not isinstance(value, dict):
                raise WackError(
                    'Each row must be a JSON object, such as {"' + wanted[0][0] + '": "..."}.'
                    if wanted
                    else "Each row must be a JSON object."
                )
            fold_header(getattr(value, "header", None) or [], wanted)
            rows.append((number, dict(zip(fold_header(value, wanted), as_text(value).values(), strict=True))))
        except WackError as error:
            raise WackError(f"{str(error).removesuffix('.')} ({unit} {number}).") from None
    return rows, unit


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, or each item of a top-level array, with its offset."""

    def skip(position: int) -> int:
        gap = _GAP.match(text, position)
        return gap.end() if gap else position

    at = skip(0)
    while at < len(text):
        if text[at] != "[":
            value, end = _DECODER.raw_decode(text, at)
            yield at, value
            at = skip(end)
            continue
        at = skip(at + 1)
        while not text.startswith("]", at):
            value, end = _DECODER.raw_decode(text, at)
            yield at, value
            at = skip(end)
            if text.startswith(",", at):
                at = skip(at + 1)
            elif not text.startswith("]", at):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
        at = skip(at + 1)


def _unwrap(value: Any, wanted: Wanted) -> list[Any] | None:
    """The rows inside {"data": [...]}, or inside an object of columns; None if the object is itself a row."""
    if not isinstance(value, dict) or not wanted:
        return None
    fields = {fold(key): item for key, item in value.items()}
    name = find(wanted[0], fields)
    if name is None:
        lists = [
            key
            for key, item in value.items()
            if item and isinstance(item, list) and isinstance(item[0], dict)
        ]
        if len(lists) > 1:
            raise WackError(f"Both {lists[0]!r} and {lists[1]!r} hold rows; keep one list in the file.")
        return value[lists[0]] if lists else None
    first = fields.get(name)
    if isinstance(first, dict):  # pandas' default: {"question": {"0": ..., "1": ...}, ...}
        columns = {key: item for key, item in value.items() if isinstance(item, dict)}
        return [{key: column.get(index) for key, column in columns.items()} for index in first]
    if isinstance(first, list):
        arrays = {key: item for key, item in value.items() if isinstance(item, list)}
        if any(len(column) != len(first) for column in arrays.values()):
            raise WackError("The columns have different lengths.")
        return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
    return None
