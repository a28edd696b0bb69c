"""The safetensors files that hold probes and other tensors."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from probes.fitting.probe import Probe
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import check_version, committed

FORMAT_VERSION = 2


def save_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], info: Mapping[str, Any]) -> None:
    header = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **info})
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with committed(path) as draft:
        draft.write_bytes(save(copies, {"wack_lens": header}))


def load_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            info = json.loads((file.metadata() or {}).get("wack_lens", "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no mapping)
    except (OSError, SafetensorError) as error:
        raise DamagedFile(f"Cannot read {path}: {error}.") from error
    check_version(info.get("format_version"), FORMAT_VERSION, path)
    if info["kind"] != kind:
        raise WackError(f"{path} holds {info['kind']}, not {kind}.")
    return tensors, info


def write_probes(path: Path, kind: str, probes: Mapping[str, Probe], info: Mapping[str, Any]) -> None:
    tensors = {f"{key}/{part}": getattr(p, part) for key, p in probes.items() for part in ("weight", "bias")}
    about = {
        key: [probe.hook_name, probe.position, probe.classes, probe.head] for key, probe in probes.items()
    }
    save_tensors(path, kind, tensors, {**info, "probes": about})


def read_probes(path: Path, kind: str) -> tuple[dict[str, Probe], dict[str, Any]]:
    tensors, info = load_tensors(path, kind)
    return {
        key: Probe(
            hook_name, position, tuple(classes), tensors[f"{key}/weight"], tensors[f"{key}/bias"], *head
        )
        for key, (hook_name, position, classes, *head) in info["probes"].items()
    }, info


def save_probes(probes: Mapping[str, Probe], path: str | os.PathLike[str]) -> None:
    write_probes(Path(path), "probes", probes, {})


def load_probes(path: str | os.PathLike[str]) -> dict[str, Probe]:
    """A run's chosen probes, by "task/setting/position/seed"."""
    return read_probes(Path(path), "probes")[0]
