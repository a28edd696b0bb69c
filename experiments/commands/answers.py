"""The commands ask, calibrate and repair."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from experiments.commands import options as shared

if TYPE_CHECKING:
    import pandas as pd

    from experiments.guard.replies import Reply

_run = click.option("--run", type=shared.PATH, required=True, help="A folder that probe-sweep wrote.")
_model = click.option("--model", help="Where the run's model is, if it has moved.")


@click.command()
@click.argument("questions", nargs=-1, metavar="[QUESTION]...")
@_run
@click.option(
    "--questions", "file", type=shared.PATH, help="A file with a `question` column, or a .txt of lines."
)
@click.option(
    "--error-rate",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.2,
    show_default=True,
    help="The share of wrong answers that you accept.",
)
@click.option("--retrieve", help="FILE.py:NAME or MODULE:NAME of a function from a question to a text.")
@click.option(
    "--steer/--no-steer",
    default=None,
    help="Try doubtful answers again under the run's repair, or else its steering, which is fitted if need "
    "be.  [default: if the run has one that helped]",
)
@_model
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each question.")
@shared.computing
def ask(
    questions: tuple[str, ...], run: Path, file: Path | None, retrieve: str, as_json: bool, **options: Any
) -> None:
    """Answer questions, and retrieve or abstain where the model is likely to be wrong."""
    import json
    from dataclasses import asdict

    from experiments.guard.replies import ask as reply_to
    from wack_lens.questions.bare import read_bare_questions
    from wack_lens.terminal import say

    asked = [*questions, *(read_bare_questions(file) if file else ())]
    if not asked:
        raise click.UsageError("Give a question, or a file of them with --questions.")
    function = _resolve(retrieve) if retrieve else None
    with shared.computer(options) as compute:
        replies = reply_to(run, asked, retrieve=function, compute=compute, **options)
    for reply in replies:
        if as_json:
            click.echo(json.dumps(asdict(reply)))
        else:
            say(*_describe(reply))


def _describe(reply: "Reply") -> list[str]:
    """Returns the lines that show a reply: the question, what was done, and why."""
    why = f"trust {reply.trust:.0%}, "
    why += "no threshold passed" if reply.threshold is None else f"threshold {reply.threshold:.0%}"
    why += "" if reply.familiar else ", unfamiliar question"
    if reply.guaranteed:
        done = [f"  {reply.action}: {reply.answer}  ({why})"]
    else:
        instead = "abstain" if reply.answer is None else f"retrieve: {reply.answer}  (no guarantee)"
        done = [f"  {instead}", f"  withheld: {reply.withheld}  ({why})"]
    chances = "correct {correct:.0%}, HK+ {hk_plus:.0%}, HK- {hk_minus:.0%}".format(**reply.probabilities)
    knew = f"  if its own answer is wrong, the chance that it knew is {reply.hk_plus_if_wrong:.0%}"
    return [reply.question, *done, f"  before the answer: {chances}", knew]


@click.command()
@_run
@click.option(
    "--questions", required=True, help="Your own, with golds: a file, triviaqa, nq or a Hub dataset."
)
@click.option(
    "--train-on",
    multiple=True,
    help="First train the detector anew, also on these questions. May be repeated.",
)
@click.option("--limit", type=shared.COUNT, default=2000, show_default=True, help="Questions of each source.")
@click.option("--question-column", help="Where the question is, if not in `question`.")
@click.option("--answer-column", help="Where the golds are, if not in `answers` or `answer`.")
@_model
@shared.computing
def calibrate(run: Path, questions: Any, question_column: str, answer_column: str, **options: Any) -> None:
    """Adjust the detector of wrong answers to your own questions."""
    from experiments.guard.calibration import calibrate as calibrate_run
    from experiments.report.terminal import show_files
    from wack_lens.questions import load_questions
    from wack_lens.terminal import say

    if question_column or answer_column:
        questions = load_questions(questions, question_column=question_column, answer_column=answer_column)
    with shared.computer(options) as compute:
        table = calibrate_run(run, questions, compute=compute, **options)
    _show(table)
    say("`ask` and `Detector.load` now use this calibration. Remove its folder to go back.")
    show_files(run / "calibration")


@click.command()
@_run
@click.option(
    "--questions",
    "file",
    type=shared.PATH,
    help="Further questions to train on, as for `ask`; no golds needed.",
)
@click.option("--steps", type=shared.COUNT, help="Of training.  [default: 400]")
@_model
@shared.computing
def repair(run: Path, file: Path | None, **options: Any) -> None:
    """Train an edit that makes the model say what it knows, and test it."""
    import pandas as pd

    from experiments.guard.repairs import train_repair
    from wack_lens.questions.bare import read_bare_questions
    from wack_lens.terminal import say

    questions = read_bare_questions(file) if file else ()
    with shared.computer(options) as compute:
        info = train_repair(run, questions=questions, compute=compute, **options).info
    say("", "On the run's test questions:")
    _show(pd.DataFrame(info["results"]))
    if info["helps"]:
        say("It helps on the validation questions, so `ask` now tries doubtful answers again with it.")
    else:
        say("It is not shown to help on the validation questions, so `ask` uses it only with --steer.")
    say(f"Saved in {run / 'repair.safetensors'}, which `Repair.load` reads.")


def _show(table: "pd.DataFrame") -> None:
    """Prints a table of estimates, with the methods of each measure together."""
    from wack_lens.terminal import show_table

    def cells(row: dict[str, Any]) -> list[str]:
        is_share = not row["measure"].startswith(("AUROC", "calibration", "perplexity"))
        style = ".0%" if is_share else ".3f"
        value, low, high = (format(row[name], style) for name in ("value", "low", "high"))
        return [row["measure"], row["method"], value, f"{low} to {high}", f"{row['rows']:,}"]

    measured = table.dropna(subset="value")
    rows = [row for _, group in measured.groupby("measure", sort=False) for row in group.to_dict("records")]
    show_table(["", "", "value", "95% interval", "of"], map(cells, rows), 2)  # type: ignore[arg-type]


def _resolve(name: str) -> Callable:
    """Returns the function that --retrieve names."""
    import pkgutil
    import runpy

    source, _, attribute = name.rpartition(":")
    try:
        found = runpy.run_path(source)[attribute] if source.endswith(".py") else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, KeyError, ValueError) as error:
        raise click.BadParameter(f"cannot find {name}: {error}", param_hint="--retrieve") from error
    if not callable(found):
        raise click.BadParameter(f"{name} is not a function.", param_hint="--retrieve")
    return found
