"""A run's options: their defaults, which may change, and how a command's meet a folder's."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from probes.fitting.linear import Fitter
from probes.sweeps.reader import DEFAULT_READER
from probes.sweeps.wack_labels import of_kinds
from wack_lens.errors import WackError
from wack_lens.judge import Judge
from wack_lens.labels.labeller import with_options
from wack_lens.labels.places import DEFAULT_POSITIONS, as_row_positions
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.prompts.settings import as_json, as_settings
from wack_lens.prompts.shots import load_shots
from wack_lens.protocol import Protocol, as_protocol

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
BUILT_IN_LIMIT = 1500  # enough for 100 rows a class from the default model, in minutes on two cores
NAMED_QUESTIONS = ("builtin", "builtin-1", "triviaqa", "nq")
OWN_JUDGE = "function:"  # before the name of a judge that only Python can pass again

QUESTION_OPTIONS = ("question_column", "answer_column", "split", "config")
# Every answer rests on these, so once there is one they cannot change.
FIXED: dict[str, Any] = {
    "revision": None,
    "dtype": None,
    **dict.fromkeys(QUESTION_OPTIONS),
    "shots": None,
    "chat": False,
    "system": None,
    "instruction": None,
    "n_shots": None,
    "seed": 0,
}
GENERATING_FIELDS = (
    *("name", "aliases", "answer_tokens", "whole_line", "skip_blank_lines"),
    *("n_samples", "temperature", "n_shots", "shot_sets", "avoid_leaks"),
)
DEFAULTS: dict[str, Any] = {
    "model": DEFAULT_MODEL,
    "questions": "builtin",
    **FIXED,
    "limit": None,
    "settings": None,
    "protocol": "default",
    "judge": None,
    "knowledge": None,
    "draws": 0,
    "hooks": DEFAULT_HOOKS,
    "layers": None,
    "positions": (),
    "store_dtype": "float32",
    "classifier": "svm",
    "solver": "torch",
    "kinds": None,
    "reader": DEFAULT_READER,
}
# What format 1 did, for the fields of `Protocol` that it lacked. Its runs keep to it as they grow.
FORMAT_1_PROTOCOL = {
    "knowledge": "strict",
    "paraphrases": False,
    "skip_blank_lines": False,
    "balance_relations": False,
}


def short_name(source: str | os.PathLike[str], file: bool = False) -> str:
    """A model or a source of questions, as a heading or a folder's name."""
    name = Path(source).name
    return Path(name.removesuffix(".gz")).stem if file else name


def run_names(options: Mapping[str, Any]) -> tuple[str, str]:
    """What a run's model and questions are called in tables, and in a study's folders."""
    chat = "-chat" if options.get("chat") else ""
    return short_name(options["model"]) + chat, short_name(options["questions"], file=True)


def protocol_of(options: Mapping[str, Any]) -> Protocol:
    protocol = with_options(Protocol(**options["protocol"]), options["n_shots"], options["judge"])
    return replace(protocol, knowledge=options["knowledge"] or protocol.knowledge)


def positions_of(options: Mapping[str, Any]) -> list[str]:
    return as_row_positions([*DEFAULT_POSITIONS, *options["positions"]])


def default_options() -> dict[str, Any]:
    return {name: _plain(name, value) for name, value in DEFAULTS.items()}


def given_options(asked: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a command sets, as JSON."""
    if unknown := set(asked) - set(DEFAULTS):
        raise WackError(f"Unknown option {min(unknown)!r}; a run takes {', '.join(sorted(DEFAULTS))}.")
    unset = (value is None or (isinstance(value, list | tuple) and not value) for value in asked.values())
    return {
        name: _plain(name, value)
        for (name, value), skip in zip(asked.items(), unset, strict=True)
        if not skip
    }


def validated(options: dict[str, Any]) -> dict[str, Any]:
    """Finds now what would otherwise fail after the slow stages."""
    Fitter(options["classifier"], options["solver"])
    of_kinds([], options["kinds"])
    positions_of(options)
    if options["knowledge"] not in (None, "strict", "greedy"):
        raise WackError(f"knowledge is 'strict' or 'greedy', not {options['knowledge']!r}.")
    if not isinstance(options["draws"], int) or options["draws"] < 0:
        raise WackError(f"draws is a whole number from 0 up, not {options['draws']!r}.")
    if options["questions"] in NAMED_QUESTIONS[:2] and options["limit"] is None:
        options["limit"] = BUILT_IN_LIMIT
    return options


def check_unchanged(
    folder: Path, stored: Mapping[str, Any], given: Mapping[str, Any], also: tuple[str, ...]
) -> None:
    """Refuses an option that would make every answer in the folder worthless."""
    for name in (*FIXED, *also, "questions", "protocol"):
        if name not in given or (name == "questions" and Path(given[name]).is_file()):
            continue  # a file may move, so its questions are compared instead
        old, new = stored[name], given[name]
        if name == "protocol" and name not in also:
            old, new = ({field: protocol[field] for field in GENERATING_FIELDS} for protocol in (old, new))
        if old != new:
            raise WackError(
                f"{folder} was made with {name} {_shown(old, new)}, "
                f"not {_shown(new, old)}; choose another --out."
            )


def _plain(name: str, value: Any) -> Any:
    """An option as JSON. Files are read or made absolute, so that the record means the same anywhere."""
    if name == "settings":
        return {setting.name: as_json(setting) for setting in as_settings(value)}
    if value is None:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    if name == "protocol":
        return asdict(as_protocol(value))
    if name == "shots":
        return list(map(asdict, load_shots(value) if isinstance(value, str | os.PathLike) else value))
    if name == "judge" and callable(value):
        return OWN_JUDGE + Judge(value).name
    if name in ("model", "questions", "judge", "reader"):
        if not isinstance(value, str | os.PathLike):
            raise WackError(f"A run records its {name}, so that must be a name or a path, not {value!r:.60}.")
        is_local = Path(value).exists() and value not in (*NAMED_QUESTIONS, "default", "none")
        return str(Path(value).resolve()) if is_local else os.fspath(value)
    if name in ("hooks", "layers", "positions", "kinds"):
        listed = [value] if isinstance(value, str | Integral) else value
        return [int(entry) if isinstance(entry, Integral) else entry for entry in listed]
    return str(value).removeprefix("torch.") if name == "dtype" else value


def _shown(value: Any, other: Any) -> str:
    if isinstance(value, dict):
        if list(value) != list(other):
            return ", ".join(value)
        field = next(field for field in value if value[field] != other[field])
        return repr(value[field]) if field == "name" else f"{field}={value[field]!r}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return repr(next((shot for shot in value if shot not in (other or ())), f"{len(value)} shots"))
    return "unset" if value is None else repr(value)
