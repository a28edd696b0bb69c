"""Can HK+ be seen before the answer? Probes are tested there, after training before the answer, after it,
or on the generic set."""

from experiments.finding import Finding
from experiments.studies.comparisons import add_sweep, compare_sources, probed_settings, states
from experiments.studies.generic_set import generic_rows
from experiments.studies.study import Study


def measure(study: Study, finding: Finding) -> None:
    for run in study.runs:
        parts = []
        for setting in probed_settings(run, finding):
            # The controls are tested before the answer, so they must not learn from it either.
            sources = {
                "specific post": states(run, setting, "post", controls_at="pre"),
                "generic post": generic_rows(study, run, setting, controls_at="pre"),
            }
            parts.append(compare_sources(finding, run, setting, "specific pre", sources, "pre"))
        add_sweep(finding, study, run, parts)
