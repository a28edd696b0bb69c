"""Turns the typed values of JSON, Parquet and Python into the text that a person would have written."""

import math
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from wack_lens.errors import WackError
from wack_lens.json_rows import MAX_NESTING


def as_text(value: Any, depth: int = 0) -> Any:
    """Returns `value` with every number, truth value and date inside it as text. NaN becomes None."""
    if value is None or isinstance(value, str):
        return value
    if depth > MAX_NESTING:
        raise WackError(f"A value is nested more than {MAX_NESTING} levels deep.")
    if isinstance(value, Mapping):
        return {key: as_text(item, depth + 1) for key, item in value.items()}
    if getattr(value, "ndim", 0) or getattr(value, "dtype", None) == "bool":  # from NumPy
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [as_text(item, depth + 1) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Integral | Decimal):
        return str(value)
    if isinstance(value, Real):
        # One gap in a column of years makes pandas store them all as floats.
        return None if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, date | time):
        return str(value)
    return value
