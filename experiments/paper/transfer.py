"""Does an HK+ probe from one setting work under another? Every pair of settings, after the answer."""

from itertools import permutations

from experiments.finding import Finding
from experiments.studies.figures import draw_matrix, panels
from experiments.studies.probing import across, compare, own_sweep, probed_settings, record, states, swept
from experiments.studies.study import Study
from probes.sweeps.results import Results


def run(study: Study, finding: Finding) -> None:
    matrices = {}
    for own in study.runs:
        settings = probed_settings(own, finding)
        if len(settings) < 2:
            continue
        rows = {setting: states(own, setting, "post") for setting in settings}
        pairs = list(permutations(settings, 2))
        crossed = swept(own, [across(own, f"trained on {a}", b, rows[a], rows[b]) for a, b in pairs])
        within = [
            own_sweep(own, "hk_plus_vs_correct", "post", name, f"trained on {name}") for name in settings
        ]
        results = Results.join([*within, crossed])
        record(finding, study, own, results)
        for source, target in pairs:
            compare(finding, own, results, target, f"trained on {source}", f"trained on {target}")
        matrices[own.title] = results.best().pivot(index="task", columns="setting", values="accuracy")
    with panels(finding, study, list(matrices)) as axes:
        for axis, matrix in zip(axes, matrices.values(), strict=True):
            draw_matrix(axis, matrix, low=0.5)
            axis.set_xlabel("accuracy when tested on")
