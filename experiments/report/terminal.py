"""The summaries that a run's commands end with."""

from collections.abc import Mapping
from pathlib import Path

from experiments.report.sentences import count_sentence, count_table, flip_sentence, label_sentences
from experiments.report.verdicts import ADVICE, TABLE_NOTE, main_finding, verdict_table
from experiments.runs.run import Run
from probes.plots.style import readable
from probes.stats import share_text
from probes.sweeps.results import Results
from wack_lens.labels.table import Labels
from wack_lens.terminal import say, show_table


def show_labels(run: Run, verbose: bool) -> None:
    """Prints a run's counts and one example of HK+. `verbose` adds the tests and notes behind them."""
    settings = run.label().settings
    say(
        run.title,
        count_sentence(run.labels),
        "Errors on the known ones, and the floor under a harmless prompt:",
    )
    show_table(*count_table(run), text_columns=2)
    say(*(label_sentences(run) if verbose else ()))
    if settings and (text := flip_sentence(run, str(run.labels.counts()["hk_plus"][settings].idxmax()))):
        say(f"Example: {text}")


def show_sweep(run: Run, results: Results, verbose: bool) -> None:
    """Prints how a sweep ends: the labels, the main finding, and where the report is."""
    show_labels(run, verbose)
    if verbose:
        show_results(results)
    elif results.table.empty:
        say(*results.skipped[:1], ADVICE)
    say("", "Finding: " + " ".join(main_finding(run, results.best())))
    if verbose:
        show_files(run.folder)
    say(f"Report: {run.folder / 'report.html'}" + ("" if verbose else " (--verbose prints every test)"))


def show_results(results: Results, heading: str = "") -> None:
    """Prints every verdict of a sweep, and what had too few rows."""
    best = results.best()
    say("", TABLE_NOTE if len(best) else None)
    if not best["main"].all():
        say("* marks a main verdict. The others are exploration.")
        best["position"] += best["main"].map({True: " *", False: ""})
    for (task, setting), rows in best.groupby(["task", "setting"], sort=False):
        say(f"{heading}{readable(task)} under {setting}")
        show_table(*verdict_table(rows, ["position"]), text_columns=1)
    if results.skipped:
        say("Too few rows to probe:", *(f"  {reason}" for reason in results.skipped), ADVICE)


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
