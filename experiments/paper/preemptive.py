"""Can HK+ be seen before the answer? Tested at pre; trained at pre, at post, or on the generic set."""

from experiments.finding import Finding
from experiments.studies.generic_set import generic_rows
from experiments.studies.probing import across, compare, own_sweep, probed_settings, record, states, swept
from experiments.studies.study import Study
from probes.sweeps.results import Results


def run(study: Study, finding: Finding) -> None:
    for own in study.runs:
        if settings := probed_settings(own, finding):
            generic, makers = generic_rows(study, own, controls_at="pre"), []
            for name in settings:
                sources = {
                    "specific post": states(own, name, "post", controls_at="pre"),
                    "generic post": generic,
                }
                makers += [
                    across(own, task, name, rows, states(own, name, "pre")) for task, rows in sources.items()
                ]
            specific = own_sweep(own, "hk_plus_vs_correct", "pre", name="specific pre")
            results = Results.join([specific, swept(own, makers)])
            record(finding, study, own, results)
            for name in settings:
                for rival in ("specific post", "generic post"):
                    compare(finding, own, results, name, "specific pre", rival)
