"""Runs tasks over hook points, holding one hook point in memory at a time."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes.fitting.files import load_tensors, save_tensors
from probes.fitting.linear import Fitter, Linear, Problem
from probes.fitting.probe import Probe
from probes.splits import Split
from probes.sweeps.evidence import Scored, quality, weigh
from probes.sweeps.results import COLUMNS, PREDICTION_COLUMNS, Results
from probes.sweeps.table import Outcome, Site, best_site, choose
from probes.sweeps.tasks import Rows, Task, training_folds
from wack_lens.errors import WackError
from wack_lens.models.devices import choose_device
from wack_lens.models.hook_names import split_name
from wack_lens.progress import bar
from wack_lens.protocol import Protocol

PERMUTATIONS = 10  # of the training labels, for each seed's shuffled control


class _Reading(NamedTuple):
    """What one task's probes make of one site."""

    scores: Float[Tensor, "seed row class"]  # on its target's rows
    merits: Float[Tensor, " seed"]  # on a fold of the training rows; 0 where validation rows serve instead


class _States:
    """One hook point of the stores, read once however many tasks and heads use it."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._name, self._device = name, device
        self._read: dict[int, Tensor] = {}

    def at(self, rows: Rows, index: np.ndarray, head: int | None) -> Tensor:
        """Scaled to length 1."""
        store = rows.store
        if id(store) not in self._read:
            self._read[id(store)] = store.read(self._name).to(self._device)
        states = self._read[id(store)] if head is None else self._read[id(store)][:, head]
        states = states[torch.from_numpy(index)].flatten(1).float()
        length = torch.linalg.vector_norm(states, dim=1, keepdim=True)
        if not length.isfinite().all():
            row = index[int(length.isfinite().int().argmin())]
            raise WackError(f"{store.path}: {self._name} is NaN or infinite at row {row}.")
        return states.div_(length.clamp(min=1e-12))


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
    device = torch.device(choose_device(device))
    sites: list[Site] = []
    by_hook_point: list[dict[str, Tensor]] = []
    with bar("Probing", len(names) + len(tasks), "steps", progress and bool(tasks)) as shown:
        for name in names:
            shape = tasks[0].target.store.read(name, []).shape[1:]
            n_heads = shape[0] if heads and split_name(name)[0] == "z" and len(shape) == 2 else 0
            here = [Site(name, head) for head in (None, *range(n_heads))]
            part = None if checkpoints is None else Path(checkpoints, f"{name}.safetensors")
            by_hook_point.append(_hook_point(tasks, here, _States(name, device), fitter, part))
            sites += here
            shown.update()
        parts = []
        for number, task in enumerate(tasks):
            scores, merits = (
                list(torch.cat([found[f"{number}/{kind}"] for found in by_hook_point], 1).numpy())
                for kind in _Reading._fields
            )
            parts.append(_conclude(task, sites, scores, merits, fitter, protocol, device))
            shown.update()
    return Results.join(parts)


def _hook_point(
    tasks: Sequence[Task], sites: Sequence[Site], states: _States, fitter: Fitter, part: Path | None
) -> dict[str, Tensor]:
    """By the task's number and the field of `_Reading`, with an axis of sites after that of the seeds."""
    if part is not None and part.exists() and "0/merits" in (saved := load_tensors(part, "scores")[0]):
        return saved
    together: dict[tuple[int, str], list[int]] = defaultdict(list)
    for number, task in enumerate(tasks):
        together[id(task.source.store), task.source.position].append(number)
    found: dict[str, Tensor] = {}
    for numbers in together.values():
        by_site = [_fit_together([tasks[n] for n in numbers], site, states, fitter) for site in sites]
        for number, *readings in zip(numbers, *by_site, strict=True):
            for kind, *values in zip(_Reading._fields, *readings, strict=True):
                found[f"{number}/{kind}"] = torch.stack(values, 1)
    if part is not None:
        part.parent.mkdir(parents=True, exist_ok=True)
        save_tensors(part, "scores", found, {})
    return found


