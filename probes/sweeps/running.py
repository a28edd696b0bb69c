"""Runs tasks over hook points, holding one hook point in memory at a time."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.fitting.linear import Fitted, Fitter, Linear, Problem
from probes.fitting.saving import Probe, load_tensors, save_tensors
from probes.sweeps.results import COLUMNS, PREDICTION_COLUMNS, Results
from probes.sweeps.scoring import choose, table_lines
from probes.sweeps.splits import Split
from probes.sweeps.tasks import Rows, Task
from wack_lens.errors import WackError
from wack_lens.models.devices import choose_device
from wack_lens.progress import bar
from wack_lens.protocol import Protocol


class _States:
    """One hook point of the stores, read once however many tasks use it."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._name, self._device = name, device
        self._read: dict[int, Tensor] = {}

    def at(self, rows: Rows, index: np.ndarray) -> Tensor:
        store = rows.store
        if id(store) not in self._read:
            states = store.read(self._name).to(self._device).flatten(1).float()
            length = torch.linalg.vector_norm(states, dim=1, keepdim=True)
            if not length.isfinite().all():
                row = int(length.isfinite().int().argmin())
                raise WackError(f"{store.path}: {self._name} is NaN or infinite at row {row}.")
            self._read[id(store)] = states.div_(length.clamp(min=1e-12))
        states = self._read[id(store)]
        return states if np.array_equal(index, np.arange(len(states))) else states[index]


def run_tasks(
    tasks: Sequence[Task],
    names: Sequence[str],
    fitter: Fitter,
    protocol: Protocol,
    device: str | torch.device | None = None,
    progress: bool = False,
    checkpoints: str | os.PathLike[str] | None = None,
) -> Results:
    device = torch.device(choose_device(device))
    scores: list[list[list[np.ndarray]]] = [[[] for _ in task.splits] for task in tasks]
    with bar("Probing", len(names) + len(tasks), "steps", progress and bool(tasks)) as shown:
        for name in names:
            part = None if checkpoints is None else Path(checkpoints, f"{name}.safetensors")
            for number, per_seed in _hook_point(tasks, _States(name, device), fitter, part).items():
                for kept, own in zip(scores[int(number)], per_seed.numpy(), strict=True):
                    kept.append(own)
            shown.update()
        parts = []
        for task, own_scores in zip(tasks, scores, strict=True):
            parts.append(_conclude(task, names, list(map(np.array, own_scores)), fitter, protocol, device))
            shown.update()
    return Results.join(parts)


def _hook_point(
    tasks: Sequence[Task], states: _States, fitter: Fitter, part: Path | None
) -> dict[str, Tensor]:
    """By the task's number: each seed's scores on its target's rows."""
    if part is not None and part.exists():
        return load_tensors(part, "scores")[0]
    together: dict[tuple[int, str], list[int]] = defaultdict(list)
    for number, task in enumerate(tasks):
        together[id(task.source.store), task.source.position].append(number)
    found: dict[str, Tensor] = {}
    for numbers in together.values():
        scores = _fit_together([tasks[number] for number in numbers], states, fitter)
        found |= {str(n): torch.from_numpy(np.array(own)) for n, own in zip(numbers, scores, strict=True)}
    if part is not None:
        part.parent.mkdir(parents=True, exist_ok=True)
        save_tensors(part, "scores", found, {})
    return found


def _fit_together(tasks: Sequence[Task], states: _States, fitter: Fitter) -> list[list[np.ndarray]]:
    """Every seed of every task on one store and position, in one call of the solver."""
    index = np.unique(np.concatenate([task.source.index for task in tasks]))
    problems = [
        Problem(
            np.searchsorted(index, task.source.index[split.train]),
            task.source.y[split.train],
            len(task.classes),
        )
        for task in tasks
        for split in task.splits
    ]
    fits = iter(fitter(states.at(tasks[0].source, index), problems))
    found = []
    for task in tasks:
        everything = states.at(task.target, np.arange(len(task.target.store.rows)))
        found.append([next(fits).scores(everything)[task.target.index].cpu().numpy() for _ in task.splits])
    return found


def _conclude(
    task: Task,
    names: Sequence[str],
    scores: list[np.ndarray],
    fitter: Fitter,
    protocol: Protocol,
    device: torch.device,
) -> Results:
    chosen, target = choose(task, scores), task.target
    key = (task.name, task.setting, target.position)
    probes, shuffled, predictions = {}, [], []
    ids = target.store.rows["id"].to_numpy()[target.index]
    for split, pick, own in zip(task.splits, chosen, scores, strict=True):
        states = _States(names[pick], device)
        y, everyone = task.source.y[split.train], np.arange(len(split.train))
        mixed = np.random.default_rng(abs(split.seed)).permutation(y)
        problems = [Problem(everyone, labels, len(task.classes)) for labels in (y, mixed)]
        real, fake = fitter(states.at(task.source, task.source.index[split.train]), problems)
        shuffled.append(fake.scores(states.at(target, target.index)).cpu().numpy())
        if isinstance(real, Linear):
            probe = Probe(names[pick], task.source.position, task.classes, real.weight, real.bias)
            probes["/".join([*key, str(split.seed)])] = probe
        predictions += [
            (*key, split.seed, ids[row], task.classes[target.y[row]], task.classes[own[pick, row].argmax()])
            for row in split.test
        ]
    controls = {"shuffled": shuffled}
    for name in target.controls:
        if name in task.source.controls and _comparable(task, name):
            controls[name] = [_control_scores(task, name, split) for split in task.splits]
    lines = [(*key, *line) for line in table_lines(task, names, scores, chosen, controls, protocol)]
    table, predicted = (
        pd.DataFrame(lines, columns=COLUMNS),
        pd.DataFrame(predictions, columns=PREDICTION_COLUMNS),
    )
    return Results(table, probes=probes, predictions=predicted)


def _comparable(task: Task, name: str) -> bool:
    return task.source.controls[name].features.shape[1] == task.target.controls[name].features.shape[1]


def _control_scores(task: Task, name: str, split: Split) -> np.ndarray:
    control = task.source.controls[name]
    fitted = control.classifier().fit(control.features[split.train], task.source.y[split.train])
    return Fitted(fitted).scores(task.target.controls[name].features).numpy()
