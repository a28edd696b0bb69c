"""Experiments' finished work, in files that are named by their inputs."""

import json
from collections.abc import Callable
from typing import Any

from experiments.runs.run import Run
from wack_lens.errors import DamagedFile
from wack_lens.files import read_json, write_text
from wack_lens.hashing import digest

FORMAT_VERSION = 2


def cached(run: Run, name: str, inputs: Any, compute: Callable[[], Any]) -> Any:
    """`compute()`, which must be JSON, made once for these labels and `inputs`."""
    path = run.folder / "kept" / f"{name}-{digest(run.labels_fingerprint(), inputs, FORMAT_VERSION)}.json"
    try:
        if found := read_json(path, FORMAT_VERSION):
            return found["value"]
    except DamagedFile:
        pass
    text = json.dumps({"format_version": FORMAT_VERSION, "value": compute()})
    path.parent.mkdir(exist_ok=True)
    write_text(path, text)
    return json.loads(text)["value"]  # as a later call will read it
