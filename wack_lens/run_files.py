"""The files of a run's folder that every layer reads: its manifest, its labels and a person's marks."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wack_lens import migrate
from wack_lens.errors import WackError
from wack_lens.files import read_json
from wack_lens.hashing import digest, lines_digest
from wack_lens.protocol import Protocol, with_options

MANIFEST = "run.json"
LABELS = "labels.jsonl"
DRAWS = "draws.jsonl"
ANSWERS = "answer-cache.jsonl"
AUDIT = "audit.json"
OWN_JUDGE = "function:"  # stands before the name of a judge that is a Python function

Marks = Mapping[tuple[str, str], bool]  # by question id and answer: whether a person found it right


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """Returns the content of the folder's run.json in today's format, or None if it has none."""
    manifest = read_json(folder / MANIFEST)
    if manifest is not None and not isinstance(manifest.get("options"), dict):
        raise WackError(f"{folder / MANIFEST} is damaged: it has no options.")
    return manifest and migrate.manifest(folder, manifest)


def protocol_of(options: Mapping[str, Any]) -> Protocol:
    """Returns the protocol that a manifest's options come to."""
    return with_options(Protocol(**options["protocol"]), options)


def read_audit(folder: Path) -> dict[str, Any]:
    """Returns what a person typed: under "sampled" the audit's answers, and under "edits" changed labels."""
    return {"sampled": {}, "edits": []} | (read_json(folder / AUDIT) or {})


def read_marks(folder: Path) -> Marks:
    """Returns the audit's marks. A mark belongs to an answer, and holds wherever that answer comes up."""
    entries = read_audit(folder)["sampled"].values()
    return {(entry["question_id"], entry["answer"]): entry["mark"] for entry in entries if "mark" in entry}


def labels_stamp(folder: Path) -> str | None:
    """Returns a digest of the run's labels, with their prompts, and of the judge and marks behind them.

    Every file that is derived from the labels records it. It is None for a folder that has no labels.
    """
    labels, manifest = lines_digest(folder / LABELS), read_manifest(folder)
    if labels is None or manifest is None:
        return labels
    options = manifest["options"]
    return digest(labels, options["judge"], asdict(protocol_of(options)), sorted(read_marks(folder).items()))
