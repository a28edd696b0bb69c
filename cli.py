"""The wack-lens command."""

import io
import logging
import os
import sys
import warnings
from typing import Any

import click

from experiments.commands import answers, audits, compare, diagnose, stages, studies
from experiments.commands import spans as detecting
from taxonomy import commands as taxonomy
from wack_lens.errors import WackError


class _Group(click.Group):
    """Turns what a user can mend into one sentence and exit status 1."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for word in args:  # a path may hold any bytes; a text that does would end in a traceback
            if word != word.encode(errors="replace").decode() and not os.path.lexists(word):
                raise click.UsageError(f"The argument {word!a} is not UTF-8 text.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a character must not end a run
            sys.stdout.reconfigure(errors="backslashreplace")
        log, handler = logging.getLogger("wack_lens"), logging.StreamHandler()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Note: {message}", err=True)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (WackError, OSError) as error:
            raise click.ClickException(str(error)) from error
        finally:
            log.removeHandler(handler)
            log.propagate = True


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="wack-lens")
def main() -> None:
    """Tell why a language model answered wrongly: it never knew (HK-), or it knew and erred (HK+)."""


@main.group()
def spans() -> None:
    """Find where a text is wrong about its context, and how."""


for command in (
    diagnose.diagnose,
    compare.compare,
    stages.probe_sweep,
    stages.label,
    stages.collect,
    answers.ask,
    answers.calibrate,
    answers.repair,
    audits.audit,
    taxonomy.apply_taxonomy,
):
    main.add_command(command)
for command in (studies.experiment, studies.study, studies.import_released, studies.export):
    main.add_command(command)
for command in (detecting.train, detecting.detect, detecting.evaluate, taxonomy.score, taxonomy.inject):
    spans.add_command(command)

if __name__ == "__main__":
    main(prog_name="wack-lens")
