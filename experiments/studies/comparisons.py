"""What the probing experiments share: a run's rows, probes trained on other rows, and paired comparisons."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace

import pandas as pd

from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.study import Study, names_of
from probes.fitting.linear import Fitter
from probes.plots.layers import plot_layers
from probes.stats import interval, points, resample_weights, resampled_mean
from probes.sweeps.results import COLUMNS, KEYS, UNBALANCED, Results
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import ProbeRows, TooFewRows, make_task
from probes.sweeps.wack_labels import BINARY, of_kinds, stored_rows, task_rows
from wack_lens.labels.rows import LabelRow


def probed(run: Run, setting: str, classes: Sequence[str] = BINARY) -> list[LabelRow]:
    """Returns the rows on which the run's own sweep tells `classes` apart, or raises TooFewRows."""
    rows = of_kinds(run.answered().under(setting).values(), run.options["kinds"])
    return task_rows(rows, classes, run.protocol, run.seed, setting)


def probed_settings(run: Run, finding: Finding | None = None, classes: Sequence[str] = BINARY) -> list[str]:
    """Returns the settings that have enough rows of `classes`. A `finding` is told about the others."""
    settings, lacking = [], []
    for setting in run.labels.settings:
        try:
            probed(run, setting, classes)
            settings.append(setting)
        except TooFewRows:
            lacking.append(setting)
    if finding and lacking:
        finding.sentences.append(f"{run.title}: too few rows to tell under {', '.join(lacking)}.")
    return settings


def states(
    run: Run,
    setting: str,
    position: str = "post",
    rows: Sequence[LabelRow] = (),
    classes: Sequence[str] = BINARY,
    controls_at: str | None = None,
) -> ProbeRows:
    """Joins `rows` to their states under a setting. By default they are its correct and HK+ rows."""
    rows, store = rows or probed(run, setting), run.collect(setting, run.probed_rows(setting))
    return stored_rows(rows, store, position, classes, run.protocol, run.options["reader"], controls_at)


def stored_sweep(run: Run, task: str, position: str, setting: str, name: str | None = None) -> Results:
    """Returns one task of the sweep that the run already has, under another `name` if one is given."""
    table, predictions = (
        rows[(rows[KEYS] == [task, setting, position]).all(axis=1)].assign(task=name or task)
        for rows in (run.probe().table, run.probe().predictions)
    )
    return Results(table[table["metric"] != "main"], predictions=predictions)  # an experiment names its own


def sweep_task(
    run: Run,
    name: str,
    setting: str,
    target: ProbeRows,
    source: ProbeRows | None = None,
    only: Sequence[str] = (),
) -> Results:
    """Probes one task at the run's hook points, or `only` at those. It is computed once and then kept.

    The probes are trained on `source`, if it is given, without any question that `target` holds out.
    """
    try:
        task = make_task(name, setting, target, run.protocol, run.seed, source)
    except TooFewRows as reason:
        return replace(Results.join([]), skipped=[str(reason)])
    names = [hook for hook in only or run.hook_names() if hook in task.source.store]
    fitter = Fitter.of(run.options["classifier"], run.options["solver"], run.protocol)

    def compute() -> list[dict]:
        found = run_tasks([task], names, fitter, run.protocol, run.compute.probe_device, run.compute.progress)
        return [rows.to_dict("list") for rows in (found.table, found.predictions)]

    inputs = [task.fingerprint(), names, asdict(fitter), run.options["reader"], asdict(run.protocol)]
    table, predictions = map(pd.DataFrame, run.cached("probes", inputs, compute))
    return Results(table, predictions=predictions)


def compare_sources(
    finding: Finding,
    run: Run,
    setting: str,
    home: str,
    sources: Mapping[str, ProbeRows],
    position: str = "post",
) -> Results:
    """Tests probes of HK+ against correct on a setting's rows, after training them on each of `sources`.

    `home` is the name for the run's own probe of those rows, with which `compare` compares the others.
    """
    target = states(run, setting, position)
    others = [sweep_task(run, name, setting, target, source) for name, source in sources.items()]
    return compare(finding, run, stored_sweep(run, "hk_plus_vs_correct", position, setting, home), others)


def compare(finding: Finding, run: Run, home: Results, others: Sequence[Results]) -> Results:
    """Says how far `home` is more accurate than each of `others` on the same test rows, and joins them."""
    for other in (other for other in others if len(other.table) and len(home.table)):
        both = home.predictions.merge(other.predictions, on=["setting", "seed", "id", "label"])
        right, other_right = ((both[f"predicted_{side}"] == both["label"]).to_numpy(float) for side in "xy")
        seeds, weights = both.groupby("seed").indices.values(), both["weight_x"].to_numpy()
        gaps = [(right - other_right)[rows] for rows in seeds]
        drawn = resample_weights(both["id"].tolist(), 0)
        low, high = interval(resampled_mean(gaps, [(drawn * weights)[:, rows] for rows in seeds]))
        gap = points(resampled_mean(gaps, [weights[None, rows] for rows in seeds]).item(), low, high)
        gap += f"; {UNBALANCED}" if home.best()["unbalanced_relations"].any() else ""
        verb = "beats" if low > 0 else "loses to" if high < 0 else "cannot be told from"
        setting, first, second = both[["setting", "task_x", "task_y"]].iloc[0]
        finding.sentences.append(f'{run.title}, {setting}: "{first}" {verb} "{second}" ({gap}).')
    return Results.join([home, *others])


def add_sweep(
    finding: Finding, study: Study, run: Run, parts: Iterable[Results], lines: str = "task"
) -> Results:
    """Joins a run's sweeps, and adds them to the finding's table, report and figures.

    `lines` is the column that tells the curves of one panel apart.
    """
    results, names = Results.join(parts), names_of(run)
    path = study.folder / f"{finding.name}-{names['model']}-{names['dataset']}-layers.png"
    path.unlink(missing_ok=True)
    finding.sentences += [f"{run.title}: too few rows to tell; {reason}" for reason in results.skipped]
    if len(results.table):
        table = results.table.assign(**names)[[*names, *COLUMNS]]
        finding.table = pd.concat([finding.table, table], ignore_index=True) if len(finding.table) else table
        finding.sweeps.append((run.title, results, lines))
        plot_layers(results, path, lines=lines, title=f"{finding.name}: {run.title}")
        finding.figures.append(path)
    return results
