"""Reads the rows of a JSON array or a JSONL file, gzipped or not, and says where each stands."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pydantic_core import PydanticSerializationError, to_json

from taxonomy.errors import TaxonomyError
from wack_lens.errors import WackError
from wack_lens.json_rows import json_rows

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
        try:
            to_json(self.value)  # what cannot be written again is refused now, and not at the end
        except PydanticSerializationError:
            raise TaxonomyError(
                "it is not valid JSON (a lone surrogate, which is half a character, or too deep nesting)."
            ) from None
        return self.value


def read_rows(path: Path) -> list[Row]:
    try:
        with path.open("rb") as file:
            signature = file.read(4)
        if signature in _OTHER_FORMATS:
            raise TaxonomyError(f"{path}: it is {_OTHER_FORMATS[signature]}; give JSONL or a JSON array.")
        opener = gzip.open if signature.startswith(b"\x1f\x8b") else open
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            rows = list(_rows(stream, path))
    except WackError as error:
        raise TaxonomyError(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise TaxonomyError(f"{path}: it is not UTF-8 text; save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TaxonomyError(f"{path}: it cannot be read ({cause}).") from None
    if not rows:
        raise TaxonomyError(f"{path}: it has no rows.")
    return rows


def _rows(stream: IO[str], path: Path) -> Iterator[Row]:
    for line, item, value, syntax_error in json_rows(stream, skip_broken_lines=True):
        yield Row(f"{path}, row {item}" if item else f"{path}, line {line}", value, syntax_error)
