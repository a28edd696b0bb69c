"""Fits a classifier to several subsets of the same rows, with our solver or with scikit-learn."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.svm import LinearSVC
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from probes.fitting.losses import Logistic, Multinomial, SquaredHinge
from probes.fitting.solver import ROUGH_TOLERANCE, TOLERANCE, solve
from wack_lens.errors import WackError
from wack_lens.models.kernels import matmul
from wack_lens.protocol import Protocol

CLASSIFIERS = ("svm", "logistic", "means")
RIDGE_PENALTIES = np.logspace(-5, 2, 8)
# A feature that varies less than this share of a typical value holds only rounding, which must stay small.
_LEAST_SPREAD = 0.01


def unit_rows(states: Float[Tensor, "row ..."]) -> Float[Tensor, "row feature"]:
    """Returns a probe's input: each state flattened and scaled to length 1."""
    return torch.nn.functional.normalize(states.flatten(1).float(), dim=1)


@dataclass(frozen=True)
class Problem:
    """One fit: the indices of the rows that it uses, their classes or values, and their weights."""

    rows: Int[np.ndarray, " used"]
    y: Int[np.ndarray, " used"]
    n_classes: int  # 0 for a continuous target
    weights: Float[np.ndarray, " used"] | None = None  # by default, 1 for every row


@dataclass(frozen=True)
class Linear:
    """A fitted linear model. With two classes there is one output, and it is positive for the second."""

    weight: Float[Tensor, "output feature"]
    bias: Float[Tensor, " output"]
    continuous: bool = False

    def scores(self, rows: Float[Tensor, "row feature"]) -> Float[Tensor, "row class"]:
        """Returns a score for each class. For a logistic fit, their softmax gives the probabilities."""
        outputs = torch.nn.functional.linear(rows, self.weight.to(rows), self.bias.to(rows))
        return outputs if self.continuous else per_class(outputs)


def per_class(scores: Float[Tensor, "... output"]) -> Float[Tensor, "... class"]:
    """Turns the single output of a fit to two classes into a score for each."""
    return torch.cat([-scores, scores], -1) / 2 if scores.shape[-1] == 1 else scores


@dataclass(frozen=True)
class FittedEstimator:
    """A fitted scikit-learn estimator, with the same `scores` as `Linear`."""

    estimator: Any

    @classmethod
    def fit(cls, estimator: Any, rows: Any, problem: Problem) -> "FittedEstimator":
        """Fits a copy of `estimator`. One that takes no `sample_weight` weighs all its rows alike."""
        weighted = {"sample_weight": problem.weights} if has_fit_parameter(estimator, "sample_weight") else {}
        return cls(clone(estimator).fit(rows[problem.rows], problem.y, **weighted))

    def scores(self, rows: Any) -> Float[Tensor, "row class"]:
        x, estimator = rows.cpu().numpy() if isinstance(rows, Tensor) else rows, self.estimator
        if is_regressor(estimator):
            return torch.from_numpy(estimator.predict(x)).float()[:, None]
        if hasattr(estimator, "decision_function"):
            found = estimator.decision_function(x)
        elif hasattr(estimator, "predict_proba"):
            found = estimator.predict_proba(x)
        else:
            found = estimator.predict(x)[:, None] == estimator.classes_
        return per_class(torch.from_numpy(found).float().reshape(len(found), -1))


def scores_of(fits: Sequence[Linear | FittedEstimator], rows: Any) -> Float[np.ndarray, "fit row class"]:
    """Returns what each of `fits`, which are of one kind and one task, says on all the `rows`."""
    linear = [fit for fit in fits if isinstance(fit, Linear)]
    if not linear:
        return np.array([fit.scores(rows).numpy() for fit in fits])
    weight, bias = torch.cat([fit.weight for fit in linear]), torch.cat([fit.bias for fit in linear])
    outputs = (matmul.linear(rows, weight.to(rows)).cpu() + bias).unflatten(1, (len(fits), -1))
    return (outputs if linear[0].continuous else per_class(outputs)).transpose(0, 1).numpy()


