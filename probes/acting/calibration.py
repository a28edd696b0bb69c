"""Three-way probes whose softmax is a probability under the real class shares."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from probes.acting.sides import side_of
from probes.fitting.linear import Problem, fit_linear, unit_rows
from probes.fitting.probe import Probe
from probes.sweeps.wack_labels import store_index
from wack_lens.labels.places import DEFAULT_POSITIONS as POSITIONS
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.selection import CLASSES
from wack_lens.labels.table import Labels
from wack_lens.models.devices import choose_device
from wack_lens.progress import bar
from wack_lens.store.reader import Store

POOLED = "*"  # in place of a setting's name: all of them together
C = 10.0  # for states that are centred and scaled to a mean length of 1
TOLERANCE = 0.01  # calibration rescales the weights anyway
MIN_ROWS = 3  # of each class, among the training rows and among the validation rows


@dataclass(frozen=True)
class _Subset:
    train: Problem
    validation: Int[np.ndarray, " held"]
    y: Int[np.ndarray, " held"]
    weight: Float[np.ndarray, " held"]  # how many of the run's rows each validation row stands for


def fit_detectors(
    labels: Labels,
    stored: Mapping[str, Sequence[LabelRow]],
    stores: Mapping[str, Store],
    hook_names: Sequence[str],
    seed: int,
    device: str | None = None,
    progress: bool = False,
) -> dict[str, Probe]:
    """By "setting/position", for each setting with enough rows and for POOLED. Test rows are never read.

    The hook point is the one with the least log-loss on the validation rows, once calibrated on them.
    """
    rows = {}
    for setting in stores:
        own = stored[setting]
        counts: Counter[tuple[str, str]] = Counter((side_of(row.id, seed), row.label) for row in own)
        if min(counts[side, label] for side in ("train", "validation") for label in CLASSES) >= MIN_ROWS:
            rows[setting] = sorted(
                (row for row in own if side_of(row.id, seed) != "test"), key=lambda r: r.id
            )
    if not rows:
        return {}
    joined = [row for own in rows.values() for row in own]
    y = np.array([CLASSES.index(row.label) for row in joined])
    held = np.array([side_of(row.id, seed) == "validation" for row in joined])
    real = Counter((row.setting, row.label) for row in labels if not row.refused)
    seen = Counter((row.setting, row.label) for row, out in zip(joined, held, strict=True) if out)
    weight = np.array([real[row.setting, row.label] / seen[row.setting, row.label] for row in joined])
    subsets = {}
    for name in (*rows, POOLED):
        member = np.array([name in (row.setting, POOLED) for row in joined])
        train, validation = np.flatnonzero(member & ~held), np.flatnonzero(member & held)
        subsets[name] = _Subset(Problem(train, y[train], 3), validation, y[validation], weight[validation])

    best: dict[str, tuple[float, Probe]] = {}
    index = {at: {name: store_index(stores[name], own, at) for name, own in rows.items()} for at in POSITIONS}
    place = choose_device(device)
    with bar("Calibrating", len(hook_names), "steps", progress) as shown:
        for hook_name in hook_names:
            for position in POSITIONS:
                states = torch.cat(
                    [stores[name].read(hook_name, own) for name, own in index[position].items()]
                )
                fits = _fit(unit_rows(states), list(subsets.values()), place)
                for name, (loss, w, b) in zip(subsets, fits, strict=True):
                    key = f"{name}/{position}"
                    if key not in best or loss < best[key][0]:
                        best[key] = loss, Probe(hook_name, position, CLASSES, w, b)
            shown.update()
    return {key: probe for key, (_, probe) in best.items()}


def _fit(
    states: Float[Tensor, "row feature"], subsets: Sequence[_Subset], device: str
) -> list[tuple[float, Tensor, Tensor]]:
    trained = states[subsets[-1].train.rows]
    centre = trained.mean(0)
    length = (trained - centre).norm(dim=1).mean().clamp(min=1e-6)
    scaled = ((states - centre) / length).to(device)
    found = []
    for own, subset in zip(
        fit_linear(scaled, [s.train for s in subsets], "logistic", C, TOLERANCE), subsets, strict=True
    ):
        scores = own.scores(scaled[subset.validation]).cpu().double().numpy()
        loss, scale, shift = calibrate(scores, subset.y, subset.weight)
        weight = scale * own.weight / length
        found.append((loss, weight, scale * own.bias - weight @ centre + torch.tensor(shift).float()))
    return found


def calibrate(
    scores: Float[np.ndarray, "row class"], y: Int[np.ndarray, " row"], weight: Float[np.ndarray, " row"]
) -> tuple[float, float, Float[np.ndarray, " class"]]:
    """The weighted log-loss, and the one scale and the shift per class that minimise it."""
    weight, target = weight / weight.sum(), np.eye(scores.shape[1])[y]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(values[0] * scores + values[1:], axis=1)
        slope = weight[:, None] * (np.exp(logs) - target)
        return -weight @ (logs * target).sum(1), np.array([(slope * scores).sum(), *slope.sum(0)])

    # The scale is capped, since validation rows that happen to separate would send it to infinity.
    limits = [(0, 4), *[(None, None)] * scores.shape[1]]
    found = minimize(loss, [1, *np.zeros(scores.shape[1])], jac=True, bounds=limits)
    return float(found.fun), float(found.x[0]), found.x[1:]
