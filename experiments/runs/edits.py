"""Keeps the labels that a person has edited in labels.jsonl, as durably as an audit's marks.

A row whose `label` is not the one that was `judged` has been edited. Each edit is copied to audit.json as
soon as the labels are read, and is applied again whenever they are made.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from wack_lens import LabelRow, Labels
from wack_lens.files import write_json
from wack_lens.labels.labeller import Labeller
from wack_lens.run_files import AUDIT, read_audit

_FIELDS = ("id", "setting", "prompt", "generation", "label")


def record_edits(folder: Path, labels: Labels) -> None:
    """Records the edits in `labels`. Changing a label back to the judged one takes its edit back."""
    audit, rows = read_audit(folder), {(row.id, row.setting): row for row in labels}
    edits = [edit for edit in audit["edits"] if not _fits(edit, rows.get((edit["id"], edit["setting"])))]
    edited = (row for row in labels if row.judged not in (None, row.label))
    edits += [{name: getattr(row, name) for name in _FIELDS} for row in edited]
    # An edit that the judge has since come to agree with is still the person's, and stays.
    edits += [e for e in audit["edits"] if e not in edits and _is_agreed(e, rows[e["id"], e["setting"]])]
    if sorted(map(str, edits)) != sorted(map(str, audit["edits"])):
        write_json(folder / AUDIT, audit | {"edits": edits})


def with_edits(folder: Path, labeller: Labeller, labels: Iterable[LabelRow]) -> list[LabelRow]:
    """Returns the rows with their judged labels noted, and with a person's edits applied."""
    rows = {(row.id, row.setting): replace(row, judged=row.label) for row in labels}
    outdated = set()
    for edit in read_audit(folder)["edits"]:
        if (row := rows.get(key := (edit["id"], edit["setting"]))) is None:
            continue
        if not _fits(edit, row):
            outdated.add(key)
            continue
        if row.generation is None and edit["generation"] is not None:  # so that it can still be probed
            row = labeller.grader.graded(labeller.cache.answer([row])[0])
        rows[key] = replace(row, label=edit["label"])
    if outdated:
        warnings.warn(
            f"{len(outdated):,} of your edited labels belong to rows that now have another prompt and "
            f"answer. They are kept in {AUDIT}, and apply again if that prompt or answer returns.",
            stacklevel=2,
        )
    return list(rows.values())


def _fits(edit: dict[str, Any], row: LabelRow | None) -> bool:
    """Returns whether an edit is about this row: it has the same prompt, or else the same answer."""
    return row is not None and (edit["prompt"] == row.prompt or edit["generation"] == row.generation)


def _is_agreed(edit: dict[str, Any], row: LabelRow) -> bool:
    return edit["label"] == row.label == row.judged
