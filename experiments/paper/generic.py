"""Is a probe trained on the model's own errors better than one trained on invented wrong answers?"""

from experiments.finding import Finding
from experiments.studies.generic_set import generic_rows
from experiments.studies.probing import across, compare, own_sweep, probed_settings, record, states, swept
from experiments.studies.study import Study
from probes.sweeps.results import Results


def run(study: Study, finding: Finding) -> None:
    for own in study.runs:
        if settings := probed_settings(own, finding):
            source = generic_rows(study, own)
            generic = swept(
                own, [across(own, "generic", name, source, states(own, name, "post")) for name in settings]
            )
            results = Results.join([own_sweep(own, "hk_plus_vs_correct", "post", name="specific"), generic])
            record(finding, study, own, results)
            for setting in settings:
                compare(finding, own, results, setting, "specific", "generic")
