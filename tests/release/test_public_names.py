"""Every public name is documented in the NumPy style, and every public class prints usefully."""

import ast
import dataclasses
import doctest
import functools
import importlib
import inspect

import griffe
import pytest

PACKAGES = ("wack_lens", "probes", "taxonomy", "experiments")
NAMES = [f"{package}.{name}" for package in PACKAGES for name in importlib.import_module(package).__all__]


def resolve(name):
    package, _, attribute = name.partition(".")
    return getattr(importlib.import_module(package), attribute)


def sections(thing):
    """The sections of a docstring by kind, as the manual's own parser reads them."""
    parsed = griffe.Docstring(inspect.cleandoc(thing.__doc__ or "")).parse("numpy", warnings=False)
    return {section.kind.value: section.value for section in parsed}


def described(found, *kinds):
    entries = [entry for kind in kinds for entry in found.get(kind, ()) if entry.description]
    return {name.strip(" *") for entry in entries for name in entry.name.split(",")}


def parameters(function):
    return {name for name in inspect.signature(function).parameters if name[0] != "_"} - {"self", "cls"}


def mismatch(documented, actual):
    if missing := actual - documented:
        yield f"does not describe {sorted(missing)}"
    if extra := documented - actual:
        yield f"describes {sorted(extra)}, which it does not take"


def example_calls(thing):
    """The calls in a docstring's examples. An example that is not Python raises a SyntaxError."""
    source = "".join(example.source for example in doctest.DocTestParser().get_examples(thing.__doc__ or ""))
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]


def example_faults(thing):
    if "examples" not in sections(thing) or ">>>" not in thing.__doc__:
        yield "has no Examples section with >>>"
    public = {name.partition(".")[2]: name for name in NAMES}
    for call in example_calls(thing):
        name = getattr(call.func, "id", None)
        if name in public and inspect.isfunction(function := resolve(public[name])):
            try:
                keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
                inspect.signature(function).bind_partial(*call.args, **keywords)
            except TypeError as error:
                yield f"has an example that calls {name} wrongly: {error}"


def function_faults(function):
    found = sections(function)
    if not found.get("text"):
        yield "has no summary"
    yield from mismatch(described(found, "parameters", "other parameters"), parameters(function))
    returns_nothing = inspect.signature(function).return_annotation in (None, "None")
    if not returns_nothing and not {"returns", "yields"} & set(found):
        yield "has no Returns section"


def members(cls):
    """The public methods and properties that the project defines for a class."""
    for base in cls.__mro__:
        if base is cls or base.__module__.partition(".")[0] in PACKAGES:
            yield from ((name, member) for name, member in vars(base).items() if name[0] != "_")


def fields(cls):
    if dataclasses.is_dataclass(cls):
        return {field.name for field in dataclasses.fields(cls) if field.name[0] != "_"}
    names = getattr(cls, "_fields", None) or getattr(cls, "model_fields", None)
    return set(names or getattr(cls, "__optional_keys__", ()))


def class_faults(cls):
    found = sections(cls)
    is_constructed = any(getattr(call.func, "id", None) == cls.__name__ for call in example_calls(cls))
    if names := fields(cls):
        yield from mismatch(described(found, "parameters", "attributes") & names, names)
    elif "parameters" in found or (is_constructed and inspect.isfunction(cls.__init__)):
        yield from mismatch(described(found, "parameters", "other parameters"), parameters(cls))
    if cls.__repr__ is object.__repr__:
        yield "has object's default repr"
    for name, member in members(cls):
        member = getattr(member, "__func__", member)
        if inspect.isfunction(member):
            yield from (f".{name} {fault}" for fault in function_faults(member))
        is_property = isinstance(member, property | functools.cached_property)
        if is_property and not member.__doc__ and name not in described(found, "attributes"):
            yield f".{name} has no docstring"


def faults(thing):
    return [*(class_faults if inspect.isclass(thing) else function_faults)(thing), *example_faults(thing)]


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_is_documented(name):
    assert faults(resolve(name)) == []


def test_the_check_finds_each_kind_of_fault():
    class Bare:
        """A class.

        Examples
        --------
        >>> Bare(load_model("gpt2", 1, 2, 3, 4, 5, 6, 7))
        """

        def __init__(self, size): ...

        def grow(self, factor) -> int:
            """Grows.

            Parameters
            ----------
            step
                A name that the method does not have.
            """

    assert [fault.partition(":")[0] for fault in faults(Bare)] == [
        "does not describe ['size']",
        "has object's default repr",
        ".grow does not describe ['factor']",
        ".grow describes ['step'], which it does not take",
        ".grow has no Returns section",
        "has an example that calls load_model wrongly",
    ]
