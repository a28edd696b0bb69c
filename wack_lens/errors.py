"""The error that bad input raises, and the way to make it say where the input is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class WackError(ValueError):
    """Bad input, or something else that you can mend. It is a `ValueError`.

    The message names the cause, and the command line prints it without a traceback.

    Examples
    --------
    >>> try:
    ...     load_questions("missing.csv")
    ... except WackError as error:
    ...     print(error)
    """


class DamagedFile(WackError):
    """One of our own files cannot be read. If it is derived from others, it can be made again."""


class StaleJournal(WackError):
    """Unfinished batches were made with other options."""


def first_sentence(error: BaseException) -> str:
    """What a library's error says, short enough to stand inside one of ours."""
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")


@contextmanager
def located(where: object, kind: type[WackError] = WackError) -> Iterator[None]:
    """Raises any complaint about the input again, as an error of this `kind` that begins with `where`."""
    from pydantic import ValidationError  # not at the top, which `--help` would wait for

    try:
        yield
    except ValidationError as error:
        raise kind(f"{where}: {_first_cause(error.errors()[0])}") from None
    except WackError as error:
        raise kind(f"{where}: {error}") from None


def _first_cause(first: Any) -> str:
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
