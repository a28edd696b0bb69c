"""Can a probe after the answer tell correct, HK+ and HK- apart? Also each pair, at the middle layer."""

from functools import partial
from itertools import combinations

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.runs.stores import hook_names
from experiments.studies.comparisons import (
    add_sweep,
    probed,
    probed_settings,
    rows_in,
    stored_sweep,
    sweep_tasks,
)
from experiments.studies.study import Study
from probes.sweeps.results import Results
from probes.sweeps.tasks import make_task
from wack_lens.labels.selection import CLASSES
from wack_lens.models.hook_names import split_name


def measure(study: Study, finding: Finding) -> None:
    for run in study.runs:
        settings = probed_settings(run, finding, CLASSES)
        pairs = [_pairs(run, setting) for setting in settings]
        if settings:
            add_sweep(
                finding, study, run, Results.join([stored_sweep(run, "three_way", "post"), *pairs]), "setting"
            )


def _pairs(run: Run, setting: str) -> Results:
    store, makers = run.store(setting), []
    for pair in combinations(CLASSES, 2):
        rows = [row for row in probed(run, setting, CLASSES) if row.label in pair]
        target = rows_in(run, rows, store, "post", pair)
        makers.append(partial(make_task, " vs ".join(pair), setting, pair, target, run.protocol, run.seed))
    names = hook_names(run.record, run.means, store)
    layers = sorted({split_name(name)[1] or 0 for name in names})
    return sweep_tasks(
        run, makers, [name for name in names if split_name(name)[1] == layers[len(layers) // 2]]
    )
