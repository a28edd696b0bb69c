"""What the commands print."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table

from taxonomy.sources.conversion import Conversion


def print_conversion(conversion: Conversion, paths: Sequence[Path]) -> None:
    samples = conversion.samples
    spans = [span for sample in samples for span in sample.labels]
    by_category = Counter(span.category or "" for span in spans)
    by_pair = Counter((span.category, span.subcategory or "(none)") for span in spans)
    votes = Counter(sample.category for sample in samples)
    rows: list[Sequence[object]] = [("supported", "", 0, votes[None])]
    for category in sorted(by_category):
        rows.append((category, "", by_category[category], votes[category]))
        rows += sorted(
            ("", name, count, "") for (parent, name), count in by_pair.items() if parent == category
        )
    print_table(["category", "subcategory", "spans", "samples"], rows, text_columns=2)

    notes = {
        "Spans retyped for a name that the context lacks": sum(hasattr(s, "absent_names") for s in spans),
        "Samples flagged for an omission": sum(sample.omission for sample in samples),
        **{f"Left out ({reason})": count for reason, count in conversion.left_out.items()},
        "Skipped as invalid": len(conversion.invalid),
    }
    for message in conversion.invalid:
        click.echo(printable(f"Skipped {message}"), err=True)
    for note, count in notes.items():
        if count:
            click.echo(f"{note}: {count}")
    click.echo(printable(f"Wrote {len(samples)} samples to {', '.join(map(str, paths))}"))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    # Task names and subcategories are the user's text, not markup.
    Console(markup=False, emoji=False, highlight=False).print(table)


def printable(text: str) -> str:
    """Control characters, with which a user's text could steer the terminal, are spelt out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)
