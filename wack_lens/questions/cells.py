"""Reads the lists and records that JSON, Python, NumPy and pandas print into a text cell."""

import ast
import re
import warnings
from typing import Any

from wack_lens.errors import WackError
from wack_lens.questions.columns import as_text
from wack_lens.questions.json_table import TEXT_DECODER

# The closing mark is optional, or an unclosed text would be searched again from each escaped mark in it.
_QUOTED = re.compile(r"""('(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?)(\s+(?=['"]))?""")
_OPENS_LIST = re.compile(r"""(?:array\()?\[[\s\[]*(?:['"]|\{\s*['"]|np\.|\]$)""")
_OPENS_RECORD = re.compile(r"""\{(?=.*['"](?:aliases|value|text|A)['"]\s*:)\s*['"]""", re.DOTALL)
_TUPLE_OR_SET = re.compile(r"""\(\s*(?:['"]|np\.).*,.*\)|\{\s*['"][^:]*\}""", re.DOTALL)
_NUMBERS = re.compile(r"\[\s*-?[\d.]+(?:(?:\s*,\s*|\s+)-?[\d.]+)*\s*\]")
_MAX_CELL_CHARS = 1_000_000


def unpacked(cell: Any, *, plural: bool) -> Any:
    """Returns the list or record that a text spells. Any other cell is returned as it is.

    Under a `plural` header, "a|b" and "[0, 1]" are lists too. Under a singular one they are answers.
    """
    if not isinstance(cell, str) or len(cell) > _MAX_CELL_CHARS:
        return cell
    text = cell.strip()
    is_tuple_or_set = text.endswith((")", "}")) and _TUPLE_OR_SET.fullmatch(text)
    if is_tuple_or_set or _OPENS_LIST.match(text) or _OPENS_RECORD.match(text):
        return _parsed(text)
    if not plural:
        return cell
    if _NUMBERS.fullmatch(text):
        return text[1:-1].replace(",", " ").split()
    if text.startswith("[") and text.endswith("]"):
        if "," in text:
            raise WackError("A list has no quotation marks, so its commas may or may not part its items.")
        text = text[1:-1]
    return text.split("|")


def _parsed(text: str) -> Any:
    """Parses the text as JSON or, failing that, as a Python literal. No code is run."""
    try:
        return as_text(TEXT_DECODER.decode(text))
    except (ValueError, RecursionError):
        # NumPy prints no commas, and Python would join the neighbouring texts into one.
        source = _QUOTED.sub(lambda found: found[1] + (", " if found[2] else ""), text)
    try:
        with warnings.catch_warnings(action="ignore"):  # about unknown backslash escapes
            return as_text(_literal(ast.parse(source, mode="eval").body))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise WackError("A cell looks like a list or a record, but cannot be read as one.") from None


def _literal(node: ast.expr | None) -> Any:
    """Works as `ast.literal_eval`, but keeps the order of a set, and reads np.str_("a") and array(["a"])."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, values):
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Name("array") | ast.Attribute(ast.Name("np")), [argument]):
            return _literal(argument)
        case ast.Name("nan"):
            return None
    return ast.literal_eval(node or "")