@dataclass(frozen=True)
class Fitter:
    """The kind of probe to fit. Call it with rows and problems to get a fit for each problem."""

    classifier: Any = "svm"  # one of CLASSIFIERS, or a scikit-learn classifier
    solver: str = "torch"
    C: float = 1.0
    standardise: bool = False  # for "svm" and "logistic". The fits still apply to the rows as they are given

    @classmethod
    def of(cls, classifier: Any, solver: str, protocol: Protocol) -> "Fitter":
        return cls(classifier, solver, protocol.C, protocol.standardise)

    def __post_init__(self) -> None:
        given = self.classifier
        is_estimator = hasattr(given, "fit") and (is_classifier(given) or is_regressor(given))
        if not (is_estimator or (isinstance(given, str) and given in CLASSIFIERS)):
            raise WackError(f"classifier is {', '.join(CLASSIFIERS)} or a scikit-learn one, not {given!r}.")
        if self.solver not in ("torch", "sklearn"):
            raise WackError(f"solver is 'torch' or 'sklearn', not {self.solver!r}.")

    def __call__(self, rows: Tensor, problems: Sequence[Problem]) -> Sequence[Linear | FittedEstimator]:
        if not isinstance(self.classifier, str):
            if is_regressor(self.classifier) == bool(problems[0].n_classes):
                raise WackError("Classes need a scikit-learn classifier, and continuous targets a regressor.")
            return [FittedEstimator.fit(self.classifier, rows.cpu().numpy(), problem) for problem in problems]
        if not problems[0].n_classes:  # the penalty is chosen by leaving out one row at a time
            return [_scikit_learn_fit(RidgeCV(RIDGE_PENALTIES), rows, problem) for problem in problems]
        if self.classifier == "means":
            return [_nearest_mean(rows, problem) for problem in problems]
        if not self.standardise:
            return self._penalised(rows, problems, TOLERANCE)
        # All the fits share one scale, so that they can share the solver's passes. It uses no label.
        used, size = rows[np.unique(np.concatenate([problem.rows for problem in problems]))], rows.shape[1]
        centre = used.mean(0)
        spread = ((used - centre).square().mean(0) * size).sqrt().clamp(min=_LEAST_SPREAD)
        # These rows too have a length of about 1.
        fits = self._penalised((rows - centre) / spread, problems, ROUGH_TOLERANCE)
        centre, spread = centre.cpu(), spread.cpu()
        return [Linear(fit.weight / spread, fit.bias - fit.weight @ (centre / spread)) for fit in fits]

    def _penalised(self, rows: Tensor, problems: Sequence[Problem], tolerance: float) -> list[Linear]:
        if self.solver == "torch":
            return fit_linear(rows, problems, self.classifier, self.C, tolerance)
        if self.classifier == "svm":
            estimator = LinearSVC(C=self.C, random_state=0, max_iter=100_000)
        else:
            estimator = LogisticRegression(C=self.C, tol=1e-7, max_iter=10_000)
        return [_scikit_learn_fit(estimator, rows, problem) for problem in problems]


def fit_linear(
    rows: Float[Tensor, "row feature"],
    problems: Sequence[Problem],
    kind: str,
    C: float,
    tolerance: float = TOLERANCE,
) -> list[Linear]:
    """Fits all the problems at once with our solver, on the device that holds `rows`.

    The results are those of scikit-learn's LinearSVC, if `kind` is "svm", or of its LogisticRegression,
    if it is "logistic".
    """
    padded = torch.nn.functional.pad(rows, (0, 1), value=1)
    signs = [_signed_weights(problem, len(rows)).to(rows.device) for problem in problems]
    if kind == "svm":  # one against the rest: every output is a problem of its own
        joint = solve(padded, SquaredHinge(torch.cat(signs)[:, None]), C, tolerance=tolerance)[:, 0]
        solved = dict(enumerate(joint.split(list(map(len, signs)))))
    else:
        alike: dict[int, list[int]] = defaultdict(list)
        for index, outputs_of in enumerate(signs):
            alike[len(outputs_of)].append(index)
        solved = {}
        for outputs, indices in alike.items():
            loss = (Logistic if outputs == 1 else Multinomial)(torch.stack([signs[i] for i in indices]))
            solved.update(zip(indices, solve(padded, loss, C, tolerance=tolerance), strict=True))
    return [Linear(solved[i][:, :-1].cpu(), solved[i][:, -1].cpu()) for i in range(len(problems))]


def _signed_weights(problem: Problem, n_rows: int) -> Float[Tensor, "output row"]:
    signs = np.zeros((problem.n_classes, n_rows), dtype=np.float32)
    signs[:, problem.rows] = -1
    signs[problem.y, problem.rows] = 1
    signs[:, problem.rows] *= 1 if problem.weights is None else problem.weights
    return torch.from_numpy(signs[1:] if problem.n_classes == 2 else signs)


def _scikit_learn_fit(estimator: Any, rows: Tensor, problem: Problem) -> Linear:
    estimator.fit(rows[problem.rows].cpu().double().numpy(), problem.y, problem.weights)
    weight, bias = np.atleast_2d(estimator.coef_), np.atleast_1d(estimator.intercept_)
    return Linear(torch.tensor(weight).float(), torch.tensor(bias).float(), not problem.n_classes)


def _nearest_mean(rows: Tensor, problem: Problem) -> Linear:
    """Returns the classifier that chooses the class whose mean is nearest."""
    members = np.eye(problem.n_classes)[problem.y].T * (1 if problem.weights is None else problem.weights)
    means = torch.from_numpy(members / members.sum(1, keepdims=True)).float() @ rows[problem.rows].cpu()
    centre = means.mean(0)  # subtracted first, as the means differ by far less than their length
    weight = means - centre
    bias = -weight @ centre - weight.square().sum(1) / 2
    return Linear(weight[1:] - weight[:1], bias[1:] - bias[:1]) if len(means) == 2 else Linear(weight, bias)
