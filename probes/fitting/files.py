"""Reads and writes safetensors files: probes, and every other file of tensors.

A file has a JSON header under the metadata key "wack_lens". It holds the file's kind, its format version,
and whatever else the writer wants to find again.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from probes.fitting.probe import Probe
from wack_lens import migrate
from wack_lens.errors import DamagedFile
from wack_lens.files import FORMAT_VERSION, check_version, committed


def save_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], info: Mapping[str, Any]) -> None:
    """Writes `tensors`, with `info` as the header. `kind` says what they are, such as "a span detector"."""
    header = json.dumps({**info, "kind": kind, "format_version": FORMAT_VERSION})
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with committed(path) as draft:
        draft.write_bytes(save(copies, {"wack_lens": header}))


def load_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Returns the tensors and the header of a file of this `kind`, both in today's format."""
    try:
        with safe_open(path, "pt") as file:
            info = json.loads((file.metadata() or {}).get("wack_lens", "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no mapping)
    except (OSError, SafetensorError, ValueError) as error:
        raise DamagedFile(f"Cannot read {path}: {error}.") from error
    check_version(info.get("format_version") if isinstance(info, dict) else None, path)
    tensors, info = migrate.tensors(path, tensors, info)
    if info.get("kind") != kind:
        raise DamagedFile(f"{path} holds {info.get('kind')}, not {kind}.")
    return tensors, info


def save_probes(probes: Mapping[str, Probe], path: str | os.PathLike[str]) -> None:
    """Writes probes to one safetensors file.

    Parameters
    ----------
    probes
        The probes by name, such as `Results.probes`.
    path
        The file to write.

    Examples
    --------
    >>> save_probes(results.probes, "probes.safetensors")
    """
    tensors = {f"{key}/{part}": getattr(p, part) for key, p in probes.items() for part in ("weight", "bias")}
    about = {key: [p.hook_name, p.position, p.classes, p.head] for key, p in probes.items()}
    save_tensors(Path(path), "probes", tensors, {"probes": about})


def load_probes(path: str | os.PathLike[str]) -> dict[str, Probe]:
    """Reads a file that `save_probes` wrote, such as a run's probes.safetensors.

    Parameters
    ----------
    path
        The file to read.

    Returns
    -------
    dict[str, Probe]
        The probes by name. Those of a sweep are named "task/setting/position/seed".

    Examples
    --------
    >>> probe = load_probes("run/probes.safetensors")["hk_plus_vs_correct/typos/post/0"]
    """
    tensors, info = load_tensors(Path(path), "probes")
    return {
        key: Probe(hook, position, tuple(classes), tensors[f"{key}/weight"], tensors[f"{key}/bias"], *head)
        for key, (hook, position, classes, *head) in info["probes"].items()
    }
