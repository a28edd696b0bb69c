"""The taxonomy's commands. Each imports what it needs when it runs, so that --help is instant."""

from pathlib import Path
from typing import Any

import click

_PATH = click.Path(path_type=Path)
_output_dir = click.option(
    "--output-dir", "--output_dir", type=_PATH, required=True, help="Folder that gets one JSONL per split."
)
_skip_invalid = click.option(
    "--skip-invalid", is_flag=True, help="Name malformed input and go on without it."
)


@click.command("apply-taxonomy")
@click.option(
    "--source",
    required=True,
    help="ragtruth, fava, wack, code, code_agent, markdown, paper, prose_generator, or one from --taxonomy.",
)
@click.option(
    "--data-path",
    "--data_path",
    type=_PATH,
    required=True,
    help="A JSON array or JSONL file, or the folder of raw RAGTruth or of a WACK run.",
)
@click.option(
    "--metadata-path",
    "--metadata_path",
    type=_PATH,
    help="Metadata joined to the rows by position, or RAGTruth's source_info.jsonl.",
)
@_output_dir
@click.option("--taxonomy", "taxonomy_path", type=_PATH, help="TOML file of more subcategories and sources.")
@click.option("--split", help="Split of rows that have none.  [default: test for fava and wack]")
@click.option("--language", help="Language of rows that have none.  [default: en]")
@click.option("--tagged-field", help="FAVA field to read, such as silver_annotations.")
@_skip_invalid
def apply_taxonomy(
    source: str,
    data_path: Path,
    metadata_path: Path | None,
    output_dir: Path,
    taxonomy_path: Path | None,
    split: str | None,
    language: str | None,
    tagged_field: str | None,
    skip_invalid: bool,
) -> None:
    """Convert a source's labelled spans to the one taxonomy."""
    from taxonomy import Taxonomy, TaxonomyError, convert, write_samples
    from taxonomy.terminal import print_conversion

    conversion = convert(
        source,
        data_path,
        metadata_path,
        taxonomy=Taxonomy.from_toml(taxonomy_path) if taxonomy_path else None,
        skip_invalid=skip_invalid,
        split=split,
        language=language,
        tagged_field=tagged_field,
    )
    targets = {output_dir, *(output_dir / f"{sample.split}.jsonl" for sample in conversion.samples)}
    for given in filter(None, (data_path, metadata_path)):
        if any(target.is_file() and target.samefile(given) for target in targets):
            raise TaxonomyError(f"{given}: the output would replace it; choose another --output-dir.")
    print_conversion(conversion, write_samples(conversion.samples, output_dir))


@click.command()
@click.option("--gold", type=_PATH, required=True, help="Samples with the true spans: a file or a folder.")
@click.option("--predictions", type=_PATH, required=True, help="A row of spans per gold sample, in order.")
@click.option("--json", "as_json", is_flag=True, help="Print unrounded fractions as JSON.")
def score(gold: Path, predictions: Path, as_json: bool) -> None:
    """Score predicted spans by example, character and category."""
    import json

    from taxonomy import read_samples, score_table
    from taxonomy.files import read_predictions
    from taxonomy.samples import CATEGORIES
    from taxonomy.terminal import print_table

    samples = read_samples(gold)
    predicted = read_predictions(predictions, samples)
    known = {None, *CATEGORIES, *(span.category for sample in samples for span in sample.labels)}
    if unknown := {str(span.category) for spans in predicted for span in spans if span.category not in known}:
        click.echo(
            f"Note: {min(unknown)!r} is no category, so its spans are wrong at the typed level.", err=True
        )
    table = score_table(samples, predicted)
    if as_json:
        click.echo(json.dumps(table.to_dict("records"), indent=2))
        return
    for synthetic, group in table.groupby("synthetic"):
        click.echo(f"{'Synthetic samples' if synthetic else 'Samples'}, in percent")
        rows = group[["modality", "task", "level", "samples"]].join(
            group[["precision", "recall", "f1", "floor_f1"]].map(lambda value: f"{100 * value:.1f}")
        )
        header = ["modality", "task", "level", "samples", "P", "R", "F1", "floor"]
        print_table(header, rows.itertuples(index=False), text_columns=3)
    click.echo("floor: the F1 of flagging everything, as the commonest category.")


@click.command()
@click.argument("paths", nargs=-1, required=True, type=_PATH)
@_output_dir
@click.option(
    "--per-document",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    help="Most pairs from a file.",
)
@click.option(
    "--context-size",
    type=click.IntRange(min=1),
    default=2000,
    show_default=True,
    help="Most characters in a context.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Chooses the faults and the splits.")
@_skip_invalid
@click.option("--verbatim", is_flag=True, help="Quote the faithful answers instead of rewording them.")
def inject(paths: tuple[Path, ...], output_dir: Path, **options: Any) -> None:
    """Make synthetic samples by injecting faults into Python and markdown files."""
    import taxonomy
    from taxonomy.terminal import print_conversion

    conversion = taxonomy.inject(paths, **options)
    print_conversion(conversion, taxonomy.write_samples(conversion.samples, output_dir))
