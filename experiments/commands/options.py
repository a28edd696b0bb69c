"""The flags that commands share. A run's flags come from `RunConfig`, and have no default of their own,
because the run's folder may already hold a value.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from experiments.runs.config import DEFAULT_MODEL, HELP, OPTIONS, short_name

if TYPE_CHECKING:
    from experiments.runs.compute import Compute
    from experiments.runs.run import Run

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)


def flags(*options: Callable) -> Callable:
    """Returns one decorator that adds all these flags to a command, in this order."""

    def apply(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def run_flag(name: str, multiple: bool = False) -> Callable:
    """Returns the flag of a run's option."""
    option = OPTIONS[name]
    multiple = multiple or option.each is not None
    default = ", ".join(option.default or ()) if option.each else option.default
    text = " ".join(HELP.get(name, "").split()) + " May be repeated." * multiple
    kind: Any = click.Choice(option.choices) if option.choices else option.kind
    return click.option(
        option.flag(name),
        name,
        type=kind if option.minimum is None else click.IntRange(min=option.minimum),
        is_flag=option.kind is bool,
        multiple=multiple,
        default=None,
        help=f"{text}  [default: {default}]" if default else text,
    )


def sources(multiple: bool) -> Callable:
    """Returns --model and --questions."""
    return flags(run_flag("model", multiple), run_flag("questions", multiple))


def _stage_flags(stage: str) -> Callable:
    names = [name for name, option in OPTIONS.items() if option.stage == stage]
    return flags(*(run_flag(name) for name in names if name not in ("model", "questions")))


weights = flags(run_flag("revision"), run_flag("dtype"))
labelling, collecting, probing = map(_stage_flags, ("label", "collect", "probe"))

computing = flags(
    click.option(
        "--device", help="cpu, cuda, cuda:1, or auto to split the model over GPUs.  [default: a GPU if any]"
    ),
    click.option("--workers", type=COUNT, help="Run this many copies of the model on Ray."),
    click.option("--ray-address", help="Join this Ray cluster instead of starting one."),
    click.option("--batch-tokens", type=COUNT, help="Tokens in a forward pass.  [default: from free memory]"),
    click.option("--trust-remote-code", is_flag=True, help="Let the model's repository run its own code."),
    click.option(
        "--no-kernel-swaps", is_flag=True, help="Leave all arithmetic to TransformerLens, which is slower."
    ),
)

out = click.option(
    "--out", type=PATH, help="The run's folder; a command on it resumes or grows it.  [default: runs/MODEL]"
)


@contextmanager
def computer(options: dict[str, Any]) -> Iterator["Compute"]:
    """Takes the `computing` flags out of `options`, and yields them as a `Compute`."""
    from experiments.runs.compute import Compute

    names = ("device", "workers", "ray_address", "batch_tokens", "trust_remote_code")
    chosen: dict[str, Any] = {name: options.pop(name) for name in names}
    chosen["kernel_swaps"] = not options.pop("no_kernel_swaps")
    with closing(Compute(progress=True, **chosen)) as compute:
        yield compute


def run_folder(options: dict[str, Any]) -> Path:
    """Takes `--out` out of `options`, and returns the run's folder."""
    return options.pop("out") or Path("runs", short_name(options["model"] or DEFAULT_MODEL))


@contextmanager
def opened(options: dict[str, Any]) -> Iterator["Run"]:
    """Yields the run that a command's `options` describe."""
    from experiments.runs.run import Run

    with computer(options) as compute, Run(run_folder(options), compute=compute, **options) as run:
        run.wants_todays_judge = not run.is_read_only
        yield run
