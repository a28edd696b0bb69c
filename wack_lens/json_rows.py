"""Reads the values of a JSON or JSON Lines stream, each with its place in the stream."""

import ast
import gzip
import json
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from wack_lens.errors import WackError

MAX_LINE_CHARS = 1 << 24
MAX_DOCUMENT_CHARS = 1 << 30
MAX_NESTING = 64

_VALUE_START = re.compile(r"[^\s\ufeff]")  # Files joined with `cat` keep their byte-order marks.
_PLAIN_DECODER = json.JSONDecoder()
_NO_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_OTHER_FORMATS = {b"PK\x03\x04": "a spreadsheet or a zip archive", b"PAR1": "a Parquet file"}


class JsonRow(NamedTuple):
    """One value and its place.

    `line` is where its top-level value begins. `item` counts from 1 within a top-level array, and is None
    elsewhere. A broken line that was skipped has a `syntax_error` in place of a value.
    """

    line: int
    item: int | None
    value: Any
    syntax_error: str | None = None


def file_rows(path: Path) -> Iterator[JsonRow]:
    """Yields the rows of a JSON or JSON Lines file as it reads them, broken lines included.

    The file's content says whether it is gzipped, whatever its name. An error does not name the file.
    """
    try:
        with path.open("rb") as file:
            signature = file.read(4)
        if signature in _OTHER_FORMATS:
            raise WackError(f"it is {_OTHER_FORMATS[signature]}; give JSONL or a JSON array.")
        opener = gzip.open if signature.startswith(b"\x1f\x8b") else open
        with opener(path, "rt", encoding="utf-8-sig") as text:
            yield from json_rows(text, skip_broken_lines=True)
    except UnicodeDecodeError:
        raise WackError("it is not UTF-8 text; save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise WackError(f"it cannot be read ({getattr(error, 'strerror', None) or error}).") from None


def parse_literal(text: str) -> Any:
    """Returns the value that a text spells in JSON or as Python prints it, or None. No code is run."""
    for parse in (json.loads, ast.literal_eval):
        # Python would warn of odd escapes in a string.
        with suppress(*_NO_LITERAL), warnings.catch_warnings(action="ignore"):
            return parse(text)
    return None


def json_rows(
    stream: IO[str], decoder: json.JSONDecoder = _PLAIN_DECODER, *, skip_broken_lines: bool = False
) -> Iterator[JsonRow]:
    """Yields each top-level value, or each item of a top-level array.

    JSON Lines are read one at a time. From an array on, or a value that spans lines, the rest is read whole.
    Broken JSON is an error, unless it is one line of JSON Lines and `skip_broken_lines` is set.
    """
    is_first = True
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARS + 1), ""), 1):
        if not (start := line.lstrip("\ufeff").strip()) or start.startswith("```"):  # as copied from a chat
            continue
        opens_document = is_first and (start[0] == "[" or start == "{")
        is_first = False
        if len(line) > MAX_LINE_CHARS and skip_broken_lines and not opens_document:
            raise WackError(f"Line {number} is longer than {MAX_LINE_CHARS:,} characters.")
        if start == "[" and skip_broken_lines and not opens_document:  # or most of its lines would be skipped
            raise WackError(f"An array begins on line {number}; remove the text that stands before it.")
        if len(line) <= MAX_LINE_CHARS and not opens_document:
            try:
                yield JsonRow(number, None, decoder.decode(line.lstrip("\ufeff").rstrip()))
                continue
            except (ValueError, RecursionError) as error:
                if skip_broken_lines:
                    yield JsonRow(number, None, None, _cause(error))
                    continue
        # In pieces, since one read of the limit would reserve that much memory even for a tiny file.
        pieces = islice(
            iter(lambda: stream.read(MAX_LINE_CHARS), ""), MAX_DOCUMENT_CHARS // MAX_LINE_CHARS + 1
        )
        yield from _document_rows("".join([line, *pieces]), decoder, number)


def _document_rows(text: str, decoder: json.JSONDecoder, first_line: int) -> Iterator[JsonRow]:
    """Yields the rows of one JSON document, or of several that follow each other."""
    if len(text) > MAX_DOCUMENT_CHARS:
        raise WackError(f"The JSON is longer than {MAX_DOCUMENT_CHARS:,} characters; use JSON Lines.")
    line, start, end = first_line, 0, 0
    # Scripts that print an array often leave a last comma, and a copy from a chat ends in a Markdown fence.
    text = re.sub(r",(?=\s*\]\s*\Z)", " ", text.rstrip().removesuffix("\n```"))
    while found := _VALUE_START.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line = first_line + error.lineno - 1 if isinstance(error, json.JSONDecodeError) else line
            raise WackError(f"Line {line} is not valid JSON ({_cause(error)}).") from None
        items = enumerate(value, 1) if isinstance(value, list) else [(None, value)]
        yield from (JsonRow(line, number, item) for number, item in items)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at').removesuffix(' starting')}, column {error.colno}"
    return f"nested more than {MAX_NESTING} levels deep" if isinstance(error, RecursionError) else str(error)
