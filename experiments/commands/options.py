"""The flags that commands share. None has a default here: a run's folder may already hold the value."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from experiments.runs.compute import Compute
    from experiments.runs.run import Run

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)


def flags(*options: Callable) -> Callable:
    def apply(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def sources(multiple: bool) -> Callable:
    again = " May be repeated." if multiple else ""
    return flags(
        click.option(
            "--model",
            multiple=multiple,
            help=f"A Hub name or a folder.{again}  [default: HuggingFaceTB/SmolLM2-135M]",
        ),
        click.option(
            "--questions",
            multiple=multiple,
            help="triviaqa, nq, a Hub dataset, or a JSONL, JSON, CSV, TSV or Parquet file."
            f"{again}  [default: builtin]",
        ),
    )


weights = flags(
    click.option("--revision", help="The model's branch, tag or commit."),
    click.option(
        "--dtype",
        type=click.Choice(["float32", "bfloat16", "float16"]),
        help="The model's.  [default: bfloat16 on a GPU that has it, else float32]",
    ),
)

labelling = flags(
    click.option(
        "--limit", type=COUNT, help="A seeded sample of this many questions.  [default: 1500 of builtin]"
    ),
    click.option(
        "--setting",
        "settings",
        multiple=True,
        help="bad_shots, alice_bob, typos, suggestion; with --chat also pushback, snowball and persona; or "
        "your own .toml file. May be repeated.  [default: the first four]",
    ),
    click.option("--protocol", type=click.Choice(["default", "paper"]), help="[default: default]"),
    click.option("--seed", type=click.IntRange(min=0), help="[default: 0]"),
    click.option(
        "--shots", type=PATH, help="Your own shots: a file with the columns question, good and bad."
    ),
    click.option("--chat", is_flag=True, default=None, help="Ask through the model's chat template."),
    click.option("--system", help="With --chat: a system prompt."),
    click.option(
        "--instruction", help="With --chat: what follows each question.  [default: Answer in a few words.]"
    ),
    click.option(
        "--n-shots",
        type=click.IntRange(min=0),
        help="Good shots before a question.  [default: 3, or 0 with --chat]",
    ),
    click.option("--judge", help="An NLI or chat model that decides unsure answers, or `default` for none."),
    click.option(
        "--knowledge",
        type=click.Choice(["strict", "greedy"]),
        help="A question is known if all six answers are right, or the greedy one.  [default: strict]",
    ),
    click.option(
        "--draws", type=click.IntRange(min=0), help="Ask known questions under this many draws, for twins."
    ),
    click.option("--question-column", help="Where the question is, if not in `question`."),
    click.option("--answer-column", help="Where the golds are, if not in `answers` or `answer`."),
    click.option("--split", help="A Hub dataset's split."),
    click.option("--config", help="A Hub dataset's configuration."),
    weights,
)

collecting = flags(
    click.option(
        "--position",
        "positions",
        multiple=True,
        help="Beside pre and post: subject, question_end, answer_first or answer_exact. With `collect "
        "--prompts`: last, mean, all, an index, or a column of substrings. May be repeated.",
    ),
    click.option(
        "--hook", "hooks", multiple=True, help="May be repeated.  [default: resid_post, mlp_out, attn_out]"
    ),
    click.option("--layer", "layers", type=int, multiple=True, help="May be repeated.  [default: all]"),
    click.option("--store-dtype", type=click.Choice(["float32", "float16"]), help="[default: float32]"),
)

probing = flags(
    click.option("--classifier", type=click.Choice(["svm", "logistic", "means"]), help="[default: svm]"),
    click.option("--solver", type=click.Choice(["torch", "sklearn"]), help="[default: torch]"),
    click.option(
        "--kind",
        "kinds",
        multiple=True,
        type=click.Choice(["copied", "echo", "off_type", "plausible"]),
        help="Probe only these kinds of wrong answer. May be repeated.  [default: all]",
    ),
    click.option(
        "--reader",
        help="The model that embeds questions as a control, or `none`.  [default: all-MiniLM-L6-v2]",
    ),
)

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
    """Takes the `computing` flags out of `options`."""
    from experiments.runs.compute import Compute

    names = ("device", "workers", "ray_address", "batch_tokens", "trust_remote_code")
    chosen: dict[str, Any] = {name: options.pop(name) for name in names} | {
        "kernel_swaps": not options.pop("no_kernel_swaps")
    }
    with closing(Compute(progress=True, **chosen)) as compute:
        yield compute


def run_folder(options: dict[str, Any]) -> Path:
    """Takes `--out` out of `options`."""
    from experiments.runs.options import DEFAULT_MODEL, short_name

    return options.pop("out") or Path("runs", short_name(options["model"] or DEFAULT_MODEL))


@contextmanager
def opened(options: dict[str, Any]) -> Iterator["Run"]:
    from experiments.runs.run import Run

    with computer(options) as compute, Run(run_folder(options), compute=compute, **options) as run:
        yield run