def _fit_together(tasks: Sequence[Task], site: Site, states: _States, fitter: Fitter) -> list[_Reading]:
    """Every seed of every task on one store and position, in one call of the solver."""
    index = np.unique(np.concatenate([task.source.index for task in tasks]))
    problems = [
        Problem(np.searchsorted(index, task.source.index[rows]), task.source.y[rows], len(task.classes))
        for task in tasks
        for rows in (*(split.train for split in task.splits), *(fitted for fitted, _ in task.inner_splits))
    ]
    fits = iter(fitter(states.at(tasks[0].source, index, site.head), problems))
    found = []
    for task in tasks:
        target = states.at(task.target, task.target.index, site.head)
        scores = torch.stack([next(fits).scores(target).cpu() for _ in task.splits])
        merits = torch.zeros(len(task.splits))
        for seed, (_, held) in enumerate(task.inner_splits):
            said = next(fits).scores(states.at(task.source, task.source.index[held], site.head))
            merits[seed] = float(quality(said.cpu().numpy(), task.source.y[held]))
        found.append(_Reading(scores, merits))
    return found


def _conclude(
    task: Task,
    sites: Sequence[Site],
    scores: list[np.ndarray],
    merits: list[np.ndarray],
    fitter: Fitter,
    protocol: Protocol,
    device: torch.device,
) -> Results:
    chosen, target = choose(task, sites, scores), task.target
    key = (task.name, task.setting, target.position)
    probes, shuffled, scored, predictions = {}, [], [], []
    ids = target.store.rows["id"].to_numpy()[target.index]
    # A site that the test rows chose would flatter a verdict on those rows.
    judged = [best_site(sites, by_site) for by_site in merits] if task.inner_splits else chosen
    for split, pick, judged_pick, found in zip(task.splits, chosen, judged, scores, strict=True):
        site, said = sites[pick], found[pick]
        fit, out_of_fold, mixed = _refit(task, split, site, _States(site.hook_name, device), fitter)
        if judged_pick != pick:
            other = sites[judged_pick]
            _, out_of_fold, _ = _refit(task, split, other, _States(other.hook_name, device), fitter)
        scored.append(Scored(found[judged_pick], out_of_fold))
        shuffled.append(mixed)
        if isinstance(fit, Linear):
            probe = Probe(site.hook_name, task.source.position, task.classes, fit.weight, fit.bias, site.head)
            probes["/".join([*key, str(split.seed)])] = probe
        names = np.array(task.classes)
        true, predicted = (names[target.y], names[said.argmax(1)]) if task.classes else (target.y, said[:, 0])
        predictions += [
            (*key, split.seed, ids[row], str(true[row]), str(predicted[row])) for row in split.test
        ]
    outcome = Outcome(task, sites, scores, chosen, shuffled, weigh(task, scored))
    table = pd.DataFrame([(*key, *line) for line in outcome.lines(protocol)], columns=COLUMNS)
    return Results(table, probes=probes, predictions=pd.DataFrame(predictions, columns=PREDICTION_COLUMNS))


def _refit(
    task: Task, split: Split, site: Site, states: _States, fitter: Fitter
) -> tuple[object, np.ndarray, np.ndarray]:
    """At the chosen site: the probe, its out-of-fold scores, and the scores after shuffled labels."""
    y, everyone, width = task.source.y[split.train], np.arange(len(split.train)), len(task.classes)
    folds, draw = list(training_folds(task, split)), np.random.default_rng(abs(split.seed))
    problems = [
        Problem(everyone, labels, width)
        for labels in (y, *(draw.permutation(y) for _ in range(PERMUTATIONS)))
    ]
    training = states.at(task.source, task.source.index[split.train], site.head)
    probe, *fits = fitter(training, problems + [Problem(rows, y[rows], width) for rows, _ in folds])
    out_of_fold = np.zeros((len(y), width or 1))
    for fit, (_, rows) in zip(fits[PERMUTATIONS:], folds, strict=True):
        out_of_fold[rows] = fit.scores(training[torch.from_numpy(rows)]).cpu().numpy()
    target = states.at(task.target, task.target.index, site.head)
    return probe, out_of_fold, np.array([fit.scores(target).cpu().numpy() for fit in fits[:PERMUTATIONS]])
