"""A built-in fact before it is put into words, and the data files that go with the facts."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple


class Fact(NamedTuple):
    """A relation and its golds. `fields` fill the blanks of the relation's templates in wordings.toml."""

    relation: str
    golds: str | tuple[str, ...]
    fields: dict[str, object]


@cache
def read_data(name: str) -> dict[str, Any]:
    """Returns the contents of "wordings" or "exceptions", the TOML files beside this module."""
    return tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
