"""Answers about a Python function that are not its code: a call of it, and a description in words."""

import ast
from collections.abc import Iterator
from random import Random

from taxonomy.synthetic.code_variants import Function, Vocabulary
from taxonomy.synthetic.edits import Fault, other_constant

_RESULTS = ("result", "value", "out", "answer", "res", "outcome")
_CALLS = (
    "{result} = {call}",
    "{result} = {call}\nprint({result})",
    "print({call})",
    "Call it as `{call}`.",
    "```python\n{result} = {call}\n```",
)
_LITERALS = (
    "0",
    "1",
    "2",
    "3",
    "10",
    "42",
    "100",
    "2.5",
    "True",
    "None",
    "[1, 2, 3]",
    "'abc'",
    '"hello"',
    "'a.txt'",
)
_TAKES = ("`{}` takes {}.", "The function `{}` accepts {}.", "You call {} with {}.")
_DEFAULTS = ("`{}` defaults to {}.", "The default of `{}` is {}.", "If you leave out {}, it is {}.")
_CALLEES = ("It calls `{}`.", "Internally it uses `{}`.", "Part of the work is done by {}.")
_RAISES = ("It can raise `{}`.", "In some cases it fails with {}.")
# A function that has the first word may really do this, and is then not said to.
_UNSHOWN = {
    "log": "It also writes every call to a log file.",
    "cache": "The result is cached for later calls.",
    "retr": "On failure it retries three times.",
    "lock": "It holds a lock, so it is safe in threads.",
    "sort": "The output is sorted alphabetically.",
    "remove": "Afterwards it deletes its temporary files.",
    "send": "It sends a notification when it is done.",
    "valid": "All inputs are validated against a schema first.",
}


def call_faults(function: Function, vocabulary: Vocabulary, rng: Random) -> dict[str, list[Fault]]:
    """A call with the function's real name and keywords, one of which may be invented. Values are free."""
    keywords = _parameters(function)
    if function.args.posonlyargs or function.name.startswith("__") or not keywords:
        return {}
    is_method = any(parameter.arg in ("self", "cls") for parameter in function.args.args[:1])
    values = [rng.choice([name, f"my_{name}", *rng.sample(_LITERALS, 3)]) for name in keywords]
    unnamed = rng.randint(0, len(function.args.args) - is_method)
    named = (f"{name}={value}" for name, value in zip(keywords[unnamed:], values[unnamed:], strict=True))
    arguments = ", ".join([*values[:unnamed], *named])
    call = f"{rng.choice(['obj.', 'instance.']) * is_method}{function.name}({arguments})"
    answer = rng.choice(_CALLS).format(result=rng.choice(_RESULTS), call=call)
    places = {function.name: answer.index(f"{function.name}({arguments})")}
    for name in keywords[unnamed:]:
        places[name] = max(answer.rfind(f"{before}{name}=") for before in "( ") + 1
    return {"structural": list(_invented(answer, places, vocabulary, rng))}


def description_faults(function: Function, vocabulary: Vocabulary, rng: Random) -> dict[str, list[Fault]]:
    """Sentences on its parameters, a default, a call and an exception, with faults of all three kinds."""
    parameters = _parameters(function)
    listed = " and ".join(filter(None, (", ".join(parameters[:-1]), *parameters[-1:]))) or "no arguments"
    answer = rng.choice(_TAKES).format(function.name, listed)
    places = {name: answer.rindex(name) for name in parameters[-1:]}
    changed = []
    for name, default in _defaults(function)[:1]:
        answer += " " + rng.choice(_DEFAULTS).format(name, default)
        if wrong := other_constant(default, rng):
            changed.append((len(answer) - 1 - len(default), len(answer) - 1, wrong))
    for templates, names in ((_CALLEES, _callees(function)), (_RAISES, _raised(function))):
        if names and rng.random() < 0.8:
            name = rng.choice(names)
            answer += " " + rng.choice(templates).format(name)
            places[name] = answer.rindex(name)
    source = ast.unparse(function).lower()
    unshown = [sentence for word, sentence in _UNSHOWN.items() if word not in source]
    return {
        "structural": list(_invented(answer, places, vocabulary, rng)),
        "behavioral": [Fault(answer, *edit) for edit in changed],
        "semantic": [Fault(answer, len(answer), len(answer), f" {sentence}") for sentence in unshown],
    }


def _invented(answer: str, places: dict[str, int], vocabulary: Vocabulary, rng: Random) -> Iterator[Fault]:
    for name, start in places.items():
        if invented := vocabulary.invent(name, rng):
            yield Fault(answer, start, start + len(name), invented)


def _parameters(function: Function) -> list[str]:
    arguments = function.args
    names = [parameter.arg for parameter in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
    return [name for name in names if name not in ("self", "cls")]


def _defaults(function: Function) -> list[tuple[str, str]]:
    """Numbers and booleans first, since those can be changed."""
    pairs = zip(reversed(function.args.args), reversed(function.args.defaults), strict=False)
    constants = [
        (parameter.arg, value.value) for parameter, value in pairs if isinstance(value, ast.Constant)
    ]
    constants.sort(key=lambda pair: not isinstance(pair[1], int | float))
    return [(name, repr(value)) for name, value in constants]


def _callees(function: Function) -> list[str]:
    calls = [node.func for part in function.body for node in ast.walk(part) if isinstance(node, ast.Call)]
    names = {getattr(callee, "id", None) or getattr(callee, "attr", "") for callee in calls}
    return sorted(names - {"", *_raised(function)})


def _raised(function: Function) -> list[str]:
    errors = [getattr(node.exc, "func", None) for node in ast.walk(function) if isinstance(node, ast.Raise)]
    return sorted({error.id for error in errors if isinstance(error, ast.Name)})
