"""Does an HK+ probe from one setting work under another? Each pair of settings is tried, after the answer."""

from experiments.finding import Finding
from experiments.studies.comparisons import add_sweep, compare_sources, probed_settings, states
from experiments.studies.figures import draw_matrices
from experiments.studies.study import Study
from probes.sweeps.results import UNBALANCED


def measure(study: Study, finding: Finding) -> None:
    matrices = {}
    for run in study.runs:
        settings, parts = probed_settings(run, finding), []
        for setting in settings if len(settings) > 1 else ():
            sources = {f"trained on {other}": states(run, other) for other in settings if other != setting}
            parts.append(compare_sources(finding, run, setting, f"trained on {setting}", sources))
        if len(best := add_sweep(finding, study, run, parts).best()):
            best.loc[best["unbalanced_relations"], "setting"] += f"\n({UNBALANCED})"
            matrix = best.pivot(index="task", columns="setting", values="accuracy")
            matrices[run.title] = matrix.rename_axis(columns="accuracy when tested on")
    draw_matrices(finding, study, matrices, low=0.5)
