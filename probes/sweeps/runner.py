"""Fits the probes of many tasks at every hook point, with one hook point in memory for each thread."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress, islice, product
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes.fitting.files import load_tensors, save_tensors
from probes.fitting.linear import Fitter, Linear, scores_of
from probes.fitting.probe import Probe
from probes.fitting.solver import one_thread
from probes.splits import Indices
from probes.sweeps.added_value import FittedControls, control_features, fit_controls, merits
from probes.sweeps.results import COLUMNS, PREDICTION_COLUMNS, Results, head_series
from probes.sweeps.table import Outcome, Series, hits, task_lines, weighted_mean
from probes.sweeps.tasks import Fold, ProbeRows, Scores, Task, Trial
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models.devices import choose_device, full_precision
from wack_lens.models.hook_names import split_name
from wack_lens.progress import bar
from wack_lens.protocol import Protocol
from wack_lens.store.reader import Store

T = TypeVar("T")
PERMUTATIONS = 10  # of the training labels, for each seed's shuffled control
_MAX_THREADS = 8  # each holds one hook point in memory


class Site(NamedTuple):
    """Where a probe reads: a hook point, or one of its heads."""

    hook_name: str
    head: int | None = None

    def series(self) -> Series:
        """Returns the hook and the layer under which the site stands in the results table."""
        hook, layer = split_name(self.hook_name)
        return hook if self.head is None else head_series(hook, self.head), layer


@dataclass
class _States:
    """Reads states, and keeps the last hook point in memory for all the tasks and heads that use it."""

    device: torch.device
    held: dict[tuple[str, int], Tensor] = field(default_factory=dict)  # by hook name and store

    def at(self, site: Site, rows: ProbeRows, index: Indices | None = None) -> Tensor:
        """Returns the states of `rows`, or of the rows `index` of their store, scaled to length 1."""
        name, store, index = site.hook_name, rows.store, rows.index if index is None else index
        if (name, id(store)) not in self.held:
            self.held = {key: states for key, states in self.held.items() if key[0] == name}
            self.held[name, id(store)] = store.read(name).to(self.device)
        states = self.held[name, id(store)]
        states = (states if site.head is None else states[:, site.head])[index].flatten(1).float()
        length = torch.linalg.vector_norm(states, dim=1, keepdim=True)
        if not length.isfinite().all():
            row = index[int(length.isfinite().int().argmin())]
            raise WackError(f"{store.path}: {name} is NaN or infinite at row {row}.")
        return states.div_(length.clamp(min=1e-12))


@full_precision()
def run_tasks(
    tasks: Sequence[Task],
    names: Sequence[str],
    fitter: Fitter,
    protocol: Protocol,
    device: str | torch.device | None = None,
    progress: bool = False,
    checkpoints: str | os.PathLike[str] | None = None,
    heads: bool = True,
) -> Results:
    """Fits every task at the hook points `names`, chooses each fold's probe, and gives the verdicts.

    Each finished hook point is kept in the folder `checkpoints`, where a later call for the same tasks
    finds it. With `heads`, each head of the hook `z` is scored as well.
    """
    place = torch.device(choose_device(device))
    inputs = checkpoints and digest([task.fingerprint() for task in tasks], repr(fitter), heads)
    by_name = {name: _sites(tasks[0].target.store, name, heads) for name in names}
    sites, states = [site for here in by_name.values() for site in here], _States(place)

    def fit(name: str) -> dict[str, Tensor]:
        part = Path(checkpoints, f"{name}-{inputs}.safetensors") if checkpoints else None
        return _hook_point(tasks, by_name[name], _States(place), fitter, part)

    # Tasks that differ only in their position share their controls.
    distinct, controls, by_hook_point, parts = {_controls_key(task): task for task in tasks}, {}, [], []
    # scikit-learn's SVM has one random generator for all threads, so only this thread may use it.
    in_threads = fitter.solver == "torch" and isinstance(fitter.classifier, str) and place.type == "cpu"
    with bar("Probing", len(distinct) + len(names) + len(tasks), "steps", progress and bool(tasks)) as shown:
        features = {key: control_features(task) for key, task in distinct.items()}
        with one_thread() as threads, _worked_ahead(fit, names, threads - 1 if in_threads else 0) as fitted:
            for key, task in distinct.items():
                controls[key] = fit_controls(task, features.pop(key))
                shown.update()
            for tensors in fitted:
                by_hook_point.append(tensors)
                shown.update()
        for number, task in enumerate(tasks):
            found = [
                [
                    np.concatenate(
                        [tensors.pop(f"{number}/{trial.seed}/{kind}") for tensors in by_hook_point]
                    )
                    for kind in ("scores", "merits")
                ]
                for trial in task.trials
            ]
            parts.append(
                _conclude(task, sites, found, controls[_controls_key(task)], fitter, protocol, states)
            )
            shown.update()
    return Results.join(parts)


@contextmanager
def _worked_ahead(work: Callable[[str], T], names: Sequence[str], helpers: int) -> Iterator[Iterator[T]]:
    """Gives an iterator like `map(work, names)`, while other threads start on the names from the last one."""
    pool = ThreadPoolExecutor(min(helpers, _MAX_THREADS) or 1)
    jobs = {name: pool.submit(work, name) for name in reversed(names) if helpers}
    try:
        yield (work(name) if not helpers or jobs[name].cancel() else jobs[name].result() for name in names)
    finally:
        pool.shutdown(cancel_futures=True)


def _controls_key(task: Task) -> tuple:
    return id(task.trials), task.target.controls


def _sites(store: Store, name: str, heads: bool) -> list[Site]:
    """Returns a hook point's site, and with `heads` also one for each head of the hook `z`."""
    shape = store.read(name, []).shape[1:]
    n_heads = shape[0] if heads and split_name(name)[0] == "z" and len(shape) == 2 else 0
    return [Site(name, head) for head in (None, *range(n_heads))]


