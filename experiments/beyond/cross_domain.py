"""An HK+ probe trained on one data set or relation and tested on another, after the answer."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.probing import (
    BINARY,
    across,
    compare,
    own_sweep,
    probed,
    probed_settings,
    record,
    states,
    swept,
)
from experiments.studies.study import Study, named
from probes.sweeps.results import Results
from probes.sweeps.tasks import Rows, TooFewRows
from probes.sweeps.wack_labels import enough, stored_rows

MAX_RELATIONS = 4


def run(study: Study, finding: Finding) -> None:
    for runs in study.grouped("model").values():
        for own in runs:
            parts = [
                part for name in probed_settings(own, finding) for part in _tests(own, runs, name, finding)
            ]
            record(finding, study, own, Results.join(parts))


def _tests(own: Run, same_model: list[Run], setting: str, finding: Finding) -> Iterator[Results]:
    if others := [other for other in same_model if other is not own and setting in probed_settings(other)]:
        sources = {
            f"trained on {named(other)['dataset']}": states(other, setting, "post") for other in others
        }
        crossed = swept(
            own,
            [
                across(own, name, setting, rows, states(own, setting, "post"))
                for name, rows in sources.items()
            ],
        )
        home = f"trained on {named(own)['dataset']}"
        results = Results.join([own_sweep(own, "hk_plus_vs_correct", "post", setting, home), crossed])
        for name in sources:
            compare(finding, own, results, setting, name, home)
        yield results
    domains = _relations(own, setting, finding)
    for target, rows in domains.items():
        tested = f"{setting} on {target}"
        makers = [
            across(own, f"trained on {name}", tested, None if name == target else source, rows)
            for name, source in domains.items()
        ]
        results = swept(own, makers)
        for name in (name for name in domains if name != target):
            compare(finding, own, results, tested, f"trained on {name}", f"trained on {target}")
        yield results


def _relations(own: Run, setting: str, finding: Finding) -> dict[str, Rows]:
    """The largest relations that have enough rows alone, or else all of them, dealt into two halves."""
    rows = probed(own, setting)
    ranked = [name for name, _ in Counter(row.relation for row in rows if row.relation).most_common()]
    halves = {"half A": ranked[::2], "half B": ranked[1::2]}
    for groups in ({name: [name] for name in ranked[:MAX_RELATIONS]}, halves):
        found = {}
        for name, members in groups.items():
            with suppress(TooFewRows):
                chosen = enough(
                    [row for row in rows if row.relation in members], BINARY, own.protocol, own.seed, name
                )
                found[name] = stored_rows(chosen, own.store(setting), "post", BINARY, own.protocol)
        if len(found) > 1:
            if groups is halves:
                finding.sentences += [
                    f"{own.title}, {setting}: {name} is {', '.join(halves[name])}." for name in halves
                ]
            return found
    if ranked:
        finding.sentences.append(f"{own.title}, {setting}: too few rows to tell across relations.")
    return {}
