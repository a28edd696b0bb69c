"""Can HK+ be seen before the answer? Tested at pre; trained at pre, at post, or on the generic set."""

from experiments.finding import Finding
from experiments.studies.comparisons import (
    add_sweep,
    compare,
    probed_settings,
    states,
    stored_sweep,
    sweep_tasks,
    transfer_task,
)
from experiments.studies.generic_set import generic_rows
from experiments.studies.study import Study
from probes.sweeps.results import Results


def measure(study: Study, finding: Finding) -> None:
    for run in study.runs:
        if settings := probed_settings(run, finding):
            makers = []
            for name in settings:
                sources = {
                    "specific post": states(run, name, "post", controls_at="pre"),
                    "generic post": generic_rows(study, run, name, controls_at="pre"),
                }
                makers += [
                    transfer_task(run, task, name, rows, states(run, name, "pre"))
                    for task, rows in sources.items()
                ]
            specific = stored_sweep(run, "hk_plus_vs_correct", "pre", name="specific pre")
            results = Results.join([specific, sweep_tasks(run, makers)])
            add_sweep(finding, study, run, results)
            for name in settings:
                for rival in ("specific post", "generic post"):
                    compare(finding, run, results, name, "specific pre", rival)
