"""report.html: one file that works offline."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from experiments.finding import Finding
from experiments.report.charts import blocks
from experiments.report.sentences import ADVICE, command, floor_sentences, relation_sentence
from experiments.runs.run import Run
from wack_lens.files import write_text
from wack_lens.labels.rows import Labels


def templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def write_report(
    path: Path, title: str, runs: Sequence[Run], findings: Sequence[Finding] = (), swept: bool = False
) -> None:
    """`swept` adds each run's own sweep, which must exist or will be computed."""
    pages = templates()
    pages.filters["percent"] = lambda value: "" if value != value else f"{value:.1%}"
    pages.filters["embedded"] = lambda file: base64.b64encode(file.read_bytes()).decode()
    pages.globals["blocks"] = blocks
    described = [_describe(run, swept) for run in runs]
    write_text(
        path,
        pages.get_template("report.html").render(
            title=title, runs=described, findings=findings, advice=ADVICE
        ),
    )


def _describe(run: Run, swept: bool) -> dict[str, Any]:
    return {
        "title": run.title,
        "protocol": run.protocol,
        "counts": run.labels.counts().to_dict("index"),
        "sentences": [*floor_sentences(run.labels), *filter(None, [relation_sentence(run.labels)])],
        "results": run.results if swept else None,
        "settings": run.labels.settings,
        "questions": _questions(run.labels),
        "command": command(run),
        "record": json.dumps(run.record, indent=2, ensure_ascii=False),
    }


def _questions(labels: Labels) -> list[list[Any]]:
    """Per question: its text, its gold, the answer behind good shots, and each setting's label and answer."""
    under = [labels.under(setting) for setting in labels.settings]
    first = {row.id: row for row in labels}
    return [
        [
            row.question,
            row.answers[0],
            row.knowledge[0] if row.knowledge else "",
            *([rows[id].label, rows[id].generation or ""] if id in rows else ["", ""] for rows in under),
        ]
        for id, row in first.items()
    ]
