"""Is a probe trained on the model's own errors better than one trained on invented wrong answers?"""

from experiments.finding import Finding
from experiments.studies.comparisons import add_sweep, compare_sources, probed_settings
from experiments.studies.generic_set import generic_rows
from experiments.studies.study import Study


def measure(study: Study, finding: Finding) -> None:
    for run in study.runs:
        parts = [
            compare_sources(finding, run, setting, "specific", {"generic": generic_rows(study, run, setting)})
            for setting in probed_settings(run, finding)
        ]
        add_sweep(finding, study, run, parts)