def _hook_point(
    tasks: Sequence[Task], sites: Sequence[Site], states: _States, fitter: Fitter, part: Path | None
) -> dict[str, Tensor]:
    """Fits every task at the sites of one hook point, or reads the result from the checkpoint `part`.

    Returns two tensors for each trial of the task with the number N. "N/SEED/scores" is [site, row, class],
    on the target's rows. "N/SEED/merits" is [site, fold].
    """
    if part and part.exists():
        return load_tensors(part, "scores")[0]
    together: dict[tuple[int, str], dict[int, Task]] = defaultdict(dict)
    for number, task in enumerate(tasks):
        together[id(task.source.store), task.source.position][number] = task
    by_site: dict[str, list[np.ndarray]] = defaultdict(list)
    for group, site in product(together.values(), sites):
        # All the fits that read one store at one position share one call of the solver.
        index = np.unique(np.concatenate([task.source.index for task in group.values()]))
        trials = [(number, task, trial) for number, task in group.items() for trial in task.trials]
        problems = [
            replace(problem, rows=np.searchsorted(index, task.source.index[problem.rows]))
            for _, task, trial in trials
            for problem in trial.problems
        ]
        rows = states.at(site, group[min(group)].source, index)
        fits = iter(fitter(rows, problems))
        for number, task, trial in trials:
            own = list(islice(fits, len(trial.problems)))
            on_source = scores_of(own, rows)[:, np.searchsorted(index, task.source.index)]
            on_target = (
                on_source if task.target is task.source else scores_of(own, states.at(site, task.target))
            )
            scores = trial.scores(on_source, on_target)
            by_site[f"{number}/{trial.seed}/scores"].append(scores.tested)
            by_site[f"{number}/{trial.seed}/merits"].append(merits(task, trial, scores))
    found = {key: torch.from_numpy(np.array(values)) for key, values in by_site.items()}
    if part:
        save_tensors(part, "scores", found, {})
    return found


