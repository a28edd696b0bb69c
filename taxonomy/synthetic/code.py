"""Faults in Python functions: a name that does not exist, a changed value, an added statement."""

import ast
import re
from collections.abc import Iterator
from random import Random

from taxonomy.errors import TaxonomyError
from taxonomy.synthetic.edits import Excerpt, Fault, other_number

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


def excerpts(text: str, context_size: int, rng: Random) -> Iterator[Excerpt]:
    """One excerpt per function or method that fits in `context_size` characters."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise TaxonomyError(f"it cannot be parsed as Python ({error}).") from None
    lines = text.split("\n")
    names = frozenset(re.findall(r"\w+", text))
    words = _name_parts(tree)
    actions = _actions(tree, lines)

    functions = list(_functions(tree))
    rng.shuffle(functions)
    for function in functions:
        first, last = function.lineno - 1, function.end_lineno or function.lineno
        answer = "\n".join(lines[first:last])
        if len(answer) > context_size:
            continue
        context = _window(lines, first, last, context_size, rng)
        quoted = _Quoted(function, answer)
        # A statement whose variables the function has adds a behaviour without adding a fabricated one.
        in_scope = {node.id for node in quoted.nodes() if isinstance(node, ast.Name)}
        unseen = [line for line, needs in actions.items() if needs <= in_scope and line not in context]
        faults = {
            "structural": list(_invented_names(quoted, words, names, rng)),
            "behavioral": list(_changed_values(quoted, rng)),
            "semantic": list(_added_statements(quoted, lines, unseen, rng)),
        }
        yield Excerpt(context, f"Show the code of {function.name}.", faults)


class _Quoted:
    """A function's text, and the way from the parser's positions to offsets in it."""

    def __init__(self, function: _Function, text: str) -> None:
        self.function, self.text = function, text
        self._lines = text.split("\n")

    def nodes(self) -> Iterator[ast.AST]:
        """Those of the body, except within f-strings, where Python 3.11's positions are unreliable."""
        pending: list[ast.AST] = list(self.function.body)
        while pending:
            node = pending.pop()
            if not isinstance(node, ast.JoinedStr):
                yield node
                pending.extend(ast.iter_child_nodes(node))

    def start(self, node: ast.expr | ast.stmt) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: ast.expr | ast.stmt) -> int:
        return self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, line_number: int, column: int) -> int:
        index = line_number - self.function.lineno
        # The parser counts columns in UTF-8 bytes.
        before = self._lines[index].encode()[:column].decode()
        return sum(len(line) + 1 for line in self._lines[:index]) + len(before)


def _invented_names(quoted: _Quoted, words: list[str], names: frozenset[str], rng: Random) -> Iterator[Fault]:
    for node in quoted.nodes():
        if not (words and isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)):
            continue
        name = node.func.id if isinstance(node.func, ast.Name) else node.func.attr
        end = quoted.end(node.func)
        # Built from the file's own words, so that it looks as if it belonged there.
        word, (stem, underscore, _) = rng.choice(words), name.rstrip("_").rpartition("_")
        invented = f"{stem}_{word}" if underscore else f"{name}_{word}"
        if name[0].isupper():
            invented = word.title() + name
        if invented not in names and quoted.text[:end].endswith(name):
            yield Fault(quoted.text, end - len(name), end, invented)


def _changed_values(quoted: _Quoted, rng: Random) -> Iterator[Fault]:
    for node in quoted.nodes():
        if isinstance(node, ast.Constant):
            start, end = quoted.start(node), quoted.end(node)
            if isinstance(node.value, bool):
                yield Fault(quoted.text, start, end, str(not node.value))
            elif re.fullmatch(r"(0|[1-9][0-9]*)(\.[0-9]+)?", quoted.text[start:end]):
                yield Fault(quoted.text, start, end, other_number(quoted.text[start:end], rng))
        elif isinstance(node, ast.Compare):
            start, end = quoted.end(node.left), quoted.start(node.comparators[0])
            between = quoted.text[start:end]
            if (operator := between.strip()) in _OPPOSITE:
                start += between.index(operator)
                yield Fault(quoted.text, start, start + len(operator), _OPPOSITE[operator])


def _added_statements(quoted: _Quoted, lines: list[str], unseen: list[str], rng: Random) -> Iterator[Fault]:
    for node in quoted.function.body[1:] if unseen else ():
        indent = lines[node.lineno - 1][: node.col_offset]
        if indent.isspace() and not getattr(node, "decorator_list", None):
            start = quoted.start(node)
            yield Fault(quoted.text, start, start, f"{rng.choice(unseen)}\n{indent}")


def _actions(tree: ast.Module, lines: list[str]) -> dict[str, set[str]]:
    """The one-line calls and assignments that could stand in any function, each with its variables."""
    actions = {}
    for node in ast.walk(tree):
        if not isinstance(node, ast.Expr | ast.Assign | ast.AugAssign) or node.lineno != node.end_lineno:
            continue
        line = lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()
        acts = not isinstance(node, ast.Expr) or isinstance(node.value, ast.Call)
        if acts and not re.search("await|yield", line):
            actions[line] = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return actions


def _name_parts(tree: ast.Module) -> list[str]:
    names = [getattr(node, field, None) for node in ast.walk(tree) for field in ("id", "attr", "name")]
    return sorted({part for name in names if name for part in re.findall("[a-z]{3,}", name.lower())})


def _functions(scope: ast.Module | ast.ClassDef) -> Iterator[_Function]:
    for node in scope.body:
        if isinstance(node, _Function):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node)


def _window(lines: list[str], first: int, last: int, size: int, rng: Random) -> str:
    """Whole lines around `lines[first:last]`, which land anywhere in the window."""
    room = size - len("\n".join(lines[first:last]))
    kept_for_below = rng.randint(0, room)
    while first > 0 and len(lines[first - 1]) < room - kept_for_below:
        first -= 1
        room -= len(lines[first]) + 1
    while last < len(lines) and len(lines[last]) < room:
        room -= len(lines[last]) + 1
        last += 1
    return "\n".join(lines[first:last])
