"""The flags of `spans train`, `spans detect` and `spans evaluate`."""

from typing import Any

import click

from experiments.commands import options as shared

_training = shared.flags(
    click.option("--data", type=shared.PATH, multiple=True, required=True, help="Samples. May be repeated."),
    click.option(
        "--backend",
        type=click.Choice(["entailment", "states"]),
        help="Train on an entailment model, which is the more accurate, or probe a language model's states.  "
        "[default: states if --model is given, else entailment]",
    ),
    click.option(
        "--model",
        help="A Hub name or a folder.  [default: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli; for states, "
        "HuggingFaceTB/SmolLM2-135M]",
    ),
    shared.weights,
    click.option("--layer", "layers", type=int, multiple=True, help="A layer to read. May be repeated."),
    click.option("--window", type=shared.COUNT, help="Tokens read at once.  [default: the model's limit]"),
    click.option("--taxonomy", type=shared.PATH, help="The TOML file that the samples were converted with."),
    click.option("--seed", type=click.IntRange(min=0), default=0, help="Decides every draw.  [default: 0]"),
    click.option("--out", type=shared.PATH, default="runs/spans", show_default=True, help="A folder."),
    shared.computing,
)


@click.command()
@_training
def train(**options: Any) -> None:
    """Train a span detector on your own samples.

    Their test split is left out.
    """
    from experiments import spans

    with shared.computer(options) as compute:
        spans.train(compute, **options)


@click.command()
@_training
@click.option("--folds", type=click.IntRange(min=2), help="Cross-validate over all source documents.")
@click.option("--detector", type=shared.PATH, help="Score this detector, or builtin, and train none.")
@click.option("--hold-out", multiple=True, help="A category/subcategory to type by its description alone.")
def evaluate(**options: Any) -> None:
    """Train a span detector, and score it beside five baselines."""
    from experiments import spans

    if options["detector"] and (options["folds"] or options["hold_out"]):
        raise click.UsageError("--folds and --hold-out train their own detectors; leave out --detector.")
    with shared.computer(options) as compute:
        spans.evaluate(compute, **options)


@click.command()
@click.option("--detector", type=shared.PATH, help="A folder.  [default: runs/spans, else builtin]")
@click.option("--context", "contexts", multiple=True, help="A passage. May be repeated.")
@click.option("--context-file", "files", type=shared.PATH, multiple=True, help="A passage in a UTF-8 file.")
@click.option("--question", help="The question that the answer replies to. It is not evidence.")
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
    help="The precision of the weights.  [default: bfloat16 on a GPU that has it, else float32]",
)
@shared.computing
def detect(**options: Any) -> None:
    """Show where an answer is wrong about its context, and how."""
    from experiments import spans

    with shared.computer(options) as compute:
        spans.detect(compute, **options)