@one_thread()
def _conclude(
    task: Task,
    sites: Sequence[Site],
    found: Sequence[Sequence[np.ndarray]],
    controls: Sequence[FittedControls],
    fitter: Fitter,
    protocol: Protocol,
    states: _States,
) -> Results:
    """Chooses each fold's site, and returns the task's table, probes and predictions.

    `found` holds each trial's scores and merits. A fold chooses by the merits, which come from its own
    training rows. The paper's choice is the best mean test accuracy instead. That would flatter a verdict on
    the same rows, so the verdict is about the site with the best merit even then.
    """
    target, key = task.target, (task.name, task.setting, task.target.position)
    by_head = {site.hook_name for site in sites if site.head is not None}
    # Where a hook point's heads are scored, one of those stands for it.
    barred = np.array([np.inf if site.head is None and site.hook_name in by_head else 0 for site in sites])
    accuracy = weighted_mean(task, [hits(task, t, by) for t, (by, _) in zip(task.trials, found, strict=True)])
    ids, classes = target.store.rows["id"].to_numpy()[target.index], np.array(target.classes)
    probes, outcomes, predictions = {}, [], []
    for trial, (by_site, merit), fitted in zip(task.trials, found, controls, strict=True):
        judged = (merit.T - barred).argmax(1).tolist()
        kept = int(((accuracy if task.chooses_by_test else merit.mean(1)) - barred).argmax())
        chosen = [kept] if task.chooses_by_test else judged
        folds_at = {at: list(compress(trial.folds, np.equal(chosen, at))) for at in {*judged, *chosen, kept}}
        refitted = {
            at: _refit(task, trial, folds, sites[at], states, fitter) for at, folds in folds_at.items()
        }
        best = trial.stitched([by_site[at] for at in chosen])
        shuffled = trial.stitched([next(refitted[at].shuffled) for at in chosen])
        probe = trial.picked([refitted[at].scores for at in judged])
        outcomes.append(Outcome(trial, by_site, merit.mean(1), chosen, best, shuffled, probe, fitted))
        if isinstance(fit := refitted[kept].whole, Linear):
            site, name = sites[kept], "/".join([*key, str(trial.seed)])
            read_at = site.hook_name, task.source.position
            probes[name] = Probe(*read_at, target.classes, fit.weight, fit.bias, site.head)
        y, said = target.y[trial.test], best[trial.test]
        true, predicted = (classes[y], classes[said.argmax(1)]) if target.classes else (y, said[:, 0])
        tested = zip(ids[trial.test], map(str, true), map(str, predicted), trial.test_weights, strict=True)
        predictions += [(*key, trial.seed, *row) for row in tested]
    lines = task_lines(task, [site.series() for site in sites], outcomes, protocol)
    table = pd.DataFrame([(*key, *line) for line in lines], columns=COLUMNS)
    return Results(table, probes=probes, predictions=pd.DataFrame(predictions, columns=PREDICTION_COLUMNS))


class _Refitted(NamedTuple):
    """What is fitted only at a site that was chosen."""

    whole: object  # the probe, on all the training rows
    scores: Scores
    shuffled: Iterator[Float[np.ndarray, "permutation row class"]]  # for each fold that chose the site


def _refit(
    task: Task, trial: Trial, folds: list[Fold], site: Site, states: _States, fitter: Fitter
) -> _Refitted:
    """Fits the trial again at a site, and for each of `folds` also probes that learn shuffled labels."""
    draw, count = np.random.default_rng(abs(trial.seed)), len(trial.problems)
    # A label moves together with its weight, so the classes still weigh the same.
    permuted = [
        replace(fold.training, rows=draw.permutation(fold.training.rows))
        for fold in folds
        for _ in range(PERMUTATIONS)
    ]
    source = states.at(site, task.source)
    target = source if task.target is task.source else states.at(site, task.target)
    whole, *fits = fitter(source, [trial.whole, *trial.problems, *permuted])
    on_target = scores_of(fits, target)
    shuffled = on_target[count:].reshape(len(folds), PERMUTATIONS, *on_target.shape[1:])
    return _Refitted(whole, trial.scores(scores_of(fits[:count], source), on_target[:count]), iter(shuffled))
