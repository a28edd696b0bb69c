"""The error that bad input raises, and the way to make it say where the input is."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from wack_lens.errors import WackError


class TaxonomyError(WackError):
    """Bad samples, labels or predictions. The message names the file, the row and the cause.

    Examples
    --------
    >>> try:
    ...     read_samples("missing.jsonl")
    ... except TaxonomyError as error:
    ...     print(error)
    """


@contextmanager
def located(where: object) -> Iterator[None]:
    """Raises any complaint about the input again, as a `TaxonomyError` that begins with `where`."""
    try:
        yield
    except ValidationError as error:
        raise TaxonomyError(f"{where}: {_first_cause(error)}") from None
    except WackError as error:
        raise TaxonomyError(f"{where}: {error}") from None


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
