"""Writes report.html: one file that works offline."""

import base64
import io
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from experiments.finding import Finding
from experiments.report.charts import blocks
from experiments.report.sentences import condition, count_sentence, count_table, example, label_sentences
from experiments.report.verdicts import ADVICE, TABLE_NOTE, lead, main_finding, verdict_table
from experiments.runs.manifest import as_flags
from experiments.runs.run import Run
from probes.plots.style import house_style, readable
from probes.plots.summary import plot_added_value
from probes.sweeps.results import KEYS, KNEW, Results
from wack_lens.files import write_text
from wack_lens.labels.rows import LabelRow, as_asked
from wack_lens.labels.table import Labels
from wack_lens.labels.twins import twins_of

MAPS = ("positions.png", "heads.png")  # the pictures of a run that its report shows


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fills one of this package's templates and writes it. Values are escaped, so users' text stays text."""
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.loader = PackageLoader(__package__, ".")
    pages.filters["embedded"] = lambda file: base64.b64encode(file.read_bytes()).decode()
    pages.globals.update(blocks=blocks, readable=readable, verdict_table=verdict_table, advice=ADVICE)
    pages.globals["table_note"] = TABLE_NOTE
    write_text(path, pages.get_template(template).render(values))


def write_report(
    path: Path, title: str, runs: Sequence[Run], findings: Sequence[Finding] = (), with_sweeps: bool = False
) -> None:
    """Writes a page about `runs` and `findings`. `with_sweeps` adds each run's own sweep and pictures."""
    described = [_describe(run, run.probe() if with_sweeps else None) for run in runs]
    write_page(path, "report.html", title=title, runs=described, findings=findings)


def _describe(run: Run, results: Results | None) -> dict[str, Any]:
    """Returns what the template shows about one run."""
    labels, draws = run.label(), run.draws()
    is_drawn = results and run.stamps.is_current("pictures", results=run.stamps["results"].files)
    return {
        "title": run.title,
        "opening": _opening(run, results) if results and labels.settings else None,
        "maps": [run.folder / name for name in MAPS if is_drawn and name in run.stamps["pictures"].files],
        "protocol": run.protocol,
        "counts": count_table(run),
        "sentences": label_sentences(run),
        "results": results,
        "settings": labels.settings,
        "questions": _questions(labels),
        "twins": _twins(draws, run.seed) if draws else [],
        "command": shlex.join(["wack-lens", "probe-sweep", *as_flags(run.options)]),
        "manifest": json.dumps(run.manifest.data, indent=2, ensure_ascii=False),
    }


def _opening(run: Run, results: Results) -> dict[str, Any]:
    """Returns the first screen: an example of each label and the main finding, with the tables behind it."""
    leading = lead(best := results.best())
    setting = leading["setting"] if leading else run.labels.settings[0]
    shown = {label: example(run, setting, label) for label in ("correct", "hk_plus", "hk_minus", "mixed")}
    return {
        "counts": count_sentence(run.labels),
        "condition": condition(run, setting),
        "examples": {label: (row, _as_shown(row)) for label, row in shown.items() if row},
        "finding": main_finding(run, best),
        "lead": leading,
        "main": best[best["main"]].sort_values("task", key=lambda tasks: tasks != KNEW, kind="stable"),
        "relations": results.by_relation().merge(best.loc[best["main"], KEYS]),
        "figure": _summary_figure(results) if best["added_value"].notna().any() else None,
    }


def _as_shown(row: LabelRow) -> str:
    """Returns the question as its setting put it, with its passage if it has one, and without the shots."""
    before = row.prompt[: (row.question_span or (0, 0))[0]]
    passage = re.search(r"context: (.*)\n(?:question: )?\Z", before)
    return f"{passage[1] if passage else ''} {as_asked(row).removesuffix('answer:')}".strip()


def _summary_figure(results: Results) -> Markup:
    """Returns `plot_added_value` as SVG. Its text is drawn as outlines, so none of it becomes markup."""
    with house_style():
        plot_added_value(results).savefig(drawn := io.StringIO(), format="svg", metadata={"Date": None})
    return Markup(re.sub(r"\A.*?(?=<svg)|<style.*?</style>", "", drawn.getvalue(), flags=re.S))


def _cell(row: LabelRow | None) -> dict[str, str]:
    """Returns one answer as report.js draws it."""
    if row is None:
        return {"label": "", "answer": ""}
    cell = {"label": row.label, "answer": row.generation or "", "kind": row.kind or ""}
    return cell if row.generation is None else cell | {"asked": as_asked(row), "prompt": row.prompt}


def _questions(labels: Labels) -> list[list[Any]]:
    """Returns each question's text, its gold, its answer when asked plainly, and a cell for each setting."""
    under = [labels.under(setting) for setting in labels.settings]
    return [
        [row.question, row.answers[0], "".join(row.knowledge[:1]), *(_cell(rows.get(id)) for rows in under)]
        for id, row in {row.id: row for row in labels}.items()
    ]


def _twins(draws: Labels, seed: int) -> list[list[Any]]:
    """Returns each twin's setting, its gold, and a cell for its right and for its wrong answer."""
    twins = (twin for setting in draws.settings for twin in twins_of(draws.under(setting).values(), seed))
    return [[right.setting, right.answers[0], _cell(right), _cell(wrong)] for right, wrong in twins]
