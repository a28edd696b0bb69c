"""Can a probe after the answer tell correct, HK+ and HK- apart? And each pair, at the middle layer?"""

from collections.abc import Iterator
from itertools import combinations

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies import comparisons
from experiments.studies.comparisons import probed, probed_settings, states
from experiments.studies.study import Study
from probes.sweeps.results import Results
from wack_lens.labels.selection import CLASSES
from wack_lens.models.hook_names import split_name


def measure(study: Study, finding: Finding) -> None:
    for run in study.runs:
        parts = [part for setting in probed_settings(run, finding, CLASSES) for part in _sweeps(run, setting)]
        comparisons.add_sweep(finding, study, run, parts, lines="setting")


def _sweeps(run: Run, setting: str) -> Iterator[Results]:
    yield comparisons.stored_sweep(run, "three_way", "post", setting)
    layers = sorted({split_name(name)[1] or 0 for name in run.hook_names()})
    middle = [name for name in run.hook_names() if split_name(name)[1] == layers[len(layers) // 2]]
    for pair in combinations(CLASSES, 2):
        rows = [row for row in probed(run, setting, CLASSES) if row.label in pair]
        target = states(run, setting, "post", rows, pair)
        yield comparisons.sweep_task(run, " vs ".join(pair), setting, target, only=middle)
