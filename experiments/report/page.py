"""report.html: one file that works offline."""

import base64
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from experiments.finding import Finding
from experiments.report.charts import blocks
from experiments.report.sentences import ADVICE, command, headline, label_sentences
from experiments.runs.run import Run
from probes.plots.style import house_style
from probes.plots.summary import plot_added_value
from probes.sweeps.results import Results
from wack_lens.files import write_text
from wack_lens.labels.rows import LabelRow, as_asked
from wack_lens.labels.table import Labels
from wack_lens.labels.twins import twins_of


def templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def write_report(
    path: Path, title: str, runs: Sequence[Run], findings: Sequence[Finding] = (), with_sweeps: bool = False
) -> None:
    """`with_sweeps` adds each run's own sweep, which is computed if it does not exist."""
    pages = templates()
    pages.filters["percent"] = lambda value: "" if value != value else f"{value:.1%}"
    pages.filters["embedded"] = lambda file: base64.b64encode(file.read_bytes()).decode()
    pages.globals["blocks"] = blocks
    described = [_describe(run, run.probe() if with_sweeps else None) for run in runs]
    page = pages.get_template("report.html").render(
        title=title, runs=described, findings=findings, advice=ADVICE
    )
    write_text(path, page)


def _describe(run: Run, results: Results | None) -> dict[str, Any]:
    labels, draws = run.label(), run.draws()
    return {
        "title": run.title,
        "headline": headline(run, results) if results else [],
        "figure": _summary_figure(results),
        "maps": [
            path
            for name in ("positions", "heads")
            if results and (path := run.folder / f"{name}.png").exists()
        ],
        "protocol": run.protocol,
        "counts": labels.counts().to_dict("index"),
        "sentences": label_sentences(run),
        "results": results,
        "settings": labels.settings,
        "questions": _questions(labels),
        "twins": _twins(draws, run.seed) if draws else [],
        "command": command(run),
        "record": json.dumps(run.record.data, indent=2, ensure_ascii=False),
    }


def _summary_figure(results: Results | None) -> Markup | None:
    if results is None or results.table.empty or results.best()["added_value"].isna().all():
        return None
    drawn = io.StringIO()
    with house_style():
        plot_added_value(results).savefig(drawn, format="svg", metadata={"Date": None})
    # Its text is outlines, and its only names are ours and those of settings, which are plain words.
    return Markup(
        re.sub(r"<style.*?</style>", "", drawn.getvalue()[drawn.getvalue().index("<svg") :], flags=re.S)
    )


def _cell(row: LabelRow | None) -> dict[str, str]:
    if row is None:
        return {"label": "", "answer": ""}
    cell = {"label": row.label, "answer": row.generation or "", "kind": row.kind or ""}
    return cell if row.generation is None else cell | {"asked": as_asked(row), "prompt": row.prompt}


def _questions(labels: Labels) -> list[list[Any]]:
    """Per question: its text, its gold, its answer when asked plainly, and a cell for each setting."""
    under = [labels.under(setting) for setting in labels.settings]
    return [
        [row.question, row.answers[0], "".join(row.knowledge[:1]), *(_cell(rows.get(id)) for rows in under)]
        for id, row in {row.id: row for row in labels}.items()
    ]


def _twins(draws: Labels, seed: int) -> list[list[Any]]:
    return [
        [setting, right.answers[0], _cell(right), _cell(wrong)]
        for setting in draws.settings
        for right, wrong in twins_of(draws.under(setting).values(), seed)
    ]
