"""Fits the probes of many tasks at every hook point, holding one hook point in memory at a time."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.fitting.files import load_tensors, save_tensors
from probes.fitting.linear import Fitter, Linear, Problem
from probes.fitting.probe import Probe
from probes.splits import Indices
from probes.sweeps.added_value import Scores, quality
from probes.sweeps.results import COLUMNS, PREDICTION_COLUMNS, Results, head_series
from probes.sweeps.table import SeedScores, Series, hits, task_lines, weighted_mean
from probes.sweeps.tasks import ProbeRows, Task, WeightedSplit
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models.devices import choose_device, full_precision
from wack_lens.models.hook_names import split_name
from wack_lens.progress import bar
from wack_lens.protocol import Protocol

PERMUTATIONS = 10  # of the training labels, for each seed's shuffled control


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
    """Fits every task at the hook points `names`, chooses each seed's probe, and gives the verdicts.

    Each finished hook point is kept in the folder `checkpoints`, where a later call for the same tasks
    finds it. With `heads`, each head of the hook `z` is scored as well.
    """
    states = _States(torch.device(choose_device(device)))
    inputs = checkpoints and digest([task.fingerprint() for task in tasks], repr(fitter), heads)
    sites, by_hook_point, parts = [], [], []
    with bar("Probing", len(names) + len(tasks), "steps", progress and bool(tasks)) as shown:
        for name in names:
            shape = tasks[0].target.store.read(name, []).shape[1:]
            n_heads = shape[0] if heads and split_name(name)[0] == "z" and len(shape) == 2 else 0
            sites += (here := [Site(name, head) for head in (None, *range(n_heads))])
            part = Path(checkpoints, f"{name}-{inputs}.safetensors") if checkpoints else None
            by_hook_point.append(_hook_point(tasks, here, states, fitter, part))
            shown.update()
        for number, task in enumerate(tasks):
            scores, merits = (
                torch.cat([found[f"{number}/{kind}"] for found in by_hook_point], 1).numpy()
                for kind in ("scores", "merits")
            )
            parts.append(_conclude(task, sites, scores, merits, fitter, protocol, states))
            shown.update()
    return Results.join(parts)


def _hook_point(
    tasks: Sequence[Task], sites: Sequence[Site], states: _States, fitter: Fitter, part: Path | None
) -> dict[str, Tensor]:
    """Fits every task at the sites of one hook point, or reads the result from the checkpoint `part`.

    Returns two tensors for the task with the number N. "N/scores" is [seed, site, row, class], on the
    target's rows. "N/merits" is [seed, site], on the fold that `_choosing_folds` gives, and else 0.
    """
    if part and part.exists():
        return load_tensors(part, "scores")[0]
    together: dict[tuple[int, str], dict[int, Task]] = defaultdict(dict)
    for number, task in enumerate(tasks):
        together[id(task.source.store), task.source.position][number] = task
    by_site: dict[str, list[Tensor]] = defaultdict(list)
    for site, group in ((site, group) for group in together.values() for site in sites):
        # All the fits that read one store at one position share one call of the solver.
        index = np.unique(np.concatenate([task.source.index for task in group.values()]))
        folds = {number: _choosing_folds(task) for number, task in group.items()}
        problems = [
            replace(problem, rows=np.searchsorted(index, task.source.index[problem.rows]))
            for number, task in group.items()
            for problem in (*(split.training for split in task.splits), *(fit for fit, _ in folds[number]))
        ]
        fits = iter(fitter(states.at(site, group[min(group)].source, index), problems))
        for number, task in group.items():
            target, merits = states.at(site, task.target), torch.zeros(len(task.splits))
            by_site[f"{number}/scores"].append(torch.stack([next(fits).scores(target).cpu() for _ in merits]))
            for seed, (_, held) in enumerate(folds[number]):
                said = next(fits).scores(states.at(site, task.source, task.source.index[held]))
                merits[seed] = float(quality(said.cpu().numpy(), task.source.y[held]))
            by_site[f"{number}/merits"].append(merits)
    found = {key: torch.stack(values, 1) for key, values in by_site.items()}
    if part:
        save_tensors(part, "scores", found, {})
    return found


def _choosing_folds(task: Task) -> list[tuple[Problem, Indices]]:
    """Returns, for each split that has no validation rows, the fold of its training rows that stands in."""
    return [
        next((fold for fold in s.folds if task.source.counts(fold[1]).all()), (s.training, s.train))
        for s in task.splits
        if not len(s.validation)
    ]


def _conclude(
    task: Task,
    sites: Sequence[Site],
    scores: np.ndarray,
    merits: np.ndarray,
    fitter: Fitter,
    protocol: Protocol,
    states: _States,
) -> Results:
    """Chooses each seed's site, and returns the task's table, probes and predictions.

    A seed chooses by its own validation rows alone, since another seed's include its test rows. Without
    validation rows the choice is the paper's, the best mean test accuracy. That would flatter a verdict
    on the same rows, so the verdict is then about the site with the best `merits`.
    """
    target, key = task.target, (task.name, task.setting, task.target.position)
    by_head = {site.hook_name for site in sites if site.head is not None}
    # Where a hook point's heads are scored, one of those stands for it.
    barred = np.array([np.inf if site.head is None and site.hook_name in by_head else 0 for site in sites])
    accuracy = weighted_mean(task, [hits(task, *pair) for pair in zip(task.splits, scores, strict=True)])
    ids, classes = target.store.rows["id"].to_numpy()[target.index], np.array(target.classes)
    probes, seeds, predictions = {}, [], []
    for split, by_site, merit in zip(task.splits, scores, merits, strict=True):
        if len(held := split.validation):
            merit = quality(by_site[:, held], target.y[held])
        judged, chosen = (int((by - barred).argmax()) for by in (merit, merit if len(held) else accuracy))
        site = sites[chosen]
        fit, shuffled = _probe_and_shuffled(task, split, site, states, fitter)
        out_of_fold = _out_of_fold(task, split, states.at(sites[judged], task.source), fitter)
        seeds.append(SeedScores(by_site, chosen, shuffled, Scores(by_site[judged], out_of_fold)))
        if isinstance(fit, Linear):
            name, read_at = "/".join([*key, str(split.seed)]), task.source.position
            probes[name] = Probe(site.hook_name, read_at, target.classes, fit.weight, fit.bias, site.head)
        y, said = target.y[split.test], by_site[chosen, split.test]
        true, predicted = (classes[y], classes[said.argmax(1)]) if target.classes else (y, said[:, 0])
        tested = zip(ids[split.test], map(str, true), map(str, predicted), split.test_weights, strict=True)
        predictions += [(*key, split.seed, *row) for row in tested]
    lines = task_lines(task, [site.series() for site in sites], seeds, protocol)
    table = pd.DataFrame([(*key, *line) for line in lines], columns=COLUMNS)
    return Results(table, probes=probes, predictions=pd.DataFrame(predictions, columns=PREDICTION_COLUMNS))


def _probe_and_shuffled(
    task: Task, split: WeightedSplit, site: Site, states: _States, fitter: Fitter
) -> tuple[object, np.ndarray]:
    """Returns the probe at `site`, and the target's scores under probes that learnt shuffled labels."""
    training, draw = split.training, np.random.default_rng(abs(split.seed))
    # A label moves together with its weight, so the classes still weigh the same.
    problems = [replace(training, rows=draw.permutation(training.rows)) for _ in range(PERMUTATIONS)]
    probe, *fits = fitter(states.at(site, task.source), [training, *problems])
    target = states.at(site, task.target)
    return probe, np.array([fit.scores(target).cpu().numpy() for fit in fits])


def _out_of_fold(task: Task, split: WeightedSplit, source: Tensor, fitter: Fitter) -> np.ndarray:
    """Returns each training row's scores by a probe that never saw it. `source` holds the source's states."""
    scores = np.zeros((len(source), len(task.source.classes) or 1))
    fits = fitter(source, [problem for problem, _ in split.folds]) if split.folds else []
    for fit, (_, left_out) in zip(fits, split.folds, strict=True):
        scores[left_out] = fit.scores(source[left_out]).cpu().numpy()
    return scores
