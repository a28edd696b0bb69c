"""The wack-lens command."""

import ctypes
import gc
import io
import logging
import os
import platform
import sys
import warnings
from typing import Any

import click

from experiments.commands import answers, audits, compare, diagnose, stages, studies
from experiments.commands import spans as detecting
from experiments.runs.config import OPTIONS
from taxonomy import commands as taxonomy
from wack_lens.errors import WackError

# The sections of a command's --help, in order. `_section_of` places the flags that are not listed here.
FLAG_SECTIONS = {
    "Common options": "--model --questions --limit --setting --chat --seed",
    "Reading the input": "--split --config --template",
    "Prompts": "--shots --n-shots --system --instruction",
    "Judging and labelling": "",
    "Activations": "",
    "Probes": "--reprobe",
    "Figures": "--figure --panels",
    "Loading and running the model": "--revision --after-revision --dtype --after-dtype --device --workers "
    "--ray-address --batch-tokens --trust-remote-code --no-kernel-swaps",
}
STAGE_SECTIONS = {"label": "Judging and labelling", "collect": "Activations", "probe": "Probes"}
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # the options of glibc's mallopt


def _section_of(parameter: click.Parameter) -> str:
    """Returns the title under which --help shows a flag."""
    flag = parameter.opts[0]
    for title, flags in FLAG_SECTIONS.items():
        if flag in flags.split():
            return title
    if flag.endswith("-column"):
        return "Reading the input"
    for name, option in OPTIONS.items():
        if option.flag(name) == flag:
            return STAGE_SECTIONS[option.stage]
    return "Common options"  # a flag of this command's own


class _Command(click.Command):
    """A copy of a command whose --help shows its flags in sections."""

    def __init__(self, plain: click.Command) -> None:
        params = sorted(plain.params, key=lambda param: list(FLAG_SECTIONS).index(_section_of(param)))
        super().__init__(plain.name, plain.context_settings, plain.callback, params, plain.help, plain.epilog)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(_section_of(parameter), []).append(row)
        for title, rows in sections.items():
            with formatter.section(title if len(sections) > 1 else "Options"):
                formatter.write_dl(rows, col_max=24)


class _Group(click.Group):
    """A group whose --help shows its commands in sections, each with its whole first sentence."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.sections: dict[str, list[click.Command]] = {}

    def add_section(self, title: str, *commands: click.Command) -> None:
        """Adds commands, which --help lists under this title and in this order."""
        self.sections[title] = [each if isinstance(each, _Group) else _Command(each) for each in commands]
        for command in self.sections[title]:
            self.add_command(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in self.sections.items():
            rows = [(str(each.name).ljust(width), each.get_short_help_str(limit=1000)) for each in commands]
            with formatter.section(title):
                formatter.write_dl(rows)


def _tune_process() -> None:
    """Makes Python and glibc tidy up less often. The library leaves that to the program that imports it."""
    gc.set_threshold(50_000)  # each full collection scans the million objects of torch and transformers
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each pass's logits get fresh pages from the kernel, which has to zero them.
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**29)


class _Program(_Group):
    """Turns what a user can mend into one sentence and exit status 1."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for word in args:  # a path may hold any bytes; a text that does would end in a traceback
            if word != word.encode(errors="replace").decode() and not os.path.lexists(word):
                raise click.UsageError(f"The argument {word!a} is not UTF-8 text.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        _tune_process()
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


@click.group(
    cls=_Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Start with `wack-lens diagnose --example`. `wack-lens COMMAND --help` lists a command's flags.",
)
@click.version_option(package_name="wack-lens")
def main() -> None:
    """Tell why a language model answered wrongly: it never knew (HK-), or it knew and still erred (HK+)."""


@click.group(cls=_Group)
def spans() -> None:
    """Find the words of an answer that its context does not support."""


spans.add_section("Check answers", detecting.detect)
spans.add_section("Train and test a detector", detecting.train, detecting.evaluate)
spans.add_section("Work with samples", taxonomy.inject, taxonomy.score)

main.add_section("Explain wrong answers", diagnose.diagnose, compare.compare)
main.add_section("Label questions and probe the model", stages.probe_sweep, stages.label, stages.collect)
main.add_section("Check and move labels", audits.audit, studies.export, studies.import_released)
main.add_section("Answer more safely, using a run", answers.ask, answers.calibrate, answers.repair)
main.add_section("Run experiments", studies.experiment, studies.study)
main.add_section("Find the wrong parts of a text", spans, taxonomy.apply_taxonomy)

if __name__ == "__main__":
    main(prog_name="wack-lens")
