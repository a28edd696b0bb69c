"""Where a span detector's file is, and what it holds."""

import json
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from probes.fitting.files import save_tensors
from wack_lens.errors import WackError
from wack_lens.files import check_version

FILE = "span_detector.safetensors"
BUILTIN = "builtin"
BUILTIN_FILE = Path(__file__).parent / "entailment" / "builtin.safetensors"
# Version 2 has a `backend`. A detector of the first back end is still written as version 1, which has none.
FORMAT_VERSION = 2
_KIND = "a span detector"


def file_of(path: str | os.PathLike[str]) -> Path:
    return Path(path) if Path(path).suffix == ".safetensors" else Path(path, FILE)


def write_detector(path: str | os.PathLike[str], tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    file_of(path).parent.mkdir(parents=True, exist_ok=True)
    version = FORMAT_VERSION if "backend" in header else 1
    save_tensors(file_of(path), _KIND, tensors, {"format_version": version, **header})


def read_detector(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """`BUILTIN` names the detector in the package, unless a folder of that name holds another."""
    source = file_of(path)
    if os.fspath(path) == BUILTIN and not source.exists():
        source = BUILTIN_FILE
    try:
        with safe_open(source, "pt") as file:
            header = json.loads((file.metadata() or {}).get("wack_lens", "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no mapping)
    except (OSError, SafetensorError, ValueError) as error:
        raise WackError(f"Cannot read {source}: {error}.") from error
    check_version(header.get("format_version"), FORMAT_VERSION, source)
    if header["kind"] != _KIND:
        raise WackError(f"{source} holds {header['kind']}, not {_KIND}.")
    return tensors, header
