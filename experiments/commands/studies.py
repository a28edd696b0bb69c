"""experiment and study, and moving labels in and out."""

from pathlib import Path
from typing import Any

import click

from experiments.commands import options as shared
from experiments.studies.names import EXPERIMENTS


@click.command(epilog=f"NAME is one of: {', '.join(EXPERIMENTS)}.")
@click.argument("name", type=click.Choice(list(EXPERIMENTS)), metavar="NAME")
@click.option(
    "--run",
    "folders",
    type=shared.PATH,
    multiple=True,
    help="A run that exists. May be repeated. With one --model, that says where its model has moved.",
)
@shared.flags(
    shared.sources(multiple=True), shared.labelling, shared.collecting, shared.probing, shared.computing
)
@click.option("--generator", help="The model that invents the generic set's wrong answers.")
@click.option(
    "--sample",
    type=shared.COUNT,
    help="Questions that stability, spectrum, logit-lens, patching or mitigation asks again.",
)
@click.option(
    "--out", type=shared.PATH, default="runs/study", help="The results' folder.  [default: runs/study]"
)
def experiment(name: str, sample: int | None, out: Path, **options: Any) -> None:
    """Run one experiment over models and data sets."""
    from experiments.studies.plan import make_plan
    from experiments.studies.runner import conduct

    with shared.computer(options) as compute:
        if len(options["folders"]) == len(options["model"]) == 1 and not options["questions"]:
            options["moved_model"], options["model"] = options["model"][0], ()
        options["models"] = options.pop("model")
        options |= {"experiments": [name], "samples": sample and {name: sample}}
        given = {key: value for key, value in options.items() if value not in (None, ())}
        plan = make_plan(given, "experiment")
        _show(conduct(plan, out, compute, whole=False), out / "experiments" / f"{name}.html")


@click.command()
@click.argument("file", type=shared.PATH)
@click.option(
    "--out", type=shared.PATH, help="The same command resumes it.  [default: runs/ and FILE's name]"
)
@click.option("--dry-run", is_flag=True, help="Estimate time and disk, and stop.")
@shared.computing
def study(file: Path, out: Path | None, dry_run: bool, **options: Any) -> None:
    """Run several experiments, as a TOML file describes."""
    from experiments.studies.estimate import estimate
    from experiments.studies.plan import read_plan
    from experiments.studies.runner import run_study
    from wack_lens.terminal import say

    out = out or Path("runs", file.stem)
    if dry_run:
        table = estimate(read_plan(file), out, options["device"], options["trust_remote_code"])
        table.loc["total"] = table.sum()
        say(table.astype({"questions": int}).round(1).rename_axis(None).to_string())
        return say("", "Rough figures for one worker, without downloads; the disk figure is a ceiling.")
    with shared.computer(options) as compute:
        _show(run_study(file, out, compute=compute), out / "report.html")


def _show(findings: dict[str, Any], report: Path) -> None:
    from experiments.report.terminal import show_results
    from wack_lens.terminal import say

    for name, finding in findings.items():
        say("", f"== {name}")
        for title, results, _ in finding.sweeps:
            show_results(results, f"{title}: ")
        say("", *finding.sentences)
    say("", f"Report: {report}")


@click.command("import-released")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=shared.PATH, default="runs/released", show_default=True, help="The runs' folder.")
def import_released(folder: Path, out: Path) -> None:
    """Turn the label files of the WACK paper into runs."""
    from experiments.runs import released

    for run in released.import_released(folder, out):
        click.echo(run)


@click.command()
@click.argument("run", type=shared.PATH)
@click.argument("target", type=shared.PATH)
def export(run: Path, target: Path) -> None:
    """Write a run's labels to a .parquet file or a Dataset folder."""
    from wack_lens import Labels, WackError
    from wack_lens.files import committed

    sources = [run / name for name in ("labels.jsonl", "imported.jsonl") if (run / name).exists()]
    if not sources:
        raise WackError(f"{run} has no labels.")
    if target.exists():
        raise WackError(f"{target} exists; remove it or write elsewhere.")
    dataset = Labels.load(sources[0]).to_dataset()
    if target.suffix != ".parquet":
        return dataset.save_to_disk(target)
    with committed(target) as draft:
        dataset.to_parquet(draft)
