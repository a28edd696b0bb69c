from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestCentroid
from sklearn.svm import LinearSVC

from probes.fitting.combiner import fit_nonnegative
from probes.fitting.linear import Fitter, Problem, unit_rows
from probes.fitting.losses import SquaredHinge
from probes.fitting.solver import solve
from probes.stats import auroc, interval, resample_weights, resampled_mean


def problems_on(n_rows, width):
    """Rows with a large common direction, as activations have, and subsets with unequal classes."""
    rng = np.random.default_rng(0)
    y = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    x = 3 * rng.normal(size=width) + 0.4 * rng.normal(size=(3, width))[y] + rng.normal(size=(n_rows, width))
    subsets = [np.flatnonzero(rng.random(n_rows) < 0.7) for _ in range(2)] + [np.flatnonzero(y < 2)]
    problems = [Problem(rows, y[rows], y[rows].max() + 1) for rows in subsets]
    weighted = [replace(problem, weights=rng.uniform(0.1, 2, len(problem.y))) for problem in problems[1:]]
    return unit_rows(torch.tensor(x)), problems + weighted


@pytest.mark.parametrize("shape", [(90, 300), (600, 20), (40, 2)])
@pytest.mark.parametrize("C", [1.0, 50.0])
@pytest.mark.parametrize("kind", ["svm", "logistic"])
def test_weights_and_scores_are_scikit_learns(kind, C, shape):
    x, problems = problems_on(*shape)
    for fit, problem in zip(Fitter(kind, "torch", C)(x, problems), problems, strict=True):
        reference = (LinearSVC if kind == "svm" else LogisticRegression)(C=C, tol=1e-10, max_iter=10**6)
        reference.fit(x[problem.rows].double().numpy(), problem.y, problem.weights)
        assert np.linalg.norm(fit.weight.numpy() - reference.coef_) < 2e-3 * max(
            1, np.linalg.norm(reference.coef_)
        )
        expected = reference.decision_function(x.numpy()).reshape(len(x), -1)
        np.testing.assert_allclose(x @ fit.weight.T + fit.bias, expected, atol=5e-3)


def test_difference_of_means_is_the_nearest_centroid():
    x, problems = problems_on(200, 10)
    for problem in problems:
        copies = (
            np.ones(len(problem.y), int) if problem.weights is None else np.ceil(problem.weights).astype(int)
        )
        [fit] = Fitter("means")(x, [replace(problem, weights=copies)])
        expected = NearestCentroid().fit(x[problem.rows.repeat(copies)], problem.y.repeat(copies)).predict(x)
        assert fit.scores(x).argmax(1).tolist() == expected.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["svm", "logistic"])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_identical_rows_give_the_commonest_class(kind, value):
    x, y = unit_rows(torch.full((90, 70), value)), np.arange(90) % 4 % 3
    [fit] = Fitter(kind)(x, [Problem(np.arange(90), y, 3)])
    assert fit.scores(x).argmax(1).tolist() == [0] * 90


def test_it_warns_when_it_has_not_converged():
    x, _ = problems_on(90, 300)
    with pytest.warns(ConvergenceWarning, match="1 of 1"):
        solve(x, SquaredHinge(x[None, None, :, 0].sub(x[:, 0].median()).sign()), 1.0, max_iterations=1)


@pytest.mark.filterwarnings("error")
def test_the_solver_keeps_full_precision_where_rough_matmuls_are_allowed():
    """On a GPU "medium" allows TF32, and on a CPU that has it, bfloat16."""
    x, problems = problems_on(300, 200)
    exact, seen = Fitter()(x, problems), set()

    class Watched(SquaredHinge):
        def slope(self, scores):
            seen.add(torch.get_float32_matmul_precision())
            return super().slope(scores)

    torch.set_float32_matmul_precision("medium")
    try:
        found = Fitter()(x, problems)
        solve(x, Watched(x[None, None, :, 0].sign()), 1.0)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {"highest"}
    assert all(torch.equal(a.weight, b.weight) for a, b in zip(found, exact, strict=True))


def test_auroc_is_scikit_learns_with_ties():
    rng = np.random.default_rng(0)
    y, scores = rng.integers(3, size=80), rng.integers(5, size=(80, 3))
    assert auroc(scores, y) == pytest.approx(roc_auc_score(np.eye(3)[y], scores))


def test_the_bootstrap_resamples_questions_not_seeds_or_copies():
    right, rows = np.float32(np.arange(400) % 2), np.arange(400)

    def width(groups, seeds):
        low, high = interval(resampled_mean([right] * seeds, [resample_weights(groups, 0)] * seeds))
        return high - low

    binomial = 2 * 1.96 * 0.5 / 20
    assert width(rows, 1) == pytest.approx(binomial, rel=0.1)
    assert width(rows, 3) == pytest.approx(binomial, rel=0.1)
    assert width(rows % 100, 1) == pytest.approx(2 * binomial, rel=0.1)


def test_an_input_that_points_the_wrong_way_gets_no_weight():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(20_000, 3)) * [1, 10, 1] + [0, 5, 0]
    y = inputs[:, 0] + 0.2 * inputs[:, 1] - 2 + rng.logistic(size=20_000) > 0
    inputs[:, 2] -= 2 * y
    weight, shift = fit_nonnegative(inputs, y)
    assert [*weight, shift] == pytest.approx([1, 0.2, 0, -2], rel=0.1)
