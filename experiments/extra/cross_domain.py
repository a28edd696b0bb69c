"""Does an HK+ probe from one data set or relation work on another? It is read after the answer."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies import comparisons
from experiments.studies.comparisons import add_sweep, probed, probed_settings, states, sweep_task
from experiments.studies.study import Study, names_of
from probes.sweeps.results import Results
from probes.sweeps.tasks import ProbeRows, TooFewRows
from probes.sweeps.wack_labels import BINARY, task_rows

MAX_RELATIONS = 4


def measure(study: Study, finding: Finding) -> None:
    for run in study.runs:
        same_model = study.grouped("model")[names_of(run)["model"]]
        parts: list[Results] = []
        for setting in probed_settings(run, finding):
            parts += _sweeps(finding, run, same_model, setting)
        add_sweep(finding, study, run, parts)


def _sweeps(finding: Finding, run: Run, same_model: list[Run], setting: str) -> Iterator[Results]:
    """Yields one setting's comparisons: across data sets, and then across the run's own relations."""
    runs = {f"trained on {names_of(r)['dataset']}": r for r in same_model if setting in probed_settings(r)}
    if sources := {name: states(other, setting) for name, other in runs.items() if other is not run}:
        home = f"trained on {names_of(run)['dataset']}"
        yield comparisons.compare_sources(finding, run, setting, home, sources)
    domains = _domains(finding, run, setting)
    for target, rows in domains.items():
        sweeps = {
            name: sweep_task(run, f"trained on {name}", f"{setting} on {target}", rows, source)
            for name, source in (domains | {target: None}).items()
        }
        yield comparisons.compare(finding, run, sweeps.pop(target), list(sweeps.values()))


def _domains(finding: Finding, run: Run, setting: str) -> dict[str, ProbeRows]:
    """Returns the largest relations that have enough rows alone, or else all relations in two halves."""
    rows = probed(run, setting)
    ranked = [name for name, _ in Counter(row.relation for row in rows if row.relation).most_common()]
    halves = {"half A": ranked[::2], "half B": ranked[1::2]}
    for groups in ({name: [name] for name in ranked[:MAX_RELATIONS]}, halves):
        found = {}
        for name, members in groups.items():
            with suppress(TooFewRows):
                inside = (row for row in rows if row.relation in members)
                chosen = task_rows(inside, BINARY, run.protocol, run.seed, name)
                found[name] = states(run, setting, rows=chosen)
        if len(found) > 1:
            for name in halves if groups is halves else ():
                finding.sentences.append(f"{run.title}, {setting}: {name} is {', '.join(halves[name])}.")
            return found
    if ranked:
        finding.sentences.append(f"{run.title}, {setting}: too few rows to tell across relations.")
    return {}
