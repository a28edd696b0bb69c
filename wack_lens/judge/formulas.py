"""Replaces each formula in a text by its value, so that equal formulas are spelled alike.

A formula without variables becomes a number. One with variables becomes a word: a hash of its values at a few
fixed points. The formula is parsed but never run as code, and all arithmetic is in floats, so a tower of
powers overflows at once instead of hanging. That needs no timeout, which would only work in the main thread.
"""

import ast
import math
import operator
import re
from itertools import pairwise
from typing import Any

from wack_lens.hashing import digest, uniform

MAX_FORMULA_CHARS = 200
SAMPLE_POINTS = 3

_FUNCTIONS = {"√": math.sqrt, "sin": math.sin, "cos": math.cos, "tan": math.tan, "ln": math.log}
_CONSTANTS = {"π": math.pi, "e": math.e}
_OPERATORS: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_OPERATORS |= {ast.Div: operator.truediv, ast.Pow: math.pow, ast.USub: operator.neg}

_TERM = r"-?(?:\d++(?:\.\d++)?|[()π]|√ ?|\^-?|(?:sin|cos|tan|ln) ?|[A-Za-z]{1,3}+(?![A-Za-z\d]))++"
_OPERATOR = r"(?!(?<=[A-Za-z]{2}) -\S) ?[-+*/^=<>≤≥≠] ?"  # "is -1" subtracts nothing.
# Letters after a number and a space are a unit, as in "5 m/s^2".
_FORMULA = re.compile(rf"(?<![\w./^])(?!(?<=\d )[A-Za-z]){_TERM}(?:{_OPERATOR}{_TERM})*+")
# What tells a formula from a word, a date, a score or a plain sum, which is a question and no answer.
IS_FORMULA = re.compile(
    r"[\^√π=<>≤≥≠]|\)/\(|\b(?:sin|cos|tan|ln)\b|\d[xyz]\b|\b[a-z] ?[-+*/] ?(?:\d|[a-z]\b)"
)
_RELATION = re.compile(r" ?([=<>≤≥≠]) ?")
_NUMBER = re.compile(r"-?[\d.]+")
_TOKEN = re.compile(r"[\d.]+|sin|cos|tan|ln|\S")


def with_formulas_evaluated(text: str) -> str:
    """Returns the text with each formula replaced by its value. One that cannot be read stays as it is.

    A calculation is replaced by the result that it states, right or wrong. In "y = 2x", "y =" stays.

    Examples
    --------
    >>> with_formulas_evaluated("2^10, or 6*7 = 49")
    '1024, or 49'
    """
    return _FORMULA.sub(lambda found: _replacement(found[0]), text)


def _replacement(formula: str) -> str:
    if len(formula) > MAX_FORMULA_CHARS or not IS_FORMULA.search(formula):
        return formula
    if formula.count(")") > formula.count("(") and formula.endswith(")"):  # It closes a remark.
        return _replacement(formula[:-1]) + ")"
    pieces = _RELATION.split(formula)
    sides, relations = pieces[::2], pieces[1::2]
    try:
        values = [[_value(_parse(side), point) for point in range(SAMPLE_POINTS)] for side in sides]
        is_constant = all(len(set(side)) == 1 for side in values)
        if not relations or (set(relations) == {"="} and is_constant):
            return next((side for side in sides[::-1] if _NUMBER.fullmatch(side)), _spelled(values[-1]))
        for name, result in ((sides[0], sides[-1]), (sides[-1], sides[0])):
            if set(relations) == {"="} and name.isalpha():
                return f"{name} = {_replacement(result)}"
        return formula if is_constant else "f" + digest(sorted(map(_comparison, relations, pairwise(values))))
    except (SyntaxError, ValueError, ArithmeticError, LookupError, RecursionError):
        return formula


def _parse(side: str) -> ast.expr:
    """Parses one side of a formula, after writing out its implied products: "2xy" is 2 * x * y."""
    source, tokens = "", _TOKEN.findall(side)
    for before, token in pairwise(["(", *tokens]):
        if before not in "(+-*/^" and before not in _FUNCTIONS and token not in ")+-*/^":
            source += "*"
        piece = f"f{list(_FUNCTIONS).index(token)}" if token in _FUNCTIONS else token.replace("^", "**")
        source += f"({piece})" if before in _FUNCTIONS and token != "(" else piece
    return ast.parse(source, mode="eval").body


def _value(node: ast.expr, point: int) -> float:
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.Name(name):
            return _CONSTANTS.get(name) or 1 + 9 * uniform(name, point)
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand, point))
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left, point), _value(right, point))
        case ast.Call(ast.Name(name), [argument]):
            return list(_FUNCTIONS.values())[int(name[1:])](_value(argument, point))
    raise ValueError("This is no arithmetic.")


def _comparison(relation: str, sides: tuple[list[float], list[float]]) -> str:
    """Returns a text that is the same for "x > 3", "3 < x" and "2x > 6"."""
    gaps = [left - right for left, right in zip(*sides, strict=True)]
    scale = gaps[0] if relation in "=≠" else abs(gaps[0]) * (1 if relation in ">≥" else -1)
    return relation.replace("<", ">").replace("≤", "≥") + _spelled([gap / scale for gap in gaps])


def _spelled(values: list[float]) -> str:
    texts = [f"{value:.0f}" if value.is_integer() and value < 1e15 else f"{value:.10g}" for value in values]
    return texts[0] if len(set(texts)) == 1 else "f" + digest(texts)
