"""Users' values for each prompt, such as labels: lists, arrays, Series and mappings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import pandas as pd

from wack_lens.engine.positions import Everywhere
from wack_lens.errors import WackError


def label_text(value: Any, what: str = "label") -> str:
    """Returns a label as text, with one spelling for each class.

    Both 1 and 1.0 become "1", and a missing value becomes the empty text.
    """
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | dict | set):
        raise WackError(
            f"A {what} is one value, not {value!r:.40}; for one-hot rows, give each row's argmax."
        )
    if pd.isna(value):
        return ""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise WackError(
            f"The {what} {text!a:.60} holds a NUL or half of a character, which no store can keep."
        )
    return text


def id_text(value: Any) -> str:
    return label_text(value, "prompt's id")


def one_column(values: Any, what: str) -> Any:
    """Returns `values`, and raises if they are a whole table, a single value, or prompts in a mapping.

    Iterating over a table would give its column names, and over a mapping its keys.
    """
    if isinstance(values, pd.DataFrame) or hasattr(values, "column_names"):
        raise WackError(f"`{what}` is a whole table; give one of its columns.")
    if isinstance(values, str | bytes | Real) and what in ("prompts", "labels"):
        kind = "string" if isinstance(values, str) else "value"
        raise WackError(f"`{what}` is one {kind}; put it in a list.")
    if isinstance(values, Mapping) and what == "prompts":
        raise WackError("`prompts` is a mapping; give its values as prompts, and its keys as `ids`.")
    return values


def by_id(values: Any, ids: Sequence[str], what: str) -> list[Any]:
    """Returns a value for each of `ids`.

    A mapping is read by id, and so is a Series whose index holds ids. Anything else is read in order.
    """
    values = one_column(values, what)
    if isinstance(values, pd.Series) and not values.index.equals(pd.RangeIndex(len(values))):
        keys, are_numbers = list(map(id_text, values.index)), pd.api.types.is_numeric_dtype(values.index)
        if are_numbers and list(ids) == list(map(str, range(len(ids)))) and set(keys) <= set(ids):
            raise WackError(
                f"`{what}` is a Series whose index could be the prompts' numbers or be left from a shuffle; "
                "give `.to_dict()` for the first, or `.to_list()` for the second."
            )
        if set(keys) <= set(ids) or not are_numbers:
            if not values.index.is_unique:
                raise WackError(f"The index of `{what}` repeats an id.")
            values = values.to_dict()
    if isinstance(values, Mapping):
        keyed = {id_text(key): value for key, value in values.items()}
        if unknown := keyed.keys() - set(ids):
            raise WackError(f"The store has no prompt with the id {min(unknown)!r}.")
        return [keyed.get(id) for id in ids]
    listed = values.tolist() if hasattr(values, "tolist") else list(values)
    if len(listed) != len(ids):
        raise WackError(f"There are {len(listed):,} values for the store's {len(ids):,} prompts.")
    return listed


def side_by_side(
    prompts: Iterable[Any], columns: Mapping[str, Iterable[Any]]
) -> Iterator[tuple[int, Any, dict]]:
    """Yields each prompt's number, the prompt, and its value in each column. All may be generators."""
    given = {name: iter(column) for name, column in columns.items()}
    missing = object()
    for number, prompt in enumerate(prompts):
        row = {name: next(column, missing) for name, column in given.items()}
        if short := [name for name, value in row.items() if value is missing]:
            raise WackError(f"There are fewer {short[0]} than prompts.")
        yield number, prompt, row
    for name, column in given.items():
        if not isinstance(columns[name], Everywhere) and next(column, missing) is not missing:
            raise WackError(f"There are more {name} than prompts.")
