"""`apply-taxonomy`, `spans score` and `spans inject`. They import late, so that --help is instant."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import click

import taxonomy

_PATH, _COUNT = click.Path(path_type=Path), click.IntRange(min=1)
_output_dir = click.option(
    "--output-dir", "--output_dir", type=_PATH, required=True, help="Folder that gets one JSONL per split."
)
_skip_invalid = click.option("--skip-invalid", is_flag=True, help="Name malformed input and go on.")


@click.command("apply-taxonomy")
@click.option(
    "--source",
    required=True,
    help="ragtruth, fava, wack, code, code_agent, markdown, paper, prose_generator, or one from --taxonomy.",
)
@click.option("--data-path", "--data_path", type=_PATH, required=True, help="The source's file or folder.")
@click.option("--metadata-path", "--metadata_path", type=_PATH, help="Its metadata, or source_info.jsonl.")
@_output_dir
@click.option("--taxonomy", "taxonomy_path", type=_PATH, help="TOML file of more subcategories and sources.")
@click.option("--split", help="Split of rows that have none.  [default: test for fava and wack]")
@click.option("--language", help="Language of rows that have none.  [default: en]")
@click.option("--tagged-field", help="FAVA field to read, such as silver_annotations.")
@_skip_invalid
def apply_taxonomy(output_dir: Path, taxonomy_path: Path | None, **options: Any) -> None:
    """Convert a data set of marked spans to our labels."""
    labels = taxonomy.Taxonomy.from_toml(taxonomy_path) if taxonomy_path else None
    data = options["data_path"]
    in_folder = [data / name for name in ("response.jsonl", "source_info.jsonl", "labels.jsonl")]
    inputs = [data, *in_folder, options["metadata_path"], taxonomy_path]
    _write(taxonomy.convert(taxonomy=labels, **options), output_dir, inputs)


@click.command()
@click.option("--gold", type=_PATH, required=True, help="Samples with the true spans: a file or a folder.")
@click.option("--predictions", type=_PATH, required=True, help="A row of spans per gold sample, in order.")
@click.option("--json", "as_json", is_flag=True, help="Print unrounded fractions as JSON.")
def score(gold: Path, predictions: Path, as_json: bool) -> None:
    """Score predicted spans by example, character and category."""
    from taxonomy.files import read_predictions
    from wack_lens.terminal import say, show_table

    samples = taxonomy.read_samples(gold)
    predicted = read_predictions(predictions, samples)
    known = {None, *taxonomy.Taxonomy().categories, *(span.category for s in samples for span in s.labels)}
    if unknown := {str(span.category) for spans in predicted for span in spans if span.category not in known}:
        say(f"Note: {min(unknown)!r} is no category, so its spans are wrong at the typed level.", stderr=True)
    table = taxonomy.score_table(samples, predicted)
    if as_json:
        return click.echo(json.dumps(table.to_dict("records"), indent=2))
    names, figures = ["modality", "task", "level", "samples"], ["precision", "recall", "f1", "floor_f1"]
    for synthetic, group in table.groupby("synthetic"):
        say(f"{'Synthetic samples' if synthetic else 'Samples'}, in percent")
        rows = group[names].join(group[figures].map(lambda value: f"{100 * value:.1f}"))
        show_table([*names, "P", "R", "F1", "floor"], rows.itertuples(index=False), text_columns=3)
    say("floor: the F1 of flagging everything, as the commonest category.")


@click.command(context_settings={"show_default": True})
@click.argument("paths", nargs=-1, required=True, type=_PATH)
@_output_dir
@click.option("--per-document", type=_COUNT, default=10, help="Most pairs from a file.")
@click.option("--context-size", type=_COUNT, default=2000, help="Most characters in a context.")
@click.option("--seed", type=int, default=0, help="Chooses the faults and the splits.")
@_skip_invalid
@click.option("--verbatim", is_flag=True, help="Quote the faithful answers instead of rewording them.")
def inject(paths: tuple[Path, ...], output_dir: Path, **options: Any) -> None:
    """Make synthetic samples by injecting faults into Python and markdown files."""
    _write(taxonomy.inject(paths, **options), output_dir, list(paths))


def _write(conversion: "taxonomy.Conversion", output_dir: Path, inputs: list[Path | None]) -> None:
    """Writes the samples, unless that would replace one of `inputs`, and prints their counts by label."""
    from wack_lens.files import refuse_overwrite
    from wack_lens.terminal import say, show_table

    samples = conversion.samples
    refuse_overwrite({output_dir, *(output_dir / f"{sample.split}.jsonl" for sample in samples)}, inputs)
    paths = taxonomy.write_samples(samples, output_dir)
    spans = [span for sample in samples for span in sample.labels]
    votes = Counter(sample.category for sample in samples)
    rows: list[tuple] = [("supported", "", 0, votes[None])]
    for category, count in sorted(Counter(str(span.category) for span in spans).items()):
        names = Counter(span.subcategory or "(none)" for span in spans if span.category == category)
        rows += [(category, "", count, votes[category]), *(("", *each, "") for each in sorted(names.items()))]
    show_table(["category", "subcategory", "spans", "samples"], rows, text_columns=2)
    notes = {
        "Spans retyped for a name that the context lacks": sum(hasattr(s, "absent_names") for s in spans),
        "Samples flagged for an omission": sum(sample.omission for sample in samples),
        **{f"Left out ({reason})": count for reason, count in conversion.left_out.items()},
        "Skipped as invalid": len(conversion.invalid),
    }
    say(*(f"Skipped {message}" for message in conversion.invalid), stderr=True)
    say(*(f"{note}: {count}" for note, count in notes.items() if count))
    say(f"Wrote {len(samples)} samples to {', '.join(map(str, paths))}")
