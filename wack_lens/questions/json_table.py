"""Finds the table in a JSON file, with numbers spelled as the file spells them."""

import io
import json
from typing import Any, Literal

from wack_lens.errors import WackError
from wack_lens.json_rows import json_rows
from wack_lens.questions.columns import Wanted, as_text, find, fold, fold_header

_MAX_WRAPPERS = 4  # SQuAD has three: data, paragraphs and qas.


class _Record(dict[str, Any]):
    """A JSON object. If a key is repeated, `header` lists all the keys, since a dict keeps only one."""

    __slots__ = ("header",)

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.header = [key for key, _ in pairs] if len(pairs) > len(self) else None


TEXT_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    object_pairs_hook=_Record,
)


def json_table(text: str, wanted: Wanted) -> tuple[list[tuple[int, dict[str, Any]]], Literal["line", "row"]]:
    """Returns the numbered records, wherever they are nested, and whether the numbers are lines or rows."""
    found = list(json_rows(io.StringIO(text), TEXT_DECODER))
    if len(found) == 1 and (by_column := _column_rows(found[0].value, wanted)) is not None:
        values = [(found[0].line, value) for value in by_column]
    else:
        inner = [(row.line, _inner_rows(row.value, wanted) or [row.value]) for row in found]
        values = [(line, value) for line, listed in inner for value in listed]
    unit: Literal["line", "row"] = "line"
    if any(row.item for row in found) or (len(values) > 1 and values[0][0] == values[-1][0]):
        values, unit = [(number, value) for number, (_, value) in enumerate(values, 1)], "row"

    rows = []
    for number, value in values:
        try:
            if not isinstance(value, dict):
                example = f', such as {{"{wanted[0][0]}": "..."}}' if wanted else ""
                raise WackError(f"Each row must be a JSON object{example}.")
            fold_header(getattr(value, "header", None) or [], wanted)
            rows.append((number, dict(zip(fold_header(value, wanted), as_text(value).values(), strict=True))))
        except WackError as error:
            raise WackError(f"{str(error).removesuffix('.')} ({unit} {number}).") from None
    return rows, unit


def _inner_rows(value: Any, wanted: Wanted, depth: int = 0) -> list[Any]:
    """Returns the rows inside {"data": [...]} and deeper wrappers, or none if the object is a row itself."""
    if not isinstance(value, dict) or not wanted or depth > _MAX_WRAPPERS or _is_row(value, wanted):
        return []
    tables = {
        key: [row for item in items for row in _inner_rows(item, wanted, depth + 1) or [item]]
        for key, items in value.items()
        if items and isinstance(items, list) and isinstance(items[0], dict)
    }
    names = [key for key, rows in tables.items() if any(_is_row(row, wanted) for row in rows)]
    if len(names) > 1:
        raise WackError(f"Both {names[0]!r} and {names[1]!r} hold rows; keep one list in the file.")
    if names:
        return tables[names[0]]
    # With no wanted column anywhere, the message should name the columns of the rows, not of their wrapper.
    has_other_column = any(find(group, set(map(fold, value))) for group in wanted)
    return next(iter(tables.values())) if len(tables) == 1 and not has_other_column else []


def _is_row(value: Any, wanted: Wanted) -> bool:
    return isinstance(value, dict) and find(wanted[0], set(map(fold, value))) is not None


def _column_rows(value: Any, wanted: Wanted) -> list[Any] | None:
    """Returns the rows of an object that holds a table column by column, or None for any other value."""
    if not isinstance(value, dict) or not wanted:
        return None
    fields = {fold(key): item for key, item in value.items()}
    first = fields.get(find(wanted[0], fields) or "")
    if isinstance(first, dict):  # pandas' default: {"question": {"0": ..., "1": ...}, ...}
        columns = {key: item for key, item in value.items() if isinstance(item, dict)}
        return [{key: column.get(index) for key, column in columns.items()} for index in first]
    if isinstance(first, list):
        arrays = {key: item for key, item in value.items() if isinstance(item, list)}
        if any(len(column) != len(first) for column in arrays.values()):
            raise WackError("The columns have different lengths.")
        return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
    return None
