"""The command `audit`."""

from pathlib import Path
from typing import Any

import click

from experiments.commands import options as shared


@click.command()
@click.argument("folder", metavar="RUN", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--file", type=shared.PATH, help="Written if it is absent, and else read.  [default: RUN/audit.csv]"
)
@click.option("--sample", type=shared.COUNT, default=25, show_default=True, help="Answers of each label.")
@click.option("--model", help="Where the run's model is, if it has moved.")
@shared.computing
def audit(folder: Path, file: Path | None, sample: int, **options: Any) -> None:
    """Check and correct the labels of a run, by marking a sample of its answers.

    Run it once to write the sheet. Mark each answer there as right or not, and then run it again.
    """
    from experiments.report.terminal import show_audit
    from experiments.runs.audit import MARK_COLUMN, purity, take_marks, write_sample
    from experiments.runs.run import Run
    from wack_lens.terminal import say

    if not (folder / "labels.jsonl").exists():
        raise click.ClickException(f"{folder} has no labels.jsonl to audit.")
    file = file or folder / "audit.csv"
    with shared.computer(options) as compute, Run(folder, compute=compute, **options) as run:
        before = run.label()
        if not file.exists():
            count = write_sample(folder, before, run.grader(), file, sample, run.seed)
            return say(f"Wrote {count} answers to {file}. Put yes or no under {MARK_COLUMN}, and run again.")
        if not take_marks(folder, file) and not purity(folder):
            return say(f"{file} has no marks yet: put yes or no under {MARK_COLUMN}.")
        show_audit(purity(folder), before, run.label(again=True))
