"""Is a probe trained on the model's own errors better than one trained on invented wrong answers?"""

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
            generic = sweep_tasks(
                run,
                [
                    transfer_task(
                        run, "generic", name, generic_rows(study, run, name), states(run, name, "post")
                    )
                    for name in settings
                ],
            )
            results = Results.join(
                [stored_sweep(run, "hk_plus_vs_correct", "post", name="specific"), generic]
            )
            add_sweep(finding, study, run, results)
            for setting in settings:
                compare(finding, run, results, setting, "specific", "generic")
