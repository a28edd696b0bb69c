"""Faults in Python functions: a name that does not exist, a changed value, an added statement."""

import ast
import re
from collections.abc import Iterator
from random import Random

from taxonomy.samples import TaxonomyError
from taxonomy.synthetic.code_usage import call_faults, description_faults
from taxonomy.synthetic.code_variants import Function, Vocabulary, rewritten
from taxonomy.synthetic.edits import Excerpt, Fault, Faults, other_constant

_Actions = dict[str, set[str]]  # statements of one line, each with the variables that it needs
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


def excerpts(text: str, context_size: int, rng: Random, verbatim: bool) -> Iterator[Excerpt]:
    """Yields one excerpt per function or method that fits in `context_size` characters."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise TaxonomyError(f"it cannot be parsed as Python ({error}).") from None
    lines = text.split("\n")
    vocabulary, actions = Vocabulary(text, tree), _actions(tree, lines)

    functions = list(_functions(tree))
    rng.shuffle(functions)
    for function in functions:
        first, last = function.lineno - 1, function.end_lineno or function.lineno
        quotation = "\n".join(lines[first:last])
        if len(quotation) > context_size:
            continue
        context = _window(lines, first, last, context_size, rng)
        unseen = {line: needs for line, needs in actions.items() if line not in context}
        if verbatim:
            faults = _code_faults(_Source(function, quotation), vocabulary, unseen, rng)
            yield Excerpt(context, f"Show the code of {function.name}.", faults)
            continue
        rewrite = ("Rewrite {}.", _rewrite_faults(function, vocabulary, unseen, rng))
        call = ("How do I call {}?", call_faults(function, vocabulary, rng))
        description = ("Describe {}.", description_faults(function, vocabulary, rng))
        if forms := [form for form in (rewrite, rewrite, call, description) if any(form[1].values())]:
            request, faults = rng.choice(forms)
            yield Excerpt(context, request.format(function.name), faults)


class _Source:
    """A function's text, and the way from the parser's positions to offsets in it."""

    def __init__(self, function: Function, text: str) -> None:
        self.function, self.text = function, text
        self._lines = text.split("\n")

    def nodes(self) -> Iterator[ast.AST]:
        """Yields the nodes of the body, but none inside an f-string, where positions are unreliable."""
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


def _rewrite_faults(function: Function, vocabulary: Vocabulary, unseen: _Actions, rng: Random) -> Faults:
    try:
        answer = rewritten(function, vocabulary, rng)
        source = _Source(next(_functions(ast.parse(answer))), answer)
    except (RecursionError, SyntaxError, ValueError):  # too deep to copy, or an unprintable f-string
        return {}
    return _code_faults(source, vocabulary, unseen, rng)


def _code_faults(source: _Source, vocabulary: Vocabulary, unseen: _Actions, rng: Random) -> Faults:
    # A statement whose variables the function has adds a behaviour without adding a fabricated one.
    in_scope = {node.id for node in source.nodes() if isinstance(node, ast.Name)}
    statements = [line for line, needs in unseen.items() if needs <= in_scope and line not in source.text]
    return {
        "structural": list(_invented_names(source, vocabulary, rng)),
        "behavioral": list(_changed_values(source, rng)),
        "semantic": list(_added_statements(source, statements, rng)),
    }


def _invented_names(source: _Source, vocabulary: Vocabulary, rng: Random) -> Iterator[Fault]:
    for node in source.nodes():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
            name = node.func.id if isinstance(node.func, ast.Name) else node.func.attr
            end, invented = source.end(node.func), vocabulary.invent(name, rng)
            is_new = invented not in re.findall(r"\w+", source.text)
            if invented and is_new and source.text[:end].endswith(name):
                yield Fault(source.text, end - len(name), end, invented)


def _changed_values(source: _Source, rng: Random) -> Iterator[Fault]:
    for node in source.nodes():
        if isinstance(node, ast.Constant):
            start, end = source.start(node), source.end(node)
            if wrong := other_constant(source.text[start:end], rng):
                yield Fault(source.text, start, end, wrong)
        elif isinstance(node, ast.Compare):
            start, end = source.end(node.left), source.start(node.comparators[0])
            between = source.text[start:end]
            if (operator := between.strip()) in _OPPOSITE:
                start += between.index(operator)
                yield Fault(source.text, start, start + len(operator), _OPPOSITE[operator])


def _added_statements(source: _Source, unseen: list[str], rng: Random) -> Iterator[Fault]:
    for node in source.function.body[1:] if unseen else ():
        start = source.start(node)
        indent = source.text[:start].rpartition("\n")[2]
        if indent.isspace() and not getattr(node, "decorator_list", None):
            yield Fault(source.text, start, start, f"{rng.choice(unseen)}\n{indent}")


def _actions(tree: ast.Module, lines: list[str]) -> _Actions:
    """Returns the one-line calls and assignments that could stand in any function, with their variables."""
    actions = {}
    for node in ast.walk(tree):
        if not isinstance(node, ast.Expr | ast.Assign | ast.AugAssign) or node.lineno != node.end_lineno:
            continue
        line = lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()
        acts = not isinstance(node, ast.Expr) or isinstance(node.value, ast.Call)
        if acts and not re.search("await|yield", line):
            actions[line] = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return actions


def _functions(scope: ast.Module | ast.ClassDef) -> Iterator[Function]:
    for node in scope.body:
        if isinstance(node, Function):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node)


def _window(lines: list[str], first: int, last: int, size: int, rng: Random) -> str:
    """Returns up to `size` characters of whole lines, with `lines[first:last]` anywhere among them."""
    room = size - len("\n".join(lines[first:last]))
    room_below = rng.randint(0, room)
    while first > 0 and len(lines[first - 1]) < room - room_below:
        first -= 1
        room -= len(lines[first]) + 1
    while last < len(lines) and len(lines[last]) < room:
        room -= len(lines[last]) + 1
        last += 1
    return "\n".join(lines[first:last])
