"""Turns what pydantic and our own checks raise into one sentence that says where."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from taxonomy.errors import TaxonomyError


@contextmanager
def located(where: object) -> Iterator[None]:
    """Re-raise a complaint about the input as a `TaxonomyError` that begins with `where`."""
    try:
        yield
    except ValidationError as error:
        raise TaxonomyError(f"{where}: {_first_cause(error)}") from None
    except TaxonomyError as error:
        raise TaxonomyError(f"{where}: {error}") from None


def check_version(version: object, known: int) -> None:
    if str(version).removesuffix(".0") not in map(str, range(1, known + 1)):  # pandas writes 1 as 1.0
        raise TaxonomyError(
            f"its format version is {version!r}, and this release reads up to {known}; upgrade wack-lens."
        )


def _first_cause(error: ValidationError) -> str:
    first = error.errors()[0]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
    if first["type"] == "missing":
        return f"the field {field!r} is missing."
    if first["type"] == "extra_forbidden":
        return f"the key {field!r} is unknown."
    if first["type"] == "value_error":
        cause = str(first["ctx"]["error"])
        return f"in {field}, {cause}" if field else cause
    expected = first["msg"].replace("Input should", "should")
    return f"{field or 'the value'} is {first['input']!r:.60}, but {expected}."
