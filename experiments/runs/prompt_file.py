"""Collecting from a user's file of prompts, with no questions or labelling."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments.runs.compute import Compute
from experiments.runs.config import DEFAULT_MODEL
from wack_lens import WackError, collect_cache
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.prompts.prompt import is_conversation
from wack_lens.questions.tables import read_rows


def collect_file(
    source: Path, path: Path, positions: Sequence[str], compute: Compute, **options: Any
) -> None:
    """The file has a `prompt` column, and may have `id` and `label`. A position may name a further column."""
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if stray := set(given) - {"model", "revision", "dtype", "hooks", "layers", "store_dtype"}:
        raise WackError(f"With --prompts nothing is labelled, so {min(stray)} has no meaning.")
    rows = read_rows(source, ["prompt"])
    for place, row in rows:
        if not (is_conversation(row.get("prompt")) or (isinstance(row.get("prompt"), str) and row["prompt"])):
            raise WackError(f"{source}, {place}: the prompt is missing or is neither text nor messages.")
    places = [_position(name, [row for _, row in rows]) for name in positions or ["last"]]
    collect_cache(
        compute.load(given.get("model", DEFAULT_MODEL), given.get("revision"), given.get("dtype")),
        [row["prompt"] for _, row in rows],
        path,
        hooks=given.get("hooks", DEFAULT_HOOKS),
        layers=given.get("layers"),
        positions=places if len(places) > 1 else places[0],
        dtype=given.get("store_dtype", "float32"),
        ids=[row.get("id") or str(number) for number, (_, row) in enumerate(rows)],
        labels=[_label(row.get("label")) for _, row in rows],
        progress=compute.progress,
    ).close()


def _label(cell: Any) -> Any:
    """A spreadsheet's 1.0 is the class 1."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", cell) if isinstance(cell, str) else cell


def _position(name: str, rows: Sequence[Mapping[str, Any]]) -> Any:
    if name.removeprefix("-").isdecimal():
        return int(name)
    return {name: [row.get(name) or "" for row in rows]} if any(name in row for row in rows) else name
