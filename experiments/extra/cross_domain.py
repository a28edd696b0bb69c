"""An HK+ probe trained on one data set or relation and tested on another, after the answer."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.comparisons import (
    add_sweep,
    compare,
    probed,
    probed_settings,
    rows_in,
    states,
    stored_sweep,
    sweep_tasks,
    transfer_task,
)
from experiments.studies.study import Study, names_of
from probes.sweeps.results import Results
from probes.sweeps.tasks import Rows, TooFewRows
from probes.sweeps.wack_labels import BINARY, enough

MAX_RELATIONS = 4


def measure(study: Study, finding: Finding) -> None:
    for runs in study.grouped("model").values():
        for run in runs:
            parts = [
                part for name in probed_settings(run, finding) for part in _tests(run, runs, name, finding)
            ]
            add_sweep(finding, study, run, Results.join(parts))


def _tests(run: Run, same_model: list[Run], setting: str, finding: Finding) -> Iterator[Results]:
    if others := [other for other in same_model if other is not run and setting in probed_settings(other)]:
        sources = {
            f"trained on {names_of(other)['dataset']}": states(other, setting, "post") for other in others
        }
        crossed = sweep_tasks(
            run,
            [
                transfer_task(run, name, setting, rows, states(run, setting, "post"))
                for name, rows in sources.items()
            ],
        )
        home = f"trained on {names_of(run)['dataset']}"
        results = Results.join([stored_sweep(run, "hk_plus_vs_correct", "post", setting, home), crossed])
        for name in sources:
            compare(finding, run, results, setting, name, home)
        yield results
    domains = _relations(run, setting, finding)
    for target, rows in domains.items():
        tested = f"{setting} on {target}"
        makers = [
            transfer_task(run, f"trained on {name}", tested, None if name == target else source, rows)
            for name, source in domains.items()
        ]
        results = sweep_tasks(run, makers)
        for name in (name for name in domains if name != target):
            compare(finding, run, results, tested, f"trained on {name}", f"trained on {target}")
        yield results


def _relations(run: Run, setting: str, finding: Finding) -> dict[str, Rows]:
    """The largest relations that have enough rows alone, or else all of them, cut into two halves."""
    rows = probed(run, setting)
    ranked = [name for name, _ in Counter(row.relation for row in rows if row.relation).most_common()]
    halves = {"half A": ranked[::2], "half B": ranked[1::2]}
    for groups in ({name: [name] for name in ranked[:MAX_RELATIONS]}, halves):
        found = {}
        for name, members in groups.items():
            with suppress(TooFewRows):
                chosen = enough(
                    [row for row in rows if row.relation in members], BINARY, run.protocol, run.seed, name
                )
                found[name] = rows_in(run, chosen, run.store(setting), "post")
        if len(found) > 1:
            if groups is halves:
                finding.sentences += [
                    f"{run.title}, {setting}: {name} is {', '.join(halves[name])}." for name in halves
                ]
            return found
    if ranked:
        finding.sentences.append(f"{run.title}, {setting}: too few rows to tell across relations.")
    return {}
