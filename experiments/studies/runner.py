"""Carries out a plan: the runs, then each experiment, then the report."""

import logging
import os
from contextlib import ExitStack, closing, nullcontext
from importlib import import_module
from pathlib import Path

from experiments.finding import Finding
from experiments.pipeline import finish
from experiments.report.page import write_report
from experiments.runs.compute import Compute
from experiments.runs.run import Run
from experiments.studies.names import EXPERIMENTS
from experiments.studies.plan import Plan, read_plan
from experiments.studies.study import Study
from probes.sweeps.results import write_csv
from wack_lens.errors import WackError
from wack_lens.files import locked

log = logging.getLogger("wack_lens")


def run_study(
    file: str | os.PathLike[str], out: str | os.PathLike[str], *, compute: Compute | None = None
) -> dict[str, Finding]:
    """Makes the runs of a study file and carries out its experiments, as `wack-lens study` does.

    Parameters
    ----------
    file
        The study's TOML file.
    out
        The study's folder. The same call again resumes.
    compute
        Where the models run. By default that is this process, on a GPU if there is one.

    Returns
    -------
    dict[str, Finding]
        Each experiment's finding, by the experiment's name.

    Examples
    --------
    >>> run_study("studies/laptop.toml", "runs/laptop")["transfer"].sentences
    """
    with nullcontext(compute) if compute else closing(Compute()) as chosen:
        return conduct(read_plan(file), Path(out), chosen, whole=True)


def conduct(plan: Plan, out: Path, compute: Compute, whole: bool) -> dict[str, Finding]:
    """Returns the plan's findings. A `whole` study also sweeps every run, while a single experiment computes
    only what it needs.
    """
    with ExitStack() as stack:
        stack.enter_context(locked(out / "report.html"))
        cells = plan.cells(out).items()
        runs = [stack.enter_context(Run(folder, compute=compute, **options)) for folder, options in cells]
        titles = [run.title for run in runs]
        if repeated := [title for title in titles if titles.count(title) > 1]:
            raise WackError(f"Two runs are {repeated[0]}; a study holds each model and data set once.")
        for run in runs:
            log.info("%s", run.title)
            run.wants_todays_judge = not run.is_read_only
            finish(run) if whole else run.label()  # one run after another, so that each model loads once
        study = Study(runs, out / "experiments", plan.generator, plan.samples)
        study.folder.mkdir(exist_ok=True)
        findings = {name: _carry_out(name, study) for name in plan.experiments}
        if whole:
            title = f"WACK study: {out.name}"
            write_report(out / "report.html", title, runs, list(findings.values()), with_sweeps=True)
        for name, finding in () if whole else findings.items():
            write_report(study.folder / f"{name}.html", f"WACK experiment: {name}", runs, [finding])
        return findings


def _carry_out(name: str, study: Study) -> Finding:
    log.info("Experiment %s", name)
    module = import_module(EXPERIMENTS[name])
    finding = Finding(name, " ".join((module.__doc__ or "").split()))
    module.measure(study, finding)
    protocols = {run.title: run.protocol.name for run in study.runs}
    pairs = zip(finding.table["model"], finding.table["dataset"], strict=True)
    finding.table.insert(2, "protocol", [protocols[f"{model} on {dataset}"] for model, dataset in pairs])
    write_csv(finding.table, study.folder / f"{name}.csv")
    return finding
