"""Turns the options that a command gives into JSON, and compares them with those that a folder holds."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from experiments.runs.config import NAMED_QUESTIONS, OPTIONS, check_value
from wack_lens.errors import WackError
from wack_lens.judge import Judge
from wack_lens.labels.places import DEFAULT_POSITIONS, QUESTION_POSITION, as_row_positions
from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.settings import BUILT_IN, as_json, as_settings
from wack_lens.prompts.shots import read_shots
from wack_lens.protocol import as_protocol
from wack_lens.run_files import OWN_JUDGE, protocol_of

BUILT_IN_LIMIT = 1500  # enough for 100 rows a class from the default model, in minutes on two cores
# The fields of a protocol that decide what the model answers. The others only judge or probe the answers.
GENERATING_FIELDS = (
    *("name", "aliases", "answer_tokens", "whole_line", "skip_blank_lines"),
    *("n_samples", "temperature", "n_shots", "shot_sets", "avoid_leaks"),
)
# Imported labels, and others whose prompts cannot be made again, can only be judged in other ways.
_NEED_NEW_PROMPTS = ("limit", "settings", "draws", "score", "questions", "question_column", "answer_column")


def default_options() -> dict[str, Any]:
    """Returns every option's default, as JSON."""
    return {name: _as_json(name, option.default) for name, option in OPTIONS.items()}


def given_options(asked: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that a command sets, as JSON. None and an empty list set nothing."""
    if unknown := set(asked) - set(OPTIONS):
        raise WackError(f"Unknown option {min(unknown)!r}; a run takes {', '.join(sorted(OPTIONS))}.")
    return {
        name: _as_json(name, value)
        for name, value in asked.items()
        if value is not None and not (isinstance(value, list | tuple) and not value)
    }


def completed(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options with the default that depends on the questions, after checking the positions."""
    as_row_positions([*DEFAULT_POSITIONS, *options["positions"]])
    is_built_in = options["questions"] == "builtin"
    return options | {"limit": options["limit"] or (BUILT_IN_LIMIT if is_built_in else None)}


def positions_of(options: Mapping[str, Any], rows: Sequence[LabelRow] = ()) -> list[str]:
    """Returns the positions at which a run reads the states of these rows, in the order of the text."""
    positions = [*DEFAULT_POSITIONS, *options["positions"]]
    if protocol_of(options).reads_question and all(row.question_span for row in rows):
        positions += [QUESTION_POSITION, *(["subject"] if any(row.subject for row in rows) else [])]
    return as_row_positions(positions)


def check_unchanged(folder: Path, manifest: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuses an option that would make every answer in the folder worthless, or that it cannot follow."""
    stored = manifest["options"]
    for name, new in given.items():
        old, has_moved = stored[name], name == "questions" and Path(new).is_file()
        if name == "protocol":
            old, new = ({field: protocol[field] for field in GENERATING_FIELDS} for protocol in (old, new))
        if old == new or (name == "dtype" and old is None):  # imported labels do not say their dtype
            continue
        if name in _NEED_NEW_PROMPTS and "fixed_prompts" in manifest and not has_moved:
            raise WackError(
                f"{folder} cannot change its {name}, because {manifest['fixed_prompts']}. It can still be "
                "read and probed. To start a new run, give the same command with another --out."
            )
        # A file of questions may move, so its questions are compared later in place of its name.
        if OPTIONS[name].is_fixed or (name in ("protocol", "questions") and not has_moved):
            raise WackError(
                f"{folder} was made with {name} {_shown(old, new)}, "
                f"not {_shown(new, old)}; choose another --out."
            )


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Returns a run's options as words of the command line. Own settings and shots are named as files."""
    values = {**options, "protocol": options["protocol"]["name"], "shots": options["shots"] and "shots.json"}
    built_in = [(name, as_json(setting)) for name, setting in BUILT_IN.items()]
    values["settings"] = [s[0] if s in built_in else f"{s[0]}.toml" for s in options["settings"].items()]
    words = []
    for name, option in OPTIONS.items():
        value = values[name]
        if value is True:
            words.append(option.flag(name))
        elif option.each:
            words += [word for entry in value or () for word in (option.flag(name), str(entry))]
        elif (name in ("model", "questions") or value != option.default) and OWN_JUDGE not in str(value):
            words += [option.flag(name), str(value)]
    return words


def _as_json(name: str, value: Any) -> Any:
    """Returns an option as JSON. A file is read, or its path made absolute, to mean the same anywhere."""
    option = OPTIONS[name]
    if name == "settings":
        return {setting.name: as_json(setting) for setting in as_settings(value)}
    if value is None:
        return None
    if name == "protocol":
        return asdict(as_protocol(value))
    if name == "shots":
        return list(map(asdict, read_shots(value)))
    if name == "judge" and callable(value):
        return OWN_JUDGE + Judge(value).name
    if option.is_path:
        if not isinstance(value, str | os.PathLike):
            raise WackError(f"A run records its {name}, so that must be a name or a path, not {value!r:.60}.")
        is_local = Path(value).exists() and value not in (*NAMED_QUESTIONS, "default", "none")
        return str(Path(value).resolve()) if is_local else os.fspath(value)
    if name.endswith("dtype"):
        value = str(value).removeprefix("torch.")
    value = value.tolist() if hasattr(value, "tolist") else value
    is_list = option.each and isinstance(value, Iterable) and not isinstance(value, str)
    entries = list(value) if is_list else [value]
    for entry in entries:
        check_value(name, entry)
    return list(map(option.kind, entries)) if option.each else value


def _shown(value: Any, other: Any) -> str:
    """Returns the part of an option's value in which it differs from the `other`."""
    if isinstance(value, dict):
        field = next(field for field in value if value[field] != other[field])
        return repr(value[field]) if field == "name" else f"{field}={value[field]!r}"
    if isinstance(value, list):
        return repr(next((shot for shot in value if shot not in (other or ())), f"{len(value)} shots"))
    return "unset" if value is None else repr(value)
