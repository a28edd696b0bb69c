"""A run's run.json, which records its options, model and questions, and how options are compared with it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from experiments.runs.config import NAMED_QUESTIONS, OPTIONS, Stage, check_value, options_of
from wack_lens import LabelRow, WackError, migrate
from wack_lens.files import FORMAT_VERSION, read_json, write_json
from wack_lens.judge import Judge
from wack_lens.labels.places import DEFAULT_POSITIONS, QUESTION_POSITION, as_row_positions
from wack_lens.models.identity import difference
from wack_lens.prompts.prompt import Message
from wack_lens.prompts.settings import BUILT_IN, as_json, as_settings
from wack_lens.prompts.shots import read_shots
from wack_lens.protocol import as_protocol
from wack_lens.run_files import ANSWERS, LABELS, MANIFEST, OWN_JUDGE, protocol_of, read_manifest
from wack_lens.stamps import Stamps
from wack_lens.workers import Workers

BUILT_IN_LIMIT = 1500  # enough for 100 rows a class from the default model, in minutes on two cores
# The fields of a protocol that decide what the model answers. The others only judge or probe the answers.
GENERATING_FIELDS = (
    *("name", "aliases", "answer_tokens", "whole_line", "skip_blank_lines"),
    *("n_samples", "temperature", "n_shots", "shot_sets", "avoid_leaks"),
)
# Imported labels, and others whose prompts cannot be made again, can only be judged in other ways.
_NEED_NEW_PROMPTS = ("limit", "settings", "draws", "score", "questions", "question_column", "answer_column")

IMPORTED = "imported.jsonl"
_LIBRARIES = ("wack-lens", "torch", "transformer-lens", "transformers", "scikit-learn", "h5py", "numpy")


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


@dataclass
class Manifest:
    """`data` is the file's content, and `options` are those of the present command.

    An option is written to the file only when a stage has finished with it. So a command that fails leaves
    the folder's options as they were.
    """

    folder: Path
    data: dict[str, Any]
    options: dict[str, Any]
    engine_paths: Mapping[str, str] = field(default_factory=dict)  # the loaded model's, which grow as it runs

    @classmethod
    def open(cls, folder: Path, asked: Mapping[str, Any]) -> Self:
        """Reads the manifest, or begins one. What `asked` leaves out is the folder's, or the default."""
        given, stored = given_options(asked), read_manifest(folder)
        if not has_work(folder):
            options = completed(default_options() | given)
            return cls(folder, {"libraries": _versions(), "options": options}, options)
        if stored is None:
            raise WackError(f"{folder} holds a run's files but no {MANIFEST}; choose another --out.")
        stored["options"] = default_options() | stored["options"]
        if asked.get("protocol") == stored["options"]["protocol"]["name"]:
            del given["protocol"]  # the name of the protocol that the run has means that protocol, as it is
        check_unchanged(folder, stored, given)
        return cls(folder, stored, completed(stored["options"] | given))

    def keep(self, *stages: Stage) -> None:
        """Writes the manifest, with the present options of the `stages`. A read-only one is left alone."""
        self.data["options"] = self.data["options"] | options_of(self.options, *stages)
        if self.engine_paths:
            self.data["engine_paths"] = self.data.get("engine_paths", {}) | dict(self.engine_paths)
        stored = read_json(self.folder / MANIFEST)
        if os.access(self.folder, os.W_OK) and stored != self.data | {"format_version": FORMAT_VERSION}:
            if stored and stored["format_version"] < FORMAT_VERSION:
                # In this order, each step can be repeated after a kill, and the last one ends the upgrade.
                Stamps(self.folder).save()
                migrate.folder(self.folder)
            write_json(self.folder / MANIFEST, self.data)

    @property
    def has_moved(self) -> bool:
        """Whether the command names the model in another way than the folder does."""
        return any(self.options[name] != self.data["options"][name] for name in ("model", "revision"))

    @property
    def revision(self) -> str | None:
        """The revision to load: the Hub commit that the run began with, unless the command names another."""
        recorded = None if self.has_moved else self.data.get("model", {}).get("revision")
        return recorded or self.options["revision"]

    def adopt_model(self, workers: Workers) -> None:
        """Checks that these workers hold the model that began the run, by its weights, and records it."""
        options, identity = self.options, workers.identity
        began = self.data.get("model", identity)
        reason = difference(began, identity, exact=True)
        if options["chat"]:
            chat = workers.call(lambda engine, _: engine.tokens.chat, None)
            if self.data.setdefault("chat_format", asdict(chat)) != asdict(chat):
                reason = reason or "has another chat template, or other tokens that begin and end a text"
            self.data["chat_example"] = chat.render([Message("user", "QUESTION")])
        if reason:
            raise WackError(
                f"{options['model']} is not the model that began {self.folder}: "
                f"it {reason}; choose another --out."
            )
        # A wrong hook or layer is found here, and not after hours of labelling.
        asked = [options["hooks"], options["layers"]]
        names = workers.call(lambda engine, _: engine.adapter.hook_names(*asked), None)
        self.data |= {"model": {**began, **identity}, "hook_points": {"asked": asked, "names": names}}
        options["dtype"], self.engine_paths = identity["dtype"], workers.paths
        self.data["options"] |= {name: options[name] for name in ("model", "revision", "dtype")}
        self.keep()


def has_work(folder: Path) -> bool:
    """Returns whether the folder holds labels, answers or states. A user's own files may lie there too."""
    names = [LABELS, IMPORTED, ANSWERS, "results.csv", "*.jsonl.parts/part-*"]
    manifest = read_manifest(folder)
    stores = manifest["options"].get("settings", ()) if manifest else ["*"]
    names += [f"{store}.h5" for store in stores]
    return any(found.name != "prompts.h5" for name in names for found in folder.glob(name))


def _versions() -> dict[str, str | None]:
    found = {name: metadata.distributions(name=name) for name in _LIBRARIES}
    return {name: next((each.version for each in installed), None) for name, installed in found.items()}
