"""ask."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from experiments.commands import options as shared


@click.command()
@click.argument("questions", nargs=-1, metavar="[QUESTION]...")
@click.option("--run", type=shared.PATH, required=True, help="A folder that probe-sweep wrote.")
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
@click.option("--steer/--no-steer", default=None, help="[default: only if it beat a random direction]")
@click.option("--model", help="Where the run's model is, if it has moved.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each question.")
@shared.computing
def ask(
    questions: tuple[str, ...],
    run: Path,
    file: Path | None,
    retrieve: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Answer, steer and answer, or abstain, as the detector advises."""
    import json
    from dataclasses import asdict

    from experiments.answering.replies import ask as reply_to
    from experiments.report.terminal import say
    from wack_lens.questions.bare import read_bare_questions

    asked = [*questions, *(read_bare_questions(file) if file else ())]
    if not asked:
        raise click.UsageError("Give a question, or a file of them with --questions.")
    function = _resolve(retrieve) if retrieve else None
    with shared.computer(options) as compute:
        options["model"] = options["model"] and compute.load(options["model"])
        replies = reply_to(run, asked, retrieve=function, compute=compute, **options)
    for reply in replies:
        if as_json:
            click.echo(json.dumps(asdict(reply)))
        else:
            chances = "correct {correct:.0%}, HK+ {hk_plus:.0%}, HK- {hk_minus:.0%}".format(
                **reply.probabilities
            )
            say(reply.question, f"  {reply.action}{': ' + reply.answer if reply.answer else ''}  ({chances})")


def _resolve(name: str) -> Callable:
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
