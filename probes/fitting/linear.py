"""Fitting a classifier to several subsets of the same rows, with our solver or with scikit-learn."""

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
from torch import Tensor

from probes.fitting.losses import Logistic, Multinomial, SquaredHinge
from probes.fitting.solver import TOLERANCE, solve
from wack_lens.errors import WackError

CLASSIFIERS = ("svm", "logistic", "means")
RIDGE_PENALTIES = np.logspace(-5, 2, 8)


def unit_rows(states: Float[Tensor, "row ..."]) -> Float[Tensor, "row feature"]:
    """Every probe's input: each state flattened and scaled to length 1."""
    return torch.nn.functional.normalize(states.flatten(1).float(), dim=1)


@dataclass(frozen=True)
class Problem:
    rows: Int[np.ndarray, " used"]
    y: Int[np.ndarray, " used"]
    n_classes: int  # 0 for a continuous target


@dataclass(frozen=True)
class Linear:
    """With two classes there is one output, and it is positive for the second."""

    weight: Float[Tensor, "output feature"]
    bias: Float[Tensor, " output"]
    continuous: bool = False

    def scores(self, rows: Float[Tensor, "row feature"]) -> Float[Tensor, "row class"]:
        """For a logistic fit, their softmax is the classes' probabilities."""
        outputs = torch.nn.functional.linear(rows, self.weight.to(rows), self.bias.to(rows))
        return outputs if self.continuous else per_class(outputs)


def per_class(scores: Float[Tensor, "row output"]) -> Float[Tensor, "row class"]:
    return torch.cat([-scores, scores], 1) / 2 if scores.shape[1] == 1 else scores


@dataclass(frozen=True)
class Fitted:
    """Any scikit-learn classifier, behind the same `scores`."""

    estimator: Any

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


@dataclass(frozen=True)
class Fitter:
    classifier: Any = "svm"  # one of CLASSIFIERS, or a scikit-learn classifier
    solver: str = "torch"
    C: float = 1.0

    def __post_init__(self) -> None:
        given = self.classifier
        is_estimator = hasattr(given, "fit") and (is_classifier(given) or is_regressor(given))
        if not (is_estimator or (isinstance(given, str) and given in CLASSIFIERS)):
            raise WackError(f"classifier is {', '.join(CLASSIFIERS)} or a scikit-learn one, not {given!r}.")
        if self.solver not in ("torch", "sklearn"):
            raise WackError(f"solver is 'torch' or 'sklearn', not {self.solver!r}.")

    def __call__(
        self, rows: Float[Tensor, "row feature"], problems: Sequence[Problem]
    ) -> list[Linear | Fitted]:
        if not isinstance(self.classifier, str):
            if is_regressor(self.classifier) == bool(problems[0].n_classes):
                raise WackError("Classes need a scikit-learn classifier, and continuous targets a regressor.")
            return [Fitted(clone(self.classifier).fit(rows[p.rows].cpu().numpy(), p.y)) for p in problems]
        if not problems[0].n_classes:
            return [_ridge(rows, problem) for problem in problems]
        if self.classifier == "means":
            return [_nearest_mean(rows, problem) for problem in problems]
        if self.solver == "sklearn":
            return [self._reference(rows, problem) for problem in problems]
        return list(fit_linear(rows, problems, self.classifier, self.C))

    def _reference(self, rows: Tensor, problem: Problem) -> Linear:
        if self.classifier == "svm":
            estimator = LinearSVC(C=self.C, random_state=0, max_iter=100_000)
        else:
            estimator = LogisticRegression(C=self.C, tol=1e-7, max_iter=10_000)
        estimator.fit(rows[problem.rows].cpu().double().numpy(), problem.y)
        return Linear(torch.tensor(estimator.coef_).float(), torch.tensor(estimator.intercept_).float())


def fit_linear(
    rows: Float[Tensor, "row feature"],
    problems: Sequence[Problem],
    kind: str,
    C: float,
    tolerance: float = TOLERANCE,
) -> list[Linear]:
    """scikit-learn's LinearSVC ("svm") or LogisticRegression ("logistic") for each problem."""
    padded = torch.nn.functional.pad(rows, (0, 1), value=1)
    signs = [_signs(problem, len(rows)).to(rows.device) for problem in problems]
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


def _signs(problem: Problem, n_rows: int) -> Float[Tensor, "output row"]:
    signs = np.zeros((problem.n_classes, n_rows), dtype=np.float32)
    signs[:, problem.rows] = -1
    signs[problem.y, problem.rows] = 1
    return torch.from_numpy(signs[1:] if problem.n_classes == 2 else signs)


def _ridge(rows: Tensor, problem: Problem) -> Linear:
    """The penalty is chosen by leaving out one training row at a time."""
    found = RidgeCV(RIDGE_PENALTIES).fit(rows[problem.rows].cpu().double().numpy(), problem.y)
    return Linear(torch.tensor(found.coef_[None]).float(), torch.tensor([found.intercept_]).float(), True)


def _nearest_mean(rows: Tensor, problem: Problem) -> Linear:
    means = torch.stack([rows[problem.rows[problem.y == k]].mean(0) for k in range(problem.n_classes)]).cpu()
    centre = means.mean(0)  # subtracted first, as the means differ by far less than their length
    weight = means - centre
    bias = -weight @ centre - weight.square().sum(1) / 2
    return Linear(weight[1:] - weight[:1], bias[1:] - bias[:1]) if len(means) == 2 else Linear(weight, bias)
