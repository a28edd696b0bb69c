"""Fits a task's controls, and measures what a probe adds to them (Hewitt et al. 2021)."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import sklearn
import torch
from jaxtyping import Bool, Float
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso
from sklearn.svm import LinearSVC

from probes.fitting.combiner import combine, losses
from probes.fitting.linear import FittedEstimator, Fitter, Problem, fit_linear, scores_of
from probes.fitting.solver import ROUGH_TOLERANCE, one_thread
from probes.stats import auroc
from probes.sweeps.controls import Block, Controls, as_matrix, narrowed
from probes.sweeps.tasks import ProbeRows, Scores, Task, Trial, make_task
from wack_lens.protocol import Protocol

JOINT = "joint"
_POOLED = "pooled"  # one more control, on all the others' features side by side. It only feeds `joint`
_STRENGTHS = (1, 0.1, 10)  # the values of an SVM's C from which a control chooses
# Regularised controls are never quite sure. A probe that only repeats a perfect one must not gain by that.
LEAST_LOSS = -np.log(0.95)

Outputs = Float[np.ndarray, "row class"]
SharedControls = dict[str, list[Sequence[Block]]]  # by name, a control's blocks on each side
FittedControls = dict[str, Scores]  # one trial's controls by name, with `joint` as the last


def quality(
    scores: Float[np.ndarray, "... row class"], y: np.ndarray, weights: Float[np.ndarray, "... row"]
) -> Float[np.ndarray, "..."]:
    """Returns what chooses among hook points or classifiers: AUROC, or minus the squared error."""
    if scores.shape[-1] > 1:
        return auroc(scores, y, weights)
    return -((scores[..., 0] - y) ** 2 * weights).sum(-1) / weights.sum(-1)


def merits(task: Task, trial: Trial, scores: Scores) -> Float[np.ndarray, " fold"]:
    """Returns a classifier's `quality` in each fold, which that fold's training rows alone decide."""
    return quality(scores.inner, task.source.y, np.array([fold.choosing for fold in trial.folds]))


def control_features(task: Task) -> SharedControls:
    """Returns the features of the controls that a task's source and target both have."""
    sides = [] if task.source is task.target else [task.source.controls()]
    sides.append(task.target.controls())
    return {
        name: [side[name] for side in sides]
        for name in sides[-1]
        if name in sides[0] and [b.shape[1] for b in sides[0][name]] == [b.shape[1] for b in sides[-1][name]]
    }


def fit_controls(task: Task, shared: SharedControls) -> list[FittedControls]:
    """Returns each trial's controls. They are fitted and tuned on the same rows as the probe is."""
    smooth = {name: narrowed(as_matrix(blocks, stepped=False)) for name, blocks in shared.items()}
    stepped = {name: as_matrix(blocks, stepped=True) for name, blocks in shared.items()}
    if len(shared) > 1:
        smooth[_POOLED] = narrowed(np.hstack(list(smooth.values())))
        stepped[_POOLED] = sparse.hstack(list(stepped.values()), "csr")
    fitted = []
    for trial in task.trials:
        single = {name: _fit_control(task, trial, smooth[name], stepped[name]) for name in smooth}
        fitted.append(single | {JOINT: Scores(joined(task, trial, single.values()), np.zeros(0))})
    return fitted


def joined(task: Task, trial: Trial, members: Iterable[Scores]) -> Outputs:
    """Returns what `members` say together on the test rows. Without any, that is the classes' shares."""
    members, width, by_fold = list(members), len(task.target.classes) or 1, []
    tested = np.reshape([member.tested for member in members], (-1, len(task.target.y), width))
    for number, fold in enumerate(trial.folds):
        held = np.flatnonzero(fold.weights)
        inner = np.reshape([member.inner[number, held] for member in members], (-1, len(held), width))
        by_fold.append(combine(inner.astype(float), task.source.y[held], fold.weights[held], tested))
    return trial.stitched(by_fold)


