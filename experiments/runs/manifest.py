"""`Manifest`: a run's run.json, which records its options, its model and its questions."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from experiments.runs.config import Stage, options_of
from experiments.runs.options import check_unchanged, completed, default_options, given_options
from wack_lens import migrate
from wack_lens.errors import WackError
from wack_lens.files import FORMAT_VERSION, read_json, write_json
from wack_lens.models.identity import difference
from wack_lens.prompts.prompt import Message
from wack_lens.run_files import ANSWERS, LABELS, MANIFEST, read_manifest
from wack_lens.stamps import Stamps
from wack_lens.workers import Workers

IMPORTED = "imported.jsonl"
_LIBRARIES = ("wack-lens", "torch", "transformer-lens", "transformers", "scikit-learn", "h5py", "numpy")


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
    def open(cls, folder: Path, asked: Mapping[str, Any]) -> Manifest:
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
    def version(name: str) -> str | None:
        return next((found.version for found in metadata.distributions(name=name)), None)

    return {name: version(name) for name in _LIBRARIES}
