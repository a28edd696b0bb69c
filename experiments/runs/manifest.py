"""run.json: a run's options, its model, and for each stage the inputs that its files are valid for."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from experiments.runs.options import (
    FORMAT_1_PROTOCOL,
    check_unchanged,
    default_options,
    given_options,
    protocol_of,
    validated,
)
from wack_lens.errors import WackError
from wack_lens.files import read_json, set_aside, write_text
from wack_lens.hashing import file_digest
from wack_lens.protocol import Protocol

FORMAT_VERSION = 2
FILE = "run.json"
_LIBRARIES = ("wack-lens", "torch", "transformer-lens", "transformers", "scikit-learn", "h5py", "numpy")


@dataclass
class Manifest:
    """`data` is the file's content. `before` are the options that the folder had when it was opened."""

    folder: Path
    data: dict[str, Any]
    before: Mapping[str, Any]
    engine_paths: Mapping[str, str] = field(default_factory=dict)  # the loaded model's, which grow as it runs

    @classmethod
    def open(cls, folder: Path, asked: Mapping[str, Any]) -> "Manifest":
        """What a command leaves unsaid comes from the folder, or else from the defaults."""
        given, stored = given_options(asked), read_record(folder)
        if not _has_work(folder, stored):
            options = validated(default_options() | given)
            return cls(
                folder,
                {"format_version": FORMAT_VERSION, "libraries": _versions(), "options": options},
                options,
            )
        if stored is None:
            raise WackError(f"{folder} holds a run's files but no {FILE}; choose another --out.")
        before = default_options() | stored["options"]
        if stored["format_version"] == 1:
            before["protocol"] = before["protocol"] | FORMAT_1_PROTOCOL
            stored |= {"format_version": FORMAT_VERSION, "began_in_format": 1, "format_1_options": before}
        if stored.get("began_in_format") == 1 and "protocol" in given:
            # Its default protocol matched by words. Only the option `judge` changes that.
            matcher = {"match": before["protocol"]["match"]} if given["protocol"]["match"] == "judge" else {}
            given["protocol"] |= FORMAT_1_PROTOCOL | matcher
        # Imported labels do not say how their model was loaded, and cannot be asked in other ways.
        unloaded = (
            {}
            if "weights" in stored["model"]
            else {n: given.pop(n) for n in ("revision", "dtype") if n in given}
        )
        imported = (
            ("limit", "settings", "protocol", "judge", "knowledge", "draws") if "imported" in stored else ()
        )
        check_unchanged(folder, before, given, imported)
        return cls(folder, stored | {"options": validated(before | given | unloaded)}, before)

    @property
    def options(self) -> dict[str, Any]:
        return self.data["options"]

    @property
    def protocol(self) -> Protocol:
        return protocol_of(self.options)

    @property
    def seed(self) -> int:
        return self.options["seed"]

    @property
    def began_in_format_1(self) -> bool:
        return self.data.get("began_in_format") == 1

    def save(self) -> None:
        if self.engine_paths:
            self.data["engine_paths"] = self.data.get("engine_paths", {}) | dict(self.engine_paths)
        write_text(self.folder / FILE, json.dumps(self.data, indent=2) + "\n")

    def stamp(self, stage: str) -> dict[str, Any]:
        """The `inputs` from which a stage last finished, and the digests of the `files` that it wrote."""
        return self.data.get("stages", {}).get(stage, {})

    def changed_files(self, stage: str) -> list[Path]:
        """Those that were deleted, cut or edited since."""
        written = self.stamp(stage).get("files", {})
        return [
            self.folder / name for name, found in written.items() if file_digest(self.folder / name) != found
        ]

    def is_current(self, stage: str, inputs: Any) -> bool:
        return self.stamp(stage).get("inputs") == inputs and not self.changed_files(stage)

    def begin(self, stage: str) -> None:
        """Call it just before a stage replaces its files. What someone changed in them is kept aside."""
        for path in filter(Path.exists, self.changed_files(stage)):
            set_aside(path, "was cut or edited, and is made again")
        self.data.setdefault("stages", {})[stage] = {"inputs": None}
        self.save()

    def finish(self, stage: str, inputs: Any, files: Iterable[str], **notes: Any) -> None:
        digests = {name: file_digest(self.folder / name) for name in files}
        self.data.setdefault("stages", {})[stage] = {"inputs": inputs, "files": digests, **notes}
        self.save()


def read_record(folder: Path) -> dict[str, Any] | None:
    record = read_json(folder / FILE, FORMAT_VERSION)
    if record is not None and not isinstance(record.get("options"), dict):
        raise WackError(f"{folder / FILE} is damaged: it has no options.")
    return record


def _has_work(folder: Path, stored: Mapping[str, Any] | None) -> bool:
    """A user's own files may lie in the folder, so only the names that a run writes count."""
    names = ["labels.jsonl", "imported.jsonl", "spare.jsonl", "results.csv", "labels.jsonl.parts/part-*"]
    names += [f"{setting}.h5" for setting in stored["options"].get("settings", ())] if stored else ["*.h5"]
    return any(found.name != "prompts.h5" for name in names for found in folder.glob(name))


def _versions() -> dict[str, str | None]:
    def version(name: str) -> str | None:
        return next((found.version for found in metadata.distributions(name=name)), None)

    return {name: version(name) for name in _LIBRARIES}
