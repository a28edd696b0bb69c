"""The summaries that a run's commands end with."""

from collections.abc import Mapping
from pathlib import Path

from experiments.report.sentences import ADVICE, count_table, flip_sentences, label_sentences, probe_sentence
from experiments.runs.run import Run
from probes.stats import share_text
from probes.sweeps.results import Results
from wack_lens.labels.table import Labels
from wack_lens.terminal import say, show_table


def show_labels(run: Run) -> None:
    """Prints a run's counts, what they mean, and examples of HK+."""
    labels = run.label()
    say("", f"{run.title}: {len({row.id for row in labels}):,} questions, {run.protocol.name} protocol")
    show_table(*count_table(labels), text_columns=1)
    say(*label_sentences(run))
    if examples := flip_sentences(labels):
        say("", *examples[-2:])


def show_results(results: Results, heading: str = "") -> None:
    """Prints each verdict of a sweep with its accuracy, and the tasks that had too few rows."""
    for (setting, task), rows in results.best().groupby(["setting", "task"], sort=False):
        say("", f"{heading}{task} under {setting}")
        width = rows["position"].str.len().max()
        for row in rows.to_dict("records"):
            say(f"  {row['position']:<{width}}  {row['verdict']}", f"  {'':<{width}}  {probe_sentence(row)}")
    if results.skipped:
        say("", "Too few rows to probe:", *(f"  {reason}" for reason in results.skipped), ADVICE)


def show_audit(purity: Mapping[str, dict[str, float]], before: Labels, after: Labels) -> None:
    """Prints the share of each label that a person's marks confirm, and how many labels they changed."""
    for label, found in purity.items():
        verdict = "wrong" if label.startswith("hk") else "right"
        say(f"{label}: {share_text(found)} marked answers are {verdict}.")
    old = {(row.id, row.setting): row.label for row in before}
    changed = sum(old.get((row.id, row.setting)) != row.label for row in after)
    advice = " probe-sweep brings the results up to date." if changed else ""
    say(f"The marks changed {changed:,} labels.{advice}")


def show_files(folder: Path) -> None:
    """Prints the names of the files in a folder."""
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    say("", f"In {folder}: {', '.join(path.name + '/' * path.is_dir() for path in paths)}")
