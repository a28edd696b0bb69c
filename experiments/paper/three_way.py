"""Can a probe after the answer tell correct, HK+ and HK- apart? Also each pair, at the middle layer."""

from functools import partial
from itertools import combinations

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.probing import own_sweep, probed, probed_settings, record, swept
from experiments.studies.study import Study
from probes.sweeps.results import Results
from probes.sweeps.tasks import make_task
from probes.sweeps.wack_labels import stored_rows
from wack_lens.labels.selection import CLASSES
from wack_lens.models.hook_names import split_name


def run(study: Study, finding: Finding) -> None:
    for own in study.runs:
        settings = probed_settings(own, finding, CLASSES)
        pairs = [_pairs(own, setting) for setting in settings]
        if settings:
            record(
                finding, study, own, Results.join([own_sweep(own, "three_way", "post"), *pairs]), "setting"
            )


def _pairs(own: Run, setting: str) -> Results:
    store, makers = own.store(setting), []
    for pair in combinations(CLASSES, 2):
        rows = [row for row in probed(own, setting, CLASSES) if row.label in pair]
        target = stored_rows(rows, store, "post", pair, own.protocol)
        makers.append(partial(make_task, " vs ".join(pair), setting, pair, target, own.protocol, own.seed))
    layers = sorted({split_name(name)[1] or 0 for name in store})
    return swept(own, makers, [name for name in store if split_name(name)[1] == layers[len(layers) // 2]])
