"""A sample of answers for a person to mark, and what their marks say of each label."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from probes.stats import share
from probes.sweeps.results import write_csv
from wack_lens.errors import WackError
from wack_lens.files import read_json, write_text
from wack_lens.hashing import digest, shuffled
from wack_lens.labels.grader import Grader, Marks
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.table import Labels
from wack_lens.questions.tables import read_rows

FILE = "audit.json"
FORMAT_VERSION = 2
AUDITED = ("correct", "hk_plus", "hk_minus", "unsure")
MARK_COLUMN = "is_right"
_MARKS = dict.fromkeys(("yes", "y", "right", "true", "1", "1.0"), True)
_MARKS |= dict.fromkeys(("no", "n", "wrong", "false", "0", "0.0"), False)


def read_marks(folder: Path) -> Marks:
    """By question and answer, not by row, so a mark holds wherever that answer comes up again."""
    entries = _entries(folder).values()
    return {(entry["question_id"], entry["answer"]): entry["mark"] for entry in entries if "mark" in entry}


def write_sample(folder: Path, labels: Labels, grader: Grader, path: Path, per_class: int, seed: int) -> int:
    """Up to `per_class` answers of each label that are not marked yet, in a random order."""
    entries, marked = _entries(folder), read_marks(folder)
    by_label: dict[str, dict[tuple[str, str], LabelRow]] = defaultdict(dict)
    for row in shuffled(labels, seed, "audit", name=lambda row: f"{row.id} {row.setting}"):
        if row.label in AUDITED and row.setting != "neutral" and len(by_label[row.label]) < per_class:
            answer = _deciding_answer(row, grader)
            if answer is not None and (question_id(row.id), answer) not in marked:
                by_label[row.label].setdefault((question_id(row.id), answer), row)
    lines = {}
    for label, rows in by_label.items():
        for (id, answer), row in rows.items():
            # A spreadsheet may turn an id or an answer into a number or a date, but leaves this key alone.
            key = f"key-{digest(id, answer, label)[:10]}"
            entries[key] = {"question_id": id, "answer": answer, "label": label}
            golds = " | ".join(row.answers[:10])
            lines[key] = {
                "question": row.question,
                "golds": golds,
                "answer": answer,
                MARK_COLUMN: "",
                "label": label,
            }
    if not lines:
        raise WackError(f"{folder} has no unmarked answers to audit.")
    _save(folder, entries)
    write_csv(
        pd.DataFrame({"key": key, **lines[key]} for key in shuffled(lines, seed)), path, for_spreadsheets=True
    )
    return len(lines)


def _deciding_answer(row: LabelRow, grader: Grader) -> str | None:
    """The answer that the row's label rests on most."""
    answers = [row.generation] if row.known else [*row.knowledge, *row.rephrased]
    if row.label == "unsure":
        answers = [a for a in (*answers, row.generation) if a and grader.verdict(row, a).verdict == "unsure"]
    return next((answer.strip() for answer in answers if answer is not None), None)


def take_marks(folder: Path, path: Path) -> int:
    """Records the marks in a sample's file, and returns how many it has."""
    entries, count = _entries(folder), 0
    for line, row in read_rows(path, ("key", MARK_COLUMN)):
        key, mark = (str(row.get(name) or "").strip().casefold() for name in ("key", MARK_COLUMN))
        if not (key or mark):
            continue
        if key not in entries:
            raise WackError(
                f"{path}, line {line}: {key!r} is not the key of an answer that {folder} sampled."
            )
        if mark and mark not in _MARKS:
            raise WackError(f"{path}, line {line}: {MARK_COLUMN} is yes, no or empty, not {mark!r}.")
        entries[key].pop("mark", None)
        entries[key] |= {"mark": _MARKS[mark]} if mark else {}
        count += bool(mark)
    _save(folder, entries)
    return count


def purity(folder: Path) -> dict[str, dict[str, float]]:
    """For each label as it was when sampled, the share of marks that bear it out. For `unsure`, of right."""
    marks = defaultdict(list)
    for entry in _entries(folder).values():
        if "mark" in entry:
            marks[entry["label"]].append(entry["mark"] == (entry["label"] in ("correct", "unsure")))
    return {label: share(sum(marks[label]), len(marks[label])) for label in AUDITED if marks[label]}


def _entries(folder: Path) -> dict[str, dict[str, Any]]:
    return (read_json(folder / FILE, FORMAT_VERSION) or {"sampled": {}})["sampled"]


def _save(folder: Path, entries: dict[str, dict[str, Any]]) -> None:
    write_text(folder / FILE, json.dumps({"format_version": FORMAT_VERSION, "sampled": entries}, indent=1))