def with_probe(task: Task, trial: Trial, controls: FittedControls, probe: Scores) -> Outputs:
    """Returns what `joint` would say if the probe were one of its members."""
    return joined(task, trial, [*(scores for name, scores in controls.items() if name != JOINT), probe])


def reported(controls: FittedControls) -> dict[str, Outputs]:
    """Returns the test scores of each single control, and of `joint` if there is any."""
    return {name: said.tested for name, said in controls.items() if name != _POOLED and len(controls) > 1}


def control_scores(
    controls: Controls, y: np.ndarray, groups: Sequence[str], tested: Bool[np.ndarray, " row"], seed: int
) -> dict[str, Outputs]:
    """Fits controls to two classes, without a probe or weights. Returns their scores on the `tested` rows."""
    rows = ProbeRows(None, "", np.arange(len(y)), ("0", "1"), y, np.array(groups), lambda: controls, False)  # type: ignore[arg-type]
    task = make_task("", "", replace(rows, only_tests=tested), Protocol(min_rows_per_class=10), seed)
    fitted = fit_controls(task, control_features(task))[0]
    return {name: scores[tested] for name, scores in reported(fitted).items()}


def gains(alone: Outputs, with_probe: Outputs, y: np.ndarray) -> Float[np.ndarray, " row"]:
    """Returns how far the probe lowers each row's loss. A squared error is a share of the variance of `y`."""
    if alone.shape[1] == 1:
        return (losses(alone, y) - losses(with_probe, y)) / (y.var() or 1.0)
    return losses(alone, y).clip(min=LEAST_LOSS) - losses(with_probe, y).clip(min=LEAST_LOSS)


def _fit_control(task: Task, trial: Trial, smooth: np.ndarray, stepped: sparse.csr_matrix) -> Scores:
    """Fits one control. Its two matrices hold the source's rows and then, if they differ, the target's."""
    n_source, n_target = len(task.source.y), len(task.target.y)
    candidates = [
        trial.scores(said[:, :n_source], said[:, -n_target:])
        for said in _candidates(trial.problems, torch.from_numpy(smooth), stepped)
    ]
    if task.chooses_by_test:
        y = task.target.y[trial.test]
        merit = [[quality(found.tested[trial.test], y, trial.test_weights)] for found in candidates]
    else:
        merit = [list(merits(task, trial, found)) for found in candidates]
    return trial.picked([candidates[best] for best in np.argmax(merit, axis=0)])


@one_thread()
@sklearn.config_context(assume_finite=True, skip_parameter_validation=True)  # most of a small fit's time
def _candidates(
    problems: list[Problem], smooth: torch.Tensor, stepped: sparse.csr_matrix
) -> Float[np.ndarray, "candidate fit row class"]:
    """Returns the scores of the classifiers from which a control is chosen.

    The last is sparse. It finds the single telling word or step that a dense fit would spread thin.
    """
    if problems[0].n_classes:  # weighing every row C times as much is the same as setting C
        scaled = [replace(p, weights=C * p.weights) for C in _STRENGTHS for p in problems]  # type: ignore[arg-type, operator]
        dense = fit_linear(smooth, scaled, "svm", 1.0, ROUGH_TOLERANCE)
        estimator = LinearSVC(penalty="l1", random_state=0, tol=ROUGH_TOLERANCE, max_iter=200)
    else:
        dense = list(Fitter()(smooth, problems))  # type: ignore[arg-type]
        estimator = Lasso(0.002 * (problems[0].y.std() or 1.0), max_iter=300)
    with warnings.catch_warnings():
        # An unfinished fit ranks the rows as well. Our solver's warnings in other threads must still show.
        warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn")
        thin = [FittedEstimator.fit(estimator, stepped, problem) for problem in problems]
    said = np.concatenate([scores_of(dense, smooth), scores_of(thin, stepped)])
    return said.reshape(-1, len(problems), *said.shape[1:])
