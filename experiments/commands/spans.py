"""spans train, detect and evaluate."""

from pathlib import Path
from typing import Any

import click

from experiments.commands import options as shared

_data = click.option(
    "--data",
    type=shared.PATH,
    multiple=True,
    required=True,
    help="Samples: a file or a folder. May be repeated.",
)
_training = shared.flags(
    _data,
    click.option(
        "--backend",
        type=click.Choice(["states", "entailment"]),
        default="states",
        show_default=True,
        help="Probe a language model's states, or train on an entailment model, which is the more accurate.",
    ),
    click.option(
        "--model",
        help="A Hub name or a folder.  [default: HuggingFaceTB/SmolLM2-135M; for entailment, "
        "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli]",
    ),
    shared.weights,
    click.option(
        "--layer",
        "layers",
        type=int,
        multiple=True,
        help="Layers to read.  [default: four; for entailment, three]",
    ),
    click.option("--window", type=shared.COUNT, help="Tokens read at once.  [default: the model's limit]"),
    click.option("--taxonomy", type=shared.PATH, help="The TOML file that the samples were converted with."),
    click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True),
    click.option("--out", type=shared.PATH, default="runs/spans", show_default=True, help="It resumes."),
    shared.computing,
)


@click.command()
@_training
def train(**options: Any) -> None:
    """Train a span detector on all but the test split."""
    from experiments import spans

    with shared.computer(options) as compute:
        spans.train(compute, spans.Request(**options))


@click.command()
@_training
@click.option("--folds", type=click.IntRange(min=2), help="Cross-validate over all source documents.")
@click.option(
    "--detector", type=shared.PATH, help="Score this detector, or builtin, instead of training one."
)
@click.option(
    "--hold-out", multiple=True, help="Train without this category/subcategory, then type it by description."
)
def evaluate(folds: int | None, detector: Path | None, hold_out: tuple[str, ...], **options: Any) -> None:
    """Train, and score the test split beside five baselines."""
    from experiments import spans

    if detector and (folds or hold_out):
        raise click.UsageError(
            "--folds and --hold-out train their own detectors, so --detector cannot be used."
        )
    with shared.computer(options) as compute:
        spans.evaluate(compute, spans.Request(**options), folds, detector, hold_out)


@click.command()
@click.option(
    "--detector",
    type=shared.PATH,
    default="runs/spans",
    help="A saved detector, or builtin.  [default: runs/spans if one is there, else builtin]",
)
@click.option("--context", "contexts", multiple=True, help="A passage. May be repeated.")
@click.option("--context-file", "files", type=shared.PATH, multiple=True, help="A passage in a UTF-8 file.")
@click.option("--question")
@click.option("--answer", help="The text to check.")
@click.option("--data", type=shared.PATH, help="Check a file of samples instead.")
@click.option("--labels", type=shared.PATH, help="A TOML file of your own labels, to type the spans with.")
@click.option(
    "--label-model",
    help="The embedding model that matches --labels with spans.  "
    "[default: sentence-transformers/all-mpnet-base-v2; for a states detector, its own model]",
)
@click.option("--output", type=shared.PATH, help="Write the spans as JSONL, which `spans score` reads.")
@click.option("--html", type=shared.PATH, help="Write a page with the spans coloured.")
@click.option("--model", help="Where the detector's model is, if it has moved.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "bfloat16", "float16"]),
    help="The model's.  [default: bfloat16 on a GPU that has it, else float32]",
)
@shared.computing
def detect(**options: Any) -> None:
    """Show where an answer is wrong about its context, and how."""
    from experiments import spans

    given = [options.pop(name) for name in ("data", "contexts", "files", "question", "answer")]
    samples = spans.samples_to_check(*given)
    source = click.get_current_context().get_parameter_source("detector")
    with shared.computer(options) as compute:
        spans.detect(compute, samples, is_default=source is click.core.ParameterSource.DEFAULT, **options)
