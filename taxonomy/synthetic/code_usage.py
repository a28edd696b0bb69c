"""Answers about a Python function that are not its code: a call of it, and a description in words."""

import ast
from collections.abc import Iterator
from random import Random

from taxonomy.synthetic.code_variants import Function, Vocabulary
from taxonomy.synthetic.edits import Fault, other_constant
from taxonomy.synthetic.statements import WORDING

_WORDING = WORDING["code"]


def call_faults(function: Function, vocabulary: Vocabulary, rng: Random) -> dict[str, list[Fault]]:
    """Returns the faults that a call of the function admits: an invented name or keyword. Values are free."""
    keywords = _parameters(function)
    if function.args.posonlyargs or function.name.startswith("__") or not keywords:
        return {}
    is_method = any(parameter.arg in ("self", "cls") for parameter in function.args.args[:1])
    values = [rng.choice([name, f"my_{name}", *rng.sample(_WORDING["literals"], 3)]) for name in keywords]
    unnamed = rng.randint(0, len(function.args.args) - is_method)
    named = (f"{name}={value}" for name, value in zip(keywords[unnamed:], values[unnamed:], strict=True))
    arguments = ", ".join([*values[:unnamed], *named])
    call = f"{rng.choice(['obj.', 'instance.']) * is_method}{function.name}({arguments})"
    answer = rng.choice(_WORDING["calls"]).format(result=rng.choice(_WORDING["results"]), call=call)
    places = {function.name: answer.index(f"{function.name}({arguments})")}
    for name in keywords[unnamed:]:
        places[name] = max(answer.rfind(f"{before}{name}=") for before in "( ") + 1
    return {"structural": list(_invented(answer, places, vocabulary, rng))}


def description_faults(function: Function, vocabulary: Vocabulary, rng: Random) -> dict[str, list[Fault]]:
    """Returns the faults in a description of its parameters, a default, a call and an exception."""
    parameters = _parameters(function)
    listed = " and ".join(filter(None, (", ".join(parameters[:-1]), *parameters[-1:]))) or "no arguments"
    answer = rng.choice(_WORDING["takes"]).format(function.name, listed)
    places = {name: answer.rindex(name) for name in parameters[-1:]}
    changed = []
    for name, default in _defaults(function)[:1]:
        answer += " " + rng.choice(_WORDING["defaults"]).format(name, default)
        if wrong := other_constant(default, rng):
            changed.append((len(answer) - 1 - len(default), len(answer) - 1, wrong))
    for kind, names in (("callees", _callees(function)), ("raises", _raised(function))):
        if names and rng.random() < 0.8:
            name = rng.choice(names)
            answer += " " + rng.choice(_WORDING[kind]).format(name)
            places[name] = answer.rindex(name)
    source = ast.unparse(function).lower()
    unshown = [sentence for word, sentence in _WORDING["unshown"].items() if word not in source]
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
    """Returns the parameters with constant defaults. Those that can be changed come first."""
    pairs = zip(reversed(function.args.args), reversed(function.args.defaults), strict=False)
    constants = [(name.arg, value.value) for name, value in pairs if isinstance(value, ast.Constant)]
    constants.sort(key=lambda pair: not isinstance(pair[1], int | float))
    return [(name, repr(value)) for name, value in constants]


def _callees(function: Function) -> list[str]:
    calls = [node.func for part in function.body for node in ast.walk(part) if isinstance(node, ast.Call)]
    names = {getattr(callee, "id", None) or getattr(callee, "attr", "") for callee in calls}
    return sorted(names - {"", *_raised(function)})


def _raised(function: Function) -> list[str]:
    errors = [getattr(node.exc, "func", None) for node in ast.walk(function) if isinstance(node, ast.Raise)]
    return sorted({error.id for error in errors if isinstance(error, ast.Name)})
