"""Other ways to write the same Python function, and names that look as if its file had them."""

import ast
import builtins
import copy
import keyword
import re
from random import Random

Function = ast.FunctionDef | ast.AsyncFunctionDef

_MIRRORED: dict[type, type] = {ast.Eq: ast.Eq, ast.NotEq: ast.NotEq, ast.Lt: ast.Gt, ast.LtE: ast.GtE}
_MIRRORED |= {right: left for left, right in _MIRRORED.items()}
_USUAL_NAMES = ("result", "item", "value", "entry", "current", "output", "tmp", "element", "found", "res")
# Each binds a name without an `ast.Name`, or opens a scope in which the name may mean something else.
_OTHER_BINDINGS = (ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom, ast.Match, ast.ClassDef, ast.Lambda)


class Vocabulary:
    """The names of a file, and the words that they are made of."""

    def __init__(self, text: str, tree: ast.Module) -> None:
        self.taken = frozenset([*re.findall(r"\w+", text), *keyword.kwlist, *dir(builtins)])
        names = [getattr(node, field, None) for node in ast.walk(tree) for field in ("id", "attr", "name")]
        words = {word for name in names if name for word in re.findall("[a-z]{3,}", name.lower())}
        self.words = sorted(words)

    def invent(self, name: str, rng: Random) -> str | None:
        """Returns a name that has the form of `name` and that the file lacks, or None."""
        if not self.words:
            return None
        word, (stem, underscore, _) = rng.choice(self.words), name.rstrip("_").rpartition("_")
        invented = f"{stem}_{word}" if underscore else f"{name}_{word}"
        if name[0].isupper():
            invented = word.title() + name
        return None if invented in self.taken else invented


def rewritten(function: Function, vocabulary: Vocabulary, rng: Random) -> str:
    """Returns code that does the same, with other variable names, tests turned round and a fresh layout."""
    function = copy.deepcopy(function)
    function.decorator_list = []
    if ast.get_docstring(function) and len(function.body) > 1:
        del function.body[0]
    new_names: dict[str, str] = {}
    for name in _local_variables(function):
        # Half are made as the faults' invented names are, so that a name's form gives nothing away.
        new = vocabulary.invent(name, rng) if rng.random() < 0.5 else rng.choice(_USUAL_NAMES)
        if new and new not in vocabulary.taken and new not in new_names.values():
            new_names[name] = new
    for node in (node for statement in function.body for node in ast.walk(statement)):
        if isinstance(node, ast.Name):
            node.id = new_names.get(node.id, node.id)
        elif isinstance(node, ast.Compare) and rng.random() < 0.3:
            _mirror(node)
        elif isinstance(node, ast.If) and node.orelse and rng.random() < 0.5:
            node.test = ast.UnaryOp(ast.Not(), node.test)
            node.body, node.orelse = node.orelse, node.body
    last = function.body[-1]
    unused = [name for name in _USUAL_NAMES if name not in {*vocabulary.taken, *new_names.values()}]
    if isinstance(last, ast.Return) and isinstance(last.value, ast.Call | ast.BinOp) and unused:
        result = ast.Name(rng.choice(unused))
        function.body[-1:] = [ast.Assign([result], last.value, lineno=0), ast.Return(result)]
    return ast.unparse(function)


def _local_variables(function: Function) -> list[str]:
    """Returns the variables that can be renamed safely. Parameters cannot, since callers name them."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    if any(isinstance(node, (*_OTHER_BINDINGS, ast.FunctionDef, ast.AsyncFunctionDef)) for node in nodes):
        return []
    names = [node for node in nodes if isinstance(node, ast.Name)]
    if {"locals", "vars", "eval", "exec"} & {name.id for name in names}:
        return []
    fixed = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    fixed |= {node.name or "" for node in nodes if isinstance(node, ast.ExceptHandler)}
    # A comprehension's variable may hide a global of the same name, which the rest of the function reads.
    targets = [node.target for node in nodes if isinstance(node, ast.comprehension)]
    fixed |= {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    return sorted({name.id for name in names if isinstance(name.ctx, ast.Store)} - fixed - {"_"})


def _mirror(test: ast.Compare) -> None:
    sides = test.left, test.comparators[0]
    has_effects = any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(test))
    if len(test.ops) == 1 and type(test.ops[0]) in _MIRRORED and not has_effects:
        test.left, test.comparators, test.ops = sides[1], [sides[0]], [_MIRRORED[type(test.ops[0])]()]
