"""Shows a diagnosis: as tables in files, as a page that works offline, and as a summary in the terminal."""

import json
from collections.abc import Sequence
from itertools import chain, groupby, zip_longest
from pathlib import Path
from typing import Any

from experiments.report.page import write_page
from experiments.report.text import cut_at_marks, one_line
from probes.sweeps.results import write_csv
from wack_lens.diagnosis.result import ADVICE, MEANING, Diagnosis, RowDiagnosis
from wack_lens.files import FORMAT_VERSION, write_text
from wack_lens.terminal import say, show_table

FILES = ("diagnosis.html", "diagnosis.jsonl", "diagnosis.csv", "diagnosis-causes.csv")
# The wrong answers come first, beginning with those about which most can be done.
WRONG = ("misled", "overlooked", "followed", "shaky", "never_knew", "not_reproduced")
_ORDER = (*WRONG, "refused", "unsure", "no_gold", "right", "skipped")
_CAUSES_ON_PAGE = 10
_SHOWN_IN_TERMINAL = 3


def write_diagnosis(diagnosis: Diagnosis, folder: Path, log_name: str) -> None:
    """Writes the `FILES` into `folder`. In the CSV, a cell that holds a list or messages is JSON."""
    page, jsonl, csv, causes = (folder / name for name in FILES)
    table = diagnosis.table.astype(object).where(diagnosis.table.notna(), None)
    rows = table.assign(format_version=FORMAT_VERSION).to_dict("records")
    write_text(jsonl, "".join(_json(row) + "\n" for row in rows))
    flat = table.map(lambda cell: _json(cell) if isinstance(cell, list) else cell)
    write_csv(flat, csv, for_spreadsheets=True)
    write_csv(diagnosis.causes, causes, for_spreadsheets=True)
    write_page(
        page,
        "diagnosis.html",
        diagnosis=diagnosis,
        log_name=log_name,
        headline=_headline(diagnosis),
        counts=_counts(diagnosis),
        meaning=MEANING,
        advice=ADVICE,
        causes=_causes(diagnosis, _CAUSES_ON_PAGE),
        rows=[_card(row) for row in sorted(diagnosis.rows, key=lambda row: _ORDER.index(row.verdict))],
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _headline(diagnosis: Diagnosis) -> str:
    counts = diagnosis.counts
    wrong = sum(counts.get(verdict, 0) for verdict in WRONG)
    judged = wrong + counts.get("right", 0)
    if not judged:
        return "No answer could be judged right or wrong."
    headline = f"Wrong answers: {wrong:,} of the {judged:,} that could be checked."
    mended = sum(row.fixed_answer is not None for row in diagnosis.rows if row.verdict in WRONG)
    return headline + f" Removing a part of the prompt makes {mended:,} of them right." * bool(wrong)


def _counts(diagnosis: Diagnosis) -> dict[str, int]:
    return dict(sorted(diagnosis.counts.items(), key=lambda item: _ORDER.index(item[0])))


def _causes(diagnosis: Diagnosis, count: int) -> list[dict]:
    """The causes that are blamed most. Where the removal was not tried, its numbers are blank."""
    return diagnosis.causes.head(count).astype(object).fillna("").to_dict("records")


def _card(row: RowDiagnosis) -> dict[str, Any]:
    """What diagnosis.js draws for a row. A right answer goes without its prompt, to keep the page small."""
    copied = {name: getattr(row, name) for name in ("id", "reason", "knowledge", "effect", "control_effect")}
    return copied | {
        "group": row.verdict,
        "question": row.question or "",
        "turns": _turns(row) if row.prompt and row.verdict != "right" else [],
        "answers": _answers(row),
        "blamed": list(row.blamed),
    }


def _answers(row: RowDiagnosis) -> list[tuple[str, str]]:
    """The answers that a row has, each after its name."""
    answers = {
        "logged answer": row.answer,
        "asked again": row.greedy_answer if row.reproduced is False else None,
        "asked alone": row.bare_answer,
        "after the fix": row.fixed_answer,
        "right answer": " | ".join(row.golds[:10]) or None,
    }
    return [(name, text.strip()) for name, text in answers.items() if text is not None]


def _turns(row: RowDiagnosis) -> list[tuple[str, list[tuple[str, str]]]]:
    """Each message's role and its text in pieces, each marked as "cause", "source" or nothing."""
    messages = [{"role": "prompt", "content": row.prompt}] if isinstance(row.prompt, str) else row.prompt
    turns = []
    for number, message in enumerate(messages):
        named = {"cause": row.cause_spans, "source": row.source_spans}
        marked = [(start, end, mark) for mark in named for at, start, end in named[mark] if at == number]
        pieces = cut_at_marks(message["content"], marked)
        if calls := message.get("tool_calls"):
            pieces.append(("\n" * bool(pieces) + _json([call.get("function", call) for call in calls]), ""))
        turns.append((message["role"], pieces))
    return turns


def show_diagnosis(diagnosis: Diagnosis, already_said: Sequence[str] = ()) -> None:
    """Prints the notices, the count of each verdict, the causes that are blamed most, and a few examples."""
    say(*(f"Note: {notice}" for notice in diagnosis.notices if notice not in already_said))
    say("", f"Model: {diagnosis.model}", _headline(diagnosis))
    counts = _counts(diagnosis)
    show_table(["verdict", "what to do", "rows"], [[name, ADVICE[name], n] for name, n in counts.items()], 2)
    if causes := _causes(diagnosis, _SHOWN_IN_TERMINAL):
        numbers = ["blamed", "rows", "mends", "breaks"]
        lines = [[one_line(cause["text"]), *(cause[name] for name in numbers)] for cause in causes]
        show_table(["text to blame", "errors", "prompts", "removal fixes", "breaks"], lines, 1)

    for row in _examples(diagnosis):
        blamed = ("cause", " + ".join(row.cause)) if row.cause else ("source", row.source)
        fields = [("question", row.question), blamed, *_answers(row)]
        say(f"Row {one_line(row.id)} is {row.verdict}. {row.reason}")
        say(*(f"  {name:<15}{one_line(text)}" for name, text in fields if text is not None), "")


def _examples(diagnosis: Diagnosis) -> list[RowDiagnosis]:
    """A few rows that are not right: of different verdicts, and with a fix, as far as there is a choice."""
    rows = sorted(diagnosis.rows, key=lambda row: (_ORDER.index(row.verdict), row.fixed_answer is None))
    groups = [list(group) for verdict, group in groupby(rows, lambda row: row.verdict) if verdict != "right"]
    groups = [group[:1] if group[0].verdict == "skipped" else group for group in groups]
    return [row for row in chain(*zip_longest(*groups)) if row][:_SHOWN_IN_TERMINAL]
