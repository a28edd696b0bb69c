"""run.json: what a run was made with, and whether a new command asks for the same."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from wack_lens.errors import WackError
from wack_lens.files import read_json, write_text
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.prompts.settings import as_settings
from wack_lens.prompts.shots import load_shots
from wack_lens.protocol import as_protocol

FORMAT_VERSION = 1
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
BUILT_IN_LIMIT = 1500  # enough for 100 rows a class from the default model, in minutes on two cores

QUESTION_OPTIONS = ("question_column", "answer_column", "split", "config", "limit")
# Each stage's options with their defaults, and the files whose existence makes those options binding.
STAGES: dict[tuple[str, ...], dict[str, Any]] = {
    ("labels.jsonl", "labels.jsonl.parts/part-*", "imported.jsonl"): {
        "model": DEFAULT_MODEL,
        "revision": None,
        "dtype": None,
        "questions": "builtin",
        **dict.fromkeys(QUESTION_OPTIONS),
        "settings": None,
        "shots": None,
        "chat": False,
        "protocol": "default",
        "seed": 0,
    },
    ("*.h5", "*.h5.parts/part-*"): {
        "hooks": DEFAULT_HOOKS,
        "layers": None,
        "store_dtype": "float32",
    },
    ("results.csv",): {"classifier": "svm", "solver": "torch"},
}
_LIBRARIES = ("wack-lens", "torch", "transformer-lens", "transformers", "scikit-learn", "h5py", "numpy")


def short_name(source: str | os.PathLike[str], file: bool = False) -> str:
    """A model or a source of questions, as a heading or a folder's name."""
    name = Path(source).name
    return Path(name.removesuffix(".gz")).stem if file else name


def run_names(options: Mapping[str, Any]) -> tuple[str, str]:
    """What a run's model and questions are called in tables, and in a study's folders."""
    chat = "-chat" if options.get("chat") else ""
    return short_name(options["model"]) + chat, short_name(options["questions"], file=True)


def read_record(folder: Path) -> dict[str, Any] | None:
    return read_json(folder / "run.json", FORMAT_VERSION)


def write_record(folder: Path, record: Mapping[str, Any]) -> None:
    write_text(folder / "run.json", json.dumps(record, indent=2, ensure_ascii=False) + "\n")


def settle(folder: Path, asked: Mapping[str, Any]) -> dict[str, Any]:
    """The record for a command. What it leaves unsaid comes from the folder, or else from the defaults."""
    known = {name for defaults in STAGES.values() for name in defaults}
    if unknown := set(asked) - known:
        raise WackError(f"Unknown option {min(unknown)!r}; a run takes {', '.join(sorted(known))}.")
    given = {name: _plain(name, value) for name, value in asked.items() if value not in (None, (), [])}
    stored = read_record(folder)
    options: dict[str, Any] = {}
    begun = [any(next(folder.glob(pattern), None) for pattern in patterns) for patterns in STAGES]
    begun[0] = any(begun)  # stores and results rest on the labels' options, even if that file is gone
    for binding, defaults in zip(begun, STAGES.values(), strict=True):
        if not binding:
            options |= {name: given.get(name, _plain(name, value)) for name, value in defaults.items()}
            continue
        if stored is None:
            raise WackError(f"{folder} holds a run's files but no run.json; choose another --out.")
        for name in defaults:
            options[name] = stored["options"][name]
            if name == "questions" and Path(given.get(name, "")).is_file():
                options[name] = given[name]  # a file may move: its fingerprint is compared instead
            elif name in ("model", "revision", "dtype") and "weights" not in stored["model"]:
                options[name] = given.get(name, options[name])  # imported labels: the user has the weights
            elif name in given and _differs(name, given[name], options[name]):
                hint = (
                    "remove results.csv or choose another --out"
                    if "solver" in defaults
                    else "choose another --out"
                )
                raise WackError(
                    f"{folder} was made with {name} {_shown(options[name], given[name])}, "
                    f"not {_shown(given[name], options[name])}; {hint}."
                )
    if options["questions"] == "builtin" and options["limit"] is None:
        options["limit"] = BUILT_IN_LIMIT
    fresh = {"format_version": FORMAT_VERSION, "libraries": _versions()}
    return {**(stored if stored and any(begun) else fresh), "options": options}


def _plain(name: str, value: Any) -> Any:
    """An option as JSON. Files are read or made absolute, so that the record means the same anywhere."""
    if name == "settings":
        settings = as_settings(value)
        if any(callable(setting.template) for setting in settings):
            raise WackError("A run records its settings, so each needs a template that is text.")
        return {setting.name: setting.template for setting in settings}
    if value is None:
        return None
    if name == "protocol":
        return asdict(as_protocol(value))
    if name == "shots":
        return [
            asdict(shot) for shot in (load_shots(value) if isinstance(value, str | os.PathLike) else value)
        ]
    if name in ("model", "questions"):
        reserved = value in ("builtin", "triviaqa", "nq")
        return str(Path(value).resolve()) if Path(value).exists() and not reserved else os.fspath(value)
    if name in ("hooks", "layers"):
        return [value] if isinstance(value, str | int) else list(value)
    return str(value).removeprefix("torch.") if name == "dtype" else value


def _differs(name: str, given: Any, stored: Any) -> bool:
    if name == "protocol":  # a later release may add fields, whose defaults keep the old behaviour
        return any(given.get(field) != value for field, value in stored.items())
    return given != stored


def _shown(value: Any, other: Any) -> str:
    if isinstance(value, dict):
        if list(value) != list(other):
            return ", ".join(value)
        field = next(field for field in value if value[field] != other[field])
        return repr(value[field]) if field == "name" else f"{field}={value[field]!r}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return repr(next((shot for shot in value if shot not in (other or ())), f"{len(value)} shots"))
    return "unset" if value is None else repr(value)


def _versions() -> dict[str, str | None]:
    def version(name: str) -> str | None:
        return next((found.version for found in metadata.distributions(name=name)), None)

    return {name: version(name) for name in _LIBRARIES}
