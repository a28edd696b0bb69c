"""A sample of answers for a person to mark, and what their marks say of each label."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from probes.stats import share
from probes.sweeps.results import write_csv
from wack_lens import Labels, WackError
from wack_lens.files import write_json
from wack_lens.hashing import digest, shuffled
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.prompts.settings import is_floor
from wack_lens.questions.tables import read_rows
from wack_lens.run_files import AUDIT, read_audit, read_marks

AUDITED = ("correct", "hk_plus", "hk_minus", "unsure")
MARK_COLUMN = "is_right"
_MARKS = dict.fromkeys(("yes", "y", "right", "true", "1", "1.0"), True)
_MARKS |= dict.fromkeys(("no", "n", "wrong", "false", "0", "0.0"), False)


def write_sample(folder: Path, labels: Labels, grader: Grader, path: Path, per_class: int, seed: int) -> int:
    """Writes a shuffled sheet of up to `per_class` unmarked answers of each label. Returns its length."""
    audit, marked = read_audit(folder), read_marks(folder)
    by_label: dict[str, dict[tuple[str, str], LabelRow]] = defaultdict(dict)
    for row in shuffled(labels, seed, "audit", name=lambda row: f"{row.id} {row.setting}"):
        if row.label in AUDITED and not is_floor(row.setting) and len(by_label[row.label]) < per_class:
            answer = _deciding_answer(row, grader)
            if answer is not None and (question_id(row.id), answer) not in marked:
                by_label[row.label].setdefault((question_id(row.id), answer), row)
    lines = {}
    for label, rows in by_label.items():
        for (id, answer), row in rows.items():
            # A spreadsheet may turn an id or an answer into a number or a date, but leaves this key alone.
            key = f"key-{digest(id, answer, label)[:10]}"
            audit["sampled"][key] = {"question_id": id, "answer": answer, "label": label}
            shown = {"question": row.question, "golds": " | ".join(row.answers[:10]), "answer": answer}
            lines[key] = {"key": key, **shown, MARK_COLUMN: "", "label": label}
    if not lines:
        raise WackError(f"{folder} has no unmarked answers to audit.")
    write_json(folder / AUDIT, audit)
    write_csv(pd.DataFrame(lines[key] for key in shuffled(lines, seed)), path, for_spreadsheets=True)
    return len(lines)


def _deciding_answer(row: LabelRow, grader: Grader) -> str | None:
    """Returns the answer that the row's label rests on most."""
    tests = [(text, at not in row.unanswered) for at, text in enumerate((*row.knowledge, *row.rephrased))]
    replies = [] if row.known else tests
    replies += [] if row.generation is None else [(row.generation, row.answered)]
    if row.label == "unsure":
        replies = [reply for reply in replies if grader.verdict(row, *reply).verdict == "unsure"]
    return replies[0][0].strip() if replies else None


def take_marks(folder: Path, path: Path) -> int:
    """Records the marks in a sheet, and returns how many it has. A blank never erases a mark.

    A sheet can correct a mark, but only where it has itself changed since it was last read. So reading an
    older sheet again does not undo what a newer one said.
    """
    audit, count, sheet = read_audit(folder), 0, digest(path.name)
    entries = audit["sampled"]
    for place, row in read_rows(path, ("key", MARK_COLUMN)):
        key, mark = (str(row.get(name) or "").strip().casefold() for name in ("key", MARK_COLUMN))
        if not (key or mark):
            continue
        if key not in entries:
            raise WackError(f"{path}, {place}: {key!r} is not the key of an answer that {folder} sampled.")
        if mark and mark not in _MARKS:
            raise WackError(f"{path}, {place}: {MARK_COLUMN} is yes, no or empty, not {mark!r}.")
        count += bool(mark)
        if mark and entries[key].setdefault("sheets", {}).get(sheet) != _MARKS[mark]:
            entries[key]["sheets"][sheet] = entries[key]["mark"] = _MARKS[mark]
            entries[key] = entries.pop(key)  # where an answer was sampled twice, the latest mark counts
    write_json(folder / AUDIT, audit)
    return count


def purity(folder: Path) -> dict[str, dict[str, float]]:
    """Returns, for each label as it was when sampled, the share of the marks that bear it out.

    For `unsure`, it is the share that were marked right.
    """
    marks = defaultdict(list)
    for entry in read_audit(folder)["sampled"].values():
        if "mark" in entry:
            marks[entry["label"]].append(entry["mark"] == (entry["label"] in ("correct", "unsure")))
    return {label: share(sum(marks[label]), len(marks[label])) for label in AUDITED if marks[label]}
