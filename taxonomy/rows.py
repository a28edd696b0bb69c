"""Reads the rows of a JSON array or a JSONL file, gzipped or not, and says where each stands."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from taxonomy.errors import TaxonomyError

MAX_LINE_CHARACTERS = 2**24
MAX_ARRAY_CHARACTERS = 2**30
_CHUNK = 2**20
_OTHER_FORMATS = {b"PK\x03\x04": "a spreadsheet or a zip archive", b"PAR1": "a Parquet file"}


@dataclass(frozen=True)
class Row:
    """A row that may be malformed. Only `fields` complains, so that a caller can skip it and go on."""

    where: str
    value: object = None
    syntax_error: str | None = None

    def fields(self) -> dict[str, Any]:
        if self.syntax_error:
            raise TaxonomyError(f"it is not valid JSON ({self.syntax_error}).")
        if not isinstance(self.value, dict):
            raise TaxonomyError(f"it should be a JSON object, but is {self.value!r:.60}.")
        return self.value


def read_rows(path: Path) -> list[Row]:
    try:
        with path.open("rb") as file:
            signature = file.read(4)
        if signature in _OTHER_FORMATS:
            raise TaxonomyError(f"{path}: it is {_OTHER_FORMATS[signature]}; give JSONL or a JSON array.")
        opener = gzip.open if signature.startswith(b"\x1f\x8b") else open
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            is_array = stream.read(_CHUNK).lstrip().startswith("[")
            stream.seek(0)
            rows = list(_array_rows(stream, path) if is_array else _line_rows(stream, path))
    except UnicodeDecodeError:
        raise TaxonomyError(f"{path}: it is not UTF-8 text; save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TaxonomyError(f"{path}: it cannot be read ({cause}).") from None
    if not rows:
        raise TaxonomyError(f"{path}: it has no rows.")
    return rows


def _array_rows(stream: IO[str], path: Path) -> Iterator[Row]:
    # An array is parsed whole, so it is measured before any of it is kept.
    size = 0
    while chunk := stream.read(_CHUNK):
        size += len(chunk)
        if size > MAX_ARRAY_CHARACTERS:
            raise TaxonomyError(
                f"{path}: the array is past the limit of {MAX_ARRAY_CHARACTERS:,} characters; use JSONL."
            )
    stream.seek(0)
    try:
        values = from_json(stream.read())
    except ValueError as error:
        raise TaxonomyError(f"{path}: it is not valid JSON ({_cause(error)}).") from None
    for number, value in enumerate(values, 1):
        yield Row(f"{path}, row {number}", value)


def _line_rows(stream: IO[str], path: Path) -> Iterator[Row]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        where = f"{path}, line {number}"
        if len(line) > MAX_LINE_CHARACTERS:
            raise TaxonomyError(f"{where}: it is past the limit of {MAX_LINE_CHARACTERS:,} characters.")
        if line.strip() == "[":
            raise TaxonomyError(f"{where}: an array begins here; remove the text that stands before it.")
        if line.strip() == "{":
            raise TaxonomyError(f"{where}: an object spans lines; give a JSON array, or one object a line.")
        if line.strip():
            try:
                yield Row(where, from_json(line.rstrip()))
            except ValueError as error:
                yield Row(where, syntax_error=_cause(error).replace("line 1 ", ""))


def _cause(error: ValueError) -> str:
    return str(error).replace("unexpected end of hex escape", "a lone surrogate, which is half a character,")
