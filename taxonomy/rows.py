"""Reads the rows of a JSON array or a JSONL file, gzipped or not, and says where each stands."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from taxonomy.errors import TaxonomyError, located
from wack_lens.json_rows import file_rows


class Row(NamedTuple):
    """A row that may be malformed. Only `fields` raises, so that a caller can skip it and go on."""

    where: str
    value: object = None
    syntax_error: str | None = None

    def fields(self) -> dict[str, Any]:
        """Returns the row's JSON object."""
        if self.syntax_error:
            raise TaxonomyError(f"it is not valid JSON ({self.syntax_error}).")
        if not isinstance(self.value, dict):
            raise TaxonomyError(f"it should be a JSON object, but is {self.value!r:.60}.")
        try:
            to_json(self.value)  # what cannot be written again is refused now, and not at the end
        except PydanticSerializationError:
            raise TaxonomyError("it is not valid JSON (a lone surrogate, or too deep nesting).") from None
        return self.value


def read_rows(path: Path) -> list[Row]:
    """Returns the file's rows. Its content decides how it is read, whatever its name."""
    with located(path):
        if not (found := list(file_rows(path))):
            raise TaxonomyError("it has no rows.")
    places = (f"row {row.item}" if row.item else f"line {row.line}" for row in found)
    return [Row(f"{path}, {at}", row.value, row.syntax_error) for at, row in zip(places, found, strict=True)]
