"""Does an HK+ probe from one setting work under another? Every pair of settings, after the answer."""

from itertools import permutations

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
from experiments.studies.figures import draw_matrix, panels
from experiments.studies.study import Study
from probes.sweeps.results import Results


def measure(study: Study, finding: Finding) -> None:
    matrices = {}
    for run in study.runs:
        settings = probed_settings(run, finding)
        if len(settings) < 2:
            continue
        rows = {setting: states(run, setting, "post") for setting in settings}
        pairs = list(permutations(settings, 2))
        crossed = sweep_tasks(
            run, [transfer_task(run, f"trained on {a}", b, rows[a], rows[b]) for a, b in pairs]
        )
        within = [
            stored_sweep(run, "hk_plus_vs_correct", "post", name, f"trained on {name}") for name in settings
        ]
        results = Results.join([*within, crossed])
        add_sweep(finding, study, run, results)
        for source, target in pairs:
            compare(finding, run, results, target, f"trained on {source}", f"trained on {target}")
        matrices[run.title] = results.best().pivot(index="task", columns="setting", values="accuracy")
    with panels(finding, study, list(matrices)) as axes:
        for axis, matrix in zip(axes, matrices.values(), strict=True):
            draw_matrix(axis, matrix, low=0.5)
            axis.set_xlabel("accuracy when tested on")
