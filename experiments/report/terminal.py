"""The summary that a command ends with."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from experiments.report.sentences import ADVICE, flip_sentence, flipped, label_sentences
from experiments.runs.run import Run
from probes.stats import share_text
from probes.sweeps.results import Results
from wack_lens.labels.table import Labels


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """A question or an answer must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def say(*lines: str | None) -> None:
    for line in lines:
        if line is not None:
            console().print(printable(line), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table)


def show_labels(run: Run) -> None:
    labels = run.label()
    counts = labels.counts()
    names = {"correct": "correct", "hk_plus": "HK+", "hk_minus": "HK-", "mixed": "mixed"}
    names |= {name: name for name in ("unsure", "refused") if counts[name].any()}
    say("", f"{run.title}: {len({row.id for row in labels}):,} questions, {run.protocol.name} protocol")
    rows = [
        [
            str(setting),
            *(f"{int(row[name]):,}" for name in names),
            *("" if pd.isna(row[name]) else f"{row[name]:.1%}" for name in ("hk_plus_rate", "neutral_rate")),
        ]
        for setting, row in counts.iterrows()
    ]
    show_table(["setting", *names.values(), "HK+ rate", "neutral floor"], rows, 1)
    say(*label_sentences(run))
    examples = [row for setting in labels.settings if (row := flipped(labels, setting))]
    if examples:
        say("", *map(flip_sentence, examples[-2:]))


def show_results(results: Results, heading: str = "") -> None:
    best = results.best()
    for (setting, task), rows in best.groupby(["setting", "task"], sort=False) if len(best) else ():
        say("", f"{heading}{task} under {setting}, {rows['rows_per_class'].iloc[0]:,} rows a class")
        width = rows["position"].str.len().max()
        for row in rows.to_dict("records"):
            ranked = (
                ""
                if pd.isna(row["pair_accuracy"])
                else f"; ranks {row['pair_accuracy']:.1%} of twins rightly"
            )
            say(
                f"  {row['position']:<{width}}  {row['verdict']}",
                f"  {'':<{width}}  Alone {row['accuracy']:.1%} ({row['low']:.1%} to {row['high']:.1%}) "
                f"at {row['chosen']}; "
                f"its best control, {row['control']}, {row['control_accuracy']:.1%}{ranked}.",
            )
    if results.skipped:
        say("", "Too few rows to probe:", *(f"  {reason}" for reason in results.skipped), ADVICE)


def show_audit(purity: Mapping[str, dict[str, float]], before: Labels, after: Labels) -> None:
    for label, found in purity.items():
        found_to_be = "wrong" if label.startswith("hk") else "right"
        say(f"{label}: {share_text(found)} marked answers are {found_to_be}.")
    old = {(row.id, row.setting): row.label for row in before}
    changed = sum(old.get((row.id, row.setting)) != row.label for row in after)
    say(
        f"The marks changed {changed:,} labels."
        + " probe-sweep brings the results up to date." * bool(changed)
    )


def show_files(folder: Path) -> None:
    names = sorted(
        path.name + "/" * path.is_dir() for path in folder.iterdir() if not path.name.startswith(".")
    )
    say("", f"In {folder}: {', '.join(names)}")
