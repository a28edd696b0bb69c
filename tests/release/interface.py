"""Prints the public interface. After adding to it:

python -m tests.release.interface > tests/release/interface.txt
"""

import dataclasses
import importlib
import inspect

import click

import cli

# The classes that have more members than are public.
MEMBERS = {
    "Run": ["__init__", "close", "draws", "labels", "results", "store"],
    "Compute": ["__init__", "close"],
    "Store": ["open", "close", "read", "rows", "positions", "__getitem__"],
    "Detector": ["load", "frame", "predict", "predict_many", "watching"],
    "Repair": ["load", "applied"],
    "SpanDetector": ["train", "load", "save", "predict", "detect"],
}


def signature(function):
    found = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(kind):
    if issubclass(kind, Exception):
        yield f" < {kind.__base__.__name__}"
    elif kind.__name__ not in MEMBERS and (dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields")):
        yield signature(kind)
    elif kind.__name__ not in MEMBERS:
        yield signature(kind.__init__)
    fields = getattr(kind, "__slots__", ())  # the signature has those
    members = [name for name in vars(kind) if not name.startswith(("_", "model_")) and name not in fields]
    for name in sorted(MEMBERS.get(kind.__name__, members)):
        value = getattr(kind, name)
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield f".{name}{signature(value)}"
        elif hasattr(value, "__get__"):
            yield f".{name}"


def flags(command, path):
    for option in command.params:
        kind = "|".join(option.type.choices) if isinstance(option.type, click.Choice) else option.type.name
        default = (
            f" = {option.default}" if isinstance(option.default, str | int | float) and option.default else ""
        )
        marks = "..." * option.multiple + "!" * option.required
        yield f"{path} {' '.join(option.opts + option.secondary_opts)}: {kind}{marks}{default}"
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from flags(inner, f"{path} {name}")


def lines():
    for package in map(importlib.import_module, ("wack_lens", "probes", "taxonomy", "experiments")):
        for name in sorted(package.__all__):
            value = getattr(package, name)
            for rest in members(value) if inspect.isclass(value) else [signature(value)]:
                yield f"{package.__name__}.{name}{rest}"
    yield from flags(cli.main, "wack-lens")


if __name__ == "__main__":
    print(*lines(), sep="\n")
