"""router.json: the questions on which `ask` sets its threshold, with how the model answered them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from probes.guard.detection import files
from probes.guard.routing import Outcomes
from wack_lens.errors import DamagedFile
from wack_lens.files import read_json, write_text
from wack_lens.hashing import file_digest
from wack_lens.labels.rows import LabelRow

FILE = "router.json"
FORMAT_VERSION = 2
_ROWS = TypeAdapter(list[LabelRow])


@dataclass(frozen=True)
class Router:
    ordering: Outcomes
    calibration: Outcomes
    rows: list[LabelRow]  # those of `calibration`, so that they can be asked again under a repair


def save_router(folder: Path, router: Router) -> None:
    """After the detector beside it, to which its trust values belong."""
    record = {
        "format_version": FORMAT_VERSION,
        "detector": file_digest(folder / files.FILE),
        "ordering": as_json(router.ordering),
        "calibration": as_json(router.calibration),
        "rows": _ROWS.dump_python(router.rows, mode="json", exclude_defaults=True),
    }
    write_text(folder / FILE, json.dumps(record))


def read_router(folder: Path, detector: files.DetectorFile) -> Router | dict[str, Any]:
    """A router of format 1 comes as its record. One that is missing or stale counts as damaged."""
    path = folder / FILE
    record = read_json(path, FORMAT_VERSION)
    if record is None:
        raise DamagedFile(f"{folder} has no {FILE}.")
    try:
        if record["format_version"] == 1 and detector.is_format_1 and record["inputs"] == detector.inputs:
            return {name: record[name] for name in ("steering", "chances", "wrong")}
        if record.get("detector") != file_digest(folder / files.FILE):
            raise DamagedFile(f"{path} was made for another detector.")
        outcomes = [as_outcomes(record[name]) for name in ("ordering", "calibration")]
        return Router(outcomes[0], outcomes[1], _ROWS.validate_python(record["rows"]))
    except (KeyError, TypeError, ValidationError) as error:
        raise DamagedFile(f"{path} is damaged: it lacks a field, or one has the wrong type.") from error


def as_json(outcomes: Outcomes) -> dict[str, list]:
    return {name: column.tolist() for name, column in outcomes._asdict().items()}


def as_outcomes(record: dict[str, list]) -> Outcomes:
    return Outcomes(np.array(record["trust"], dtype=float), np.array(record["wrong"], dtype=bool))
