"""compare: the facts that one model has lost or gained against another."""

from pathlib import Path
from typing import Any

import click

from experiments.commands import options as shared
from experiments.runs.config import OPTIONS, QUESTION_OPTIONS, short_name

FAILED = 3  # the exit status of --fail-above: 1 is an error, and 2 a wrong flag


@click.command()
@click.argument("before")
@click.argument("after")
@shared.flags(*map(shared.run_flag, ("questions", "limit", *QUESTION_OPTIONS, "seed", "shots", "judge")))
@click.option(
    "--chat",
    type=click.Choice(["both", "before", "after", "neither"]),
    help="Which models are asked through their chat template.  [default: those that have one]",
)
@click.option("--system", help="A system prompt for the chat models.")
@shared.weights
@click.option("--after-revision", help="AFTER's branch, tag or commit. --revision is BEFORE's alone.")
@click.option(
    "--after-dtype",
    type=click.Choice(OPTIONS["dtype"].choices),
    help="The precision of AFTER.  [default: as --dtype]",
)
@click.option(
    "--fail-above",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help=f"Exit with status {FAILED} if more than this share of the questions is lost, such as 0.02.",
)
@click.option(
    "--out", type=shared.PATH, help="The folder; a command on it resumes.  [default: runs/BEFORE-vs-AFTER]"
)
@shared.computing
def compare(before: str, after: str, fail_above: float | None, out: Path | None, **options: Any) -> None:
    """List the facts that the model AFTER has lost or gained against the model BEFORE.

    Each is a Hub name or a folder, and may be a chat model or an adapter.
    """
    from experiments.report.comparison import show_comparison, write_comparison
    from experiments.report.terminal import show_files
    from probes.sweeps.results import write_csv
    from wack_lens.files import locked, refuse_overwrite
    from wack_lens.terminal import say

    folder = out or Path("runs", f"{short_name(before)}-vs-{short_name(after)}")
    table_path, page_path = folder / "comparison.csv", folder / "comparison.html"
    refuse_overwrite([table_path, page_path], [options["questions"], options["shots"]])
    table, names = _compared(before, after, folder, options)
    with locked(table_path):
        write_csv(table, table_path, for_spreadsheets=True)
        write_comparison(page_path, table, names, options["seed"] or 0)
    show_comparison(table, names)
    show_files(folder)
    lost = (table["change"] == "lost").mean()
    if fail_above is not None and not lost <= fail_above:
        failure = f"Failed: {lost:.2%} of the facts are lost, and --fail-above allows {fail_above:.2%}."
        say(failure, stderr=True)
        raise click.exceptions.Exit(FAILED)


def _compared(before: str, after: str, folder: Path, options: dict[str, Any]) -> tuple[Any, list[str]]:
    """Scores one model and then the other. Returns the comparison, and how each model was asked."""
    from experiments.runs.manifest import BUILT_IN_LIMIT
    from wack_lens import Protocol, load_questions
    from wack_lens.files import locked
    from wack_lens.judge import Judge
    from wack_lens.knowledge.comparison import N_PROMPTS, compare_scores
    from wack_lens.knowledge.scores import builder_for, score_questions
    from wack_lens.labels.grader import Grader
    from wack_lens.prompts.shots import read_shots
    from wack_lens.terminal import say

    source, seed = options["questions"] or "builtin", options["seed"] or 0
    limit = options["limit"] or (BUILT_IN_LIMIT if source == "builtin" else None)
    questions = load_questions(source, limit=limit, seed=seed, **{n: options[n] for n in QUESTION_OPTIONS})
    shots, grader = read_shots(options["shots"]), Grader(Protocol(), Judge(options["judge"]))
    models = {
        "before": (before, options["revision"], options["dtype"]),
        "after": (after, options["after_revision"], options["after_dtype"] or options["dtype"]),
    }
    tables, names, kept = [], [], folder / "answers"
    with locked(kept), shared.computer(options) as compute:
        for side, (name, revision, dtype) in models.items():
            say(f"Scoring {name} on {len(questions):,} questions.", stderr=True)
            workers = compute.load(name, revision, dtype)
            chat = options["chat"] and options["chat"] in ("both", side)
            builder = builder_for(workers, seed, chat, options["system"], shots)
            scores = score_questions(workers, builder, grader, questions, N_PROMPTS, kept, progress=True)
            how = "asked in chat" if builder.chat else "asked in plain text"
            details = [revision, workers.identity["dtype"], how]
            tables.append(scores)
            names.append(f"{name} ({', '.join(filter(None, details))})")
            del workers  # so that this model is freed before the next one loads
            compute.close()
    return compare_scores(*tables), names
