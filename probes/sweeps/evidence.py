"""What a probe adds to its controls (conditional probing, Hewitt et al. 2021)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, Ridge
from sklearn.svm import LinearSVC

from probes.fitting.combiner import Combiner, losses
from probes.fitting.linear import Fitted
from probes.splits import Split
from probes.stats import auroc
from probes.sweeps.controls import as_matrix
from probes.sweeps.tasks import Task, training_folds

JOINT = "joint"
# Regularised controls are never quite sure. A probe that only repeats a perfect one must not gain by that.
LEAST_LOSS = -np.log(0.95)


@dataclass(frozen=True)
class Scored:
    """One classifier under one split."""

    target: Float[np.ndarray, "row class"]  # on every row of the task's target
    out_of_fold: Float[np.ndarray, "train class"]  # on the training rows, each by a fit that never saw it


@dataclass(frozen=True)
class Evidence:
    """One split's controls on the target's rows, and what the probe adds to them."""

    controls: dict[str, Float[np.ndarray, "row class"]]
    alone: Float[np.ndarray, "row class"]  # the controls together
    with_probe: Float[np.ndarray, "row class"]

    def gains(self, y: np.ndarray, rows: Int[np.ndarray, " tested"]) -> Float[np.ndarray, " tested"]:
        """How far the probe lowers each row's loss. A squared error is a share of the target's variance."""
        alone, with_probe = (losses(outputs[rows], y[rows]) for outputs in (self.alone, self.with_probe))
        if self.alone.shape[1] == 1:
            return (alone - with_probe) / (y.var() or 1.0)
        return alone.clip(min=LEAST_LOSS) - with_probe.clip(min=LEAST_LOSS)


def quality(scores: Float[np.ndarray, "... row class"], y: np.ndarray) -> Float[np.ndarray, "..."]:
    """What a choice among hook points or controls goes by: AUROC, or the negative squared error."""
    return -((scores[..., 0] - y) ** 2).mean(-1) if scores.shape[-1] == 1 else auroc(scores, y)


def weigh(task: Task, probes: Sequence[Scored]) -> list[Evidence]:
    """For each split. Each control is tuned on the rows that chose the probe's hook point."""
    sides = (
        [task.target.controls()]
        if task.source is task.target
        else [task.source.controls(), task.target.controls()]
    )
    matrices = {
        name: [as_matrix([side[name] for side in sides], stepped) for stepped in (False, True)]
        for name in sides[-1]
        if name in sides[0] and [b.shape[1] for b in sides[0][name]] == [b.shape[1] for b in sides[-1][name]]
    }
    side_by_side = [sparse.hstack(forms, format="csr") for forms in zip(*matrices.values(), strict=True)]
    pooled = [side_by_side] * (len(matrices) > 1)
    found = []
    for split, probe in zip(task.splits, probes, strict=True):
        folds = list(training_folds(task, split))
        scored = [_fit_control(task, split, folds, *forms) for forms in (*matrices.values(), *pooled)]
        alone, with_probe = (_combined(task, split, members, probe) for members in (scored, [*scored, probe]))
        controls = {name: member.target for name, member in zip(matrices, scored, strict=False)}
        found.append(Evidence(controls | ({JOINT: alone} if scored else {}), alone, with_probe))
    return found


def _combined(task: Task, split: Split, members: Sequence[Scored], shaped_like: Scored) -> np.ndarray:
    training = np.reshape([m.out_of_fold for m in members], (len(members), *shaped_like.out_of_fold.shape))
    target = np.reshape([m.target for m in members], (len(members), *shaped_like.target.shape))
    return Combiner.fit(training.astype(float), task.source.y[split.train]).outputs(target)


def _candidates(y: np.ndarray, continuous: bool) -> list[Any]:
    """The last is sparse. It finds the single telling word or step that a dense fit would spread thin."""
    if continuous:
        return [*(Ridge(alpha) for alpha in (0.1, 1, 10)), Lasso(0.002 * (y.std() or 1.0), max_iter=300)]
    options: dict[str, Any] = {"random_state": 0, "tol": 0.01, "max_iter": 200}
    return [*(LinearSVC(C=C, **options) for C in (1, 0.1, 10)), LinearSVC(penalty="l1", C=1, **options)]


def _fit_control(
    task: Task, split: Split, folds: Sequence[tuple[np.ndarray, np.ndarray]], smooth: Any, stepped: Any
) -> Scored:
    y, held = task.source.y[split.train], split.validation if len(split.validation) else split.test

    def scores(estimator: Any, matrix: Any, fitted: Any, scored: Any) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a rough fit ranks rows as well
            return (
                Fitted(estimator.fit(matrix[split.train[fitted]], y[fitted])).scores(matrix[scored]).numpy()
            )

    *dense, selective = _candidates(y, not task.classes)
    tried = [
        (estimator, matrix, scores(estimator, matrix, slice(None), slice(-len(task.target.y), None)))
        for estimator, matrix in [*((estimator, smooth) for estimator in dense), (selective, stepped)]
    ]
    best, matrix, on_target = max(tried, key=lambda entry: quality(entry[2][held], task.target.y[held]))
    out_of_fold = np.zeros((len(y), on_target.shape[1]))
    for fitted, scored in folds:
        out_of_fold[scored] = scores(best, matrix, fitted, split.train[scored])
    return Scored(on_target, out_of_fold)
