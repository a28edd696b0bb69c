"""Fits a task's controls, and measures what a probe adds to them (Hewitt et al. 2021)."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, Ridge
from sklearn.svm import LinearSVC

from probes.fitting.combiner import combine, losses
from probes.fitting.linear import FittedEstimator, Problem
from probes.splits import Split
from probes.stats import auroc
from probes.sweeps.controls import Controls, as_matrix
from probes.sweeps.tasks import ProbeRows, Task, WeightedSplit, weigh_split

JOINT = "joint"
_POOLED = "pooled"  # one more control, on all the others' features side by side. It only feeds `joint`
# Regularised controls are never quite sure. A probe that only repeats a perfect one must not gain by that.
LEAST_LOSS = -np.log(0.95)

Outputs = Float[np.ndarray, "row class"]


class Scores(NamedTuple):
    """What one classifier says under one split."""

    target: Outputs  # on every row of the task's target
    out_of_fold: Outputs  # on the source's training rows, each by a fit that never saw it; 0 on its others


def quality(scores: Float[np.ndarray, "... row class"], y: np.ndarray) -> Float[np.ndarray, "..."]:
    """Returns what chooses among hook points or classifiers: AUROC, or minus the squared error."""
    return -((scores[..., 0] - y) ** 2).mean(-1) if scores.shape[-1] == 1 else auroc(scores, y)


def fit_controls(task: Task) -> Iterator[dict[str, Scores]]:
    """Yields each split's controls by name. They are tuned on the rows that choose the probe's hook point."""
    sides = [] if task.source is task.target else [task.source.controls()]
    sides.append(task.target.controls())
    matrices = {
        name: [as_matrix([side[name] for side in sides], stepped) for stepped in (False, True)]
        for name in sides[-1]
        if name in sides[0] and [b.shape[1] for b in sides[0][name]] == [b.shape[1] for b in sides[-1][name]]
    }
    if len(matrices) > 1:
        matrices[_POOLED] = [sparse.hstack(forms, "csr") for forms in zip(*matrices.values(), strict=True)]
    for split in task.splits:
        yield {name: _fit_control(task, split, *forms) for name, forms in matrices.items()}


def joined(task: Task, split: WeightedSplit, members: Iterable[Scores]) -> Outputs:
    """Returns what `members` say together on the target's rows. Without any, that is the classes' shares."""
    members, width = list(members), len(task.target.classes) or 1
    training = np.reshape([m.out_of_fold[split.train] for m in members], (-1, len(split.train), width))
    target = np.reshape([m.target for m in members], (-1, len(task.target.y), width))
    return combine(training.astype(float), task.source.y[split.train], split.train_weights, target)


def control_scores(
    controls: Controls, y: np.ndarray, groups: Sequence[str], split: Split
) -> dict[str, Outputs]:
    """Fits controls to two classes, without a probe or weights. Returns each one's scores, by name."""
    rows = ProbeRows(None, "", np.arange(len(y)), ("0", "1"), y, np.array(groups), lambda: controls, False)  # type: ignore[arg-type]
    task = Task("", "", rows, rows, [weigh_split(rows, rows, split)])
    [fitted] = fit_controls(task)
    return with_joint(fitted, joined(task, task.splits[0], fitted.values()))


def with_joint(fitted: Mapping[str, Scores], joint: Outputs) -> dict[str, Outputs]:
    """Returns the scores of the controls that are reported: each single one, and all of them joined."""
    single = {name: scores.target for name, scores in fitted.items() if name != _POOLED}
    return single | {JOINT: joint} if single else {}


def gains(alone: Outputs, with_probe: Outputs, y: np.ndarray) -> Float[np.ndarray, " row"]:
    """Returns how far the probe lowers each row's loss. A squared error is a share of the variance of `y`."""
    if alone.shape[1] == 1:
        return (losses(alone, y) - losses(with_probe, y)) / (y.var() or 1.0)
    return losses(alone, y).clip(min=LEAST_LOSS) - losses(with_probe, y).clip(min=LEAST_LOSS)


def _candidates(problem: Problem) -> Sequence[Any]:
    """Returns the estimators from which a control is chosen.

    The last is sparse. It finds the single telling word or step that a dense fit would spread thin.
    """
    if not problem.n_classes:
        return [*map(Ridge, (0.1, 1, 10)), Lasso(0.002 * (problem.y.std() or 1.0), max_iter=300)]
    options: dict[str, Any] = {"random_state": 0, "tol": 0.01, "max_iter": 200}
    return [*(LinearSVC(C=C, **options) for C in (1, 0.1, 10)), LinearSVC(penalty="l1", C=1, **options)]


def _fit_control(task: Task, split: WeightedSplit, smooth: Any, stepped: Any) -> Scores:
    """Fits one control. Its two matrices hold the source's rows and then, if they differ, the target's."""

    def scores(estimator: Any, matrix: Any, problem: Problem, rows: Any) -> np.ndarray:
        # A fit that has not converged ranks the rows as well.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return FittedEstimator.fit(estimator, matrix, problem).scores(matrix[rows]).numpy()

    y, held = task.target.y, split.validation if len(split.validation) else split.test
    tried = [
        (estimator, matrix, scores(estimator, matrix, split.training, slice(-len(y), None)))
        for estimator, matrix in zip(_candidates(split.training), [smooth] * 3 + [stepped], strict=True)
    ]
    best, matrix, on_target = max(tried, key=lambda entry: quality(entry[2][held], y[held]))
    out_of_fold = np.zeros((len(task.source.y), on_target.shape[1]))
    for problem, left_out in split.folds:
        out_of_fold[left_out] = scores(best, matrix, problem, left_out)
    return Scores(on_target, out_of_fold)
