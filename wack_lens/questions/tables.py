"""Reads the rows of a JSONL, JSON, CSV, TSV or Parquet file, with every scalar as text."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from wack_lens.errors import WackError
from wack_lens.questions.columns import Wanted, as_text, find, fold, fold_header, require
from wack_lens.questions.delimited import delimited_rows
from wack_lens.questions.json_table import json_table
from wack_lens.questions.question import LONE_SURROGATE

MAX_FILE_BYTES = 512 << 20
MAX_LINE_BYTES = 16 << 20
MAX_ROWS = 2_000_000

FORMATS = {f".{kind}": kind for kind in ("jsonl", "json", "csv", "tsv", "parquet")} | {".ndjson": "jsonl"}
# How the files begin that people save or download under a text format's name.
_OTHER_FORMATS = {
    b"\x1f\x8b": "packed with gzip; add .gz to its name, or unpack it",
    b"PK\x03\x04": "a workbook or a zip archive; save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"PAR1": "Parquet; end its name in .parquet",
}


class Table(NamedTuple):
    """Numbered rows and the names of their columns. Parquet and JSON arrays count rows, and others lines."""

    rows: list[tuple[int, dict[str, Any]]]
    columns: list[str]
    unit: Literal["line", "row"]


def read_rows(path: str | os.PathLike[str], required: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    """Reads a table whose `required` columns are known by name.

    Returns each row after its place in the file, such as "line 3", for use in messages. The keys are in lower
    case, and the cells keep their whitespace. Every row has the `required` keys: a cell that is absent or
    null is None. Blank rows are left out.
    """
    table = read_table(Path(path), [[name] for name in required])
    columns = {fold(name): find([name], table.columns) or name for name in required}
    rows = [(f"{table.unit} {number}", row) for number, row in table.rows]
    for place, row in rows:
        for column, cell in row.items():
            if isinstance(cell, str) and LONE_SURROGATE.search(cell):
                raise WackError(f"{path}, {place}: {column!r} holds half of a Unicode character.")
    return [(place, row | {name: row.get(columns[name]) for name in columns}) for place, row in rows]


def read_text(path: Path, *, by_line: bool) -> str:
    """Returns a file's text, after checking its size and, if `by_line`, its lines against the limits."""
    with _reading(path):
        return _text(_content(path, by_line))


def file_format(path: Path) -> str | None:
    """Returns the format that the file's name stands for, such as "jsonl", or None."""
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def read_table(path: Path, wanted: Wanted, keep_types: bool = False) -> Table:
    """Reads a file's rows, and refuses a file that has none or lacks a `wanted` column.

    With `keep_types`, the numbers and truth values of a Parquet file are not turned into text.
    """
    path = path.expanduser()
    with _reading(path):
        table = _parse(path, wanted, keep_types)
    if table.columns:
        require(wanted, table.columns, path)
    if not table.rows:
        raise WackError(f"{path} has no rows.")
    return table


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turns any failure to read the file into a message that names it."""
    try:
        yield
    except WackError as error:
        raise WackError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise WackError(f"{path} is not UTF-8 text (line {line}); save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise WackError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _content(path: Path, by_line: bool) -> bytes:
    """Returns a file's bytes, unpacked. An outsized file is refused before any of it is held in memory."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        read = file.readline if by_line else file.read
        for number, piece in enumerate(iter(lambda: read(MAX_LINE_BYTES + 2), b""), 1):
            if by_line and len(piece) > MAX_LINE_BYTES + len(b"\n"):
                raise WackError(f"Line {number} is longer than {MAX_LINE_BYTES >> 20} MiB.")
            if number > MAX_ROWS:
                raise WackError(f"The file has more than {MAX_ROWS:,} lines.")
            if file.tell() > MAX_FILE_BYTES:
                raise WackError(f"The file holds more than {MAX_FILE_BYTES >> 20} MiB.")
        file.seek(0)
        return file.read()


def _text(content: bytes) -> str:
    """Decodes a file as UTF-8, with any line ending, or says what else it is."""
    for signature, advice in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise WackError(f"The file is not text but {advice}.")
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise WackError(f"Line {line} holds a NUL byte; remove it, or save the file as UTF-8.")
    # A table copied from a chat keeps its Markdown fence. Only the marks go, so the lines keep their numbers.
    if text.startswith("```") and text.rstrip().endswith("\n```"):
        return text[text.index("\n") : text.rindex("```")]
    return text


def _parse(path: Path, wanted: Wanted, keep_types: bool) -> Table:
    kind = file_format(path)
    if kind is None:
        path.stat()  # A missing file is the likelier mistake, and is reported first.
        raise WackError(f"The name must end in {', '.join(FORMATS)}, and may add .gz; save a sheet as CSV.")
    content = _content(path, by_line=kind in {"jsonl", "csv", "tsv"})
    if kind == "parquet":
        return _parquet(content, wanted, keep_types)
    text = _text(content)
    if kind in {"csv", "tsv"}:
        return Table(*delimited_rows(text, wanted, "\t" if kind == "tsv" else ","), "line")
    rows, unit = json_table(text, wanted)
    return Table(rows, list(dict.fromkeys(name for _, row in rows for name in row)), unit)


def _parquet(content: bytes, wanted: Wanted, keep_types: bool) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(pa.BufferReader(content))
        meta = parquet.metadata
        if meta.num_rows > MAX_ROWS:
            raise WackError(f"The file has more than {MAX_ROWS:,} rows.")
        if sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups)) > MAX_FILE_BYTES:
            raise WackError(f"The file holds more than {MAX_FILE_BYTES >> 20} MiB.")
        table = parquet.read(use_threads=False)
    except pa.ArrowException as error:
        raise WackError(f"The file is not readable Parquet ({error}).") from None
    names = fold_header(table.column_names, wanted)
    # Widened to a Python float, the float32 3.14 would read 3.140000104904175.
    columns = [c.cast(pa.string()).cast(pa.float64()) if c.type == pa.float32() else c for c in table.columns]
    cells = zip(*(c.to_pylist() if keep_types else as_text(c.to_pylist()) for c in columns), strict=True)
    rows = [(number, dict(zip(names, row, strict=True))) for number, row in enumerate(cells, 1)]
    return Table([(number, row) for number, row in rows if any(row.values())], names, "row")
