"""Carrying out a plan: the runs, then each experiment, then the report."""

import logging
import os
from contextlib import ExitStack, closing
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
    """What `wack-lens study FILE --out OUT` does. Returns each experiment's finding by name."""
    with ExitStack() as stack:
        return conduct(
            read_plan(file), Path(out), compute or stack.enter_context(closing(Compute())), whole=True
        )


def conduct(plan: Plan, out: Path, compute: Compute, whole: bool) -> dict[str, Finding]:
    """A `whole` study also sweeps every run; a single experiment computes only what it needs."""
    with ExitStack() as stack:
        stack.enter_context(locked(out / "report.html"))
        runs = [
            stack.enter_context(Run(folder, compute=compute, **options))
            for folder, options in plan.cells(out).items()
        ]
        titles = [run.title for run in runs]
        if repeated := [title for title in titles if titles.count(title) > 1]:
            raise WackError(f"Two runs are {repeated[0]}; a study holds each model and data set once.")
        for run in runs:
            log.info("%s", run.title)
            run.label()  # here, so that each model is loaded once for it
            if whole:
                finish(run)
        study = Study(runs, out / "experiments", plan.generator, plan.samples)
        study.folder.mkdir(exist_ok=True)
        findings = {name: _carry_out(name, study) for name in plan.experiments}
        if whole:
            write_report(
                out / "report.html",
                f"WACK study: {out.name}",
                runs,
                list(findings.values()),
                with_sweeps=True,
            )
        else:
            for name, finding in findings.items():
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
