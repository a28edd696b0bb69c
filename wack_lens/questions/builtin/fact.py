"""A built-in fact, before it is put into words."""

from typing import NamedTuple


class Fact(NamedTuple):
    """`fields` fill the blanks of the relation's templates in wordings.toml."""

    relation: str
    golds: str | tuple[str, ...]
    fields: dict[str, object]
