"""The `diagnose` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from experiments.commands.options import COUNT, PATH, computer, computing, flags, weights
from wack_lens.errors import WackError

EXAMPLE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_COLUMNS = {
    "messages": "the conversation",
    "prompt": "the prompt as text",
    "response": "the logged answer",
    "golds": "the right answers",
    "question": "the bare question",
    "passages": "the retrieved passages",
    "system": "the system prompt",
    "id": "the row's id",
}


def _column_flag(field: str) -> Callable:
    text = f"The column with {_COLUMNS[field]}.  [default: {field}]"
    return click.option(f"--{field}-column", metavar="NAME", help=text)


@click.command()
@click.argument("log", type=PATH, required=False)
@click.option("--model", help="The model that gave the answers: a Hub name or a folder.")
@click.option("--example", is_flag=True, help="Diagnose the example log that comes with wack-lens.")
@click.option("--out", type=PATH, help="The folder for the results.  [default: runs/LOG-MODEL]")
@click.option("--limit", type=COUNT, help="Diagnose only this many rows, from the top.")
@click.option("--judge", help="An NLI or chat model that decides unsure answers.")
@click.option(
    "--template",
    help="The prompt of RAG rows: a text with {question} and {passages}, or a file that holds one.",
)
@flags(*map(_column_flag, _COLUMNS))
@weights
@computing
def diagnose(log: Path | None, model: str | None, example: bool, out: Path | None, **options: Any) -> None:
    """Explain the wrong answers in your own log, and find what mends them.

    LOG is JSON Lines, CSV or Parquet with `messages` or `prompt`, and `golds`; RAG rows; the samples of
    lm-evaluation-harness; or an Inspect log. If the command is interrupted, run it again to resume.
    """
    if example == (log is not None):
        raise click.UsageError("Give either a LOG or --example.")
    if not (example or model):
        raise click.UsageError("Name the model that gave the log's answers, with --model.")

    from experiments.report.diagnosis import FILES, show_diagnosis, write_diagnosis
    from experiments.runs.config import short_name
    from wack_lens.diagnosis.logs import EXAMPLE_LOG, read_log
    from wack_lens.diagnosis.run import diagnose as diagnose_log
    from wack_lens.files import locked, refuse_overwrite
    from wack_lens.questions.tables import read_text
    from wack_lens.terminal import say

    log, model = log or EXAMPLE_LOG, model or EXAMPLE_MODEL
    out = out or Path("runs", f"{Path(log.name.removesuffix('.gz')).stem}-{short_name(model)}")
    inputs, template = [log], options["template"]
    if template is not None and "{" not in template:
        inputs.append(Path(template))
        template = read_text(inputs[-1], by_line=False).removesuffix("\n")
    refuse_overwrite([out / name for name in FILES], inputs)
    if out.is_file():
        raise WackError(f"{out} is a file, and --out names a folder.")
    columns = {field: name for field in _COLUMNS if (name := options.pop(f"{field}_column"))}
    rows = read_log(log, columns=columns, template=template, limit=options["limit"])
    say(*(f"Note: {note}" for note in rows.notes))  # now, since the user may want to stop and name a column

    with computer(options) as compute:
        workers = compute.load(model, options["revision"], options["dtype"])
        with locked(out / "diagnosis"):
            diagnosis = diagnose_log(workers, rows, judge=options["judge"], out=out, progress=True)
            write_diagnosis(diagnosis, out, log.name)
    show_diagnosis(diagnosis, already_said=rows.notes)
    say(f"Open {out / FILES[0]} to read every row. Beside it are {', '.join(FILES[1:])}.")
