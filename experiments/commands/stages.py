"""label, collect and probe-sweep: the same run, taken to three depths."""

from pathlib import Path
from typing import Any

import click

from experiments.commands import options as shared

_verbose = click.option("--verbose", is_flag=True, help="Print every test and note, and not only a summary.")
_run = shared.flags(shared.sources(multiple=False), shared.labelling, shared.out, _verbose)


@click.command()
@shared.flags(_run, shared.computing)
def label(verbose: bool, **options: Any) -> None:
    """Only label questions: correct, HK+ (knew and erred) or HK- (never knew)."""
    from experiments.report.terminal import show_files, show_labels

    with shared.opened(options) as run:
        show_labels(run, verbose)
        show_files(run.folder)


@click.command()
@shared.flags(_run, shared.collecting, shared.computing)
@click.option(
    "--prompts", type=shared.PATH, help="Collect from this file's `prompt` column instead of a run's rows."
)
def collect(prompts: Path | None, verbose: bool, **options: Any) -> None:
    """Label questions and store their activations, without probing."""
    from experiments.report.terminal import show_files, show_labels
    from experiments.runs.prompt_file import collect_file

    if prompts is not None:
        folder = shared.run_folder(options)
        with shared.computer(options) as compute:
            collect_file(prompts, folder / "prompts.h5", options.pop("positions"), compute, **options)
        return show_files(folder)
    with shared.opened(options) as run:
        run.check_ahead(probing=False)
        show_labels(run, verbose)
        for setting in run.label().settings:
            run.store(setting)
        show_files(run.folder)


@click.command("probe-sweep")
@shared.flags(_run, shared.collecting, shared.probing, shared.computing)
@click.option(
    "--figure",
    type=click.Choice(["png", "pdf", "svg"]),
    default="png",
    show_default=True,
    help="The format of the figures.",
)
@click.option("--panels", is_flag=True, help="Also draw each panel on its own, a paper's column wide.")
@click.option("--reprobe", is_flag=True, help="Probe again although nothing has changed.")
def probe_sweep(figure: str, panels: bool, reprobe: bool, verbose: bool, **options: Any) -> None:
    """Label questions, collect activations, and probe every layer: the main job."""
    from experiments.pipeline import finish
    from experiments.report.terminal import show_sweep

    with shared.opened(options) as run:
        show_sweep(run, finish(run, figure, panels, reprobe), verbose)
