"""Joins several classifiers' scores into one prediction (stacking).

No input gets a negative weight. Scores from other folds can point the wrong way by construction, since a
fold that holds more of a class leaves less of it to the rest. A negative weight would make a gain of that.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import Bounds, minimize
from scipy.special import expit, log_expit, log_softmax

Inputs = Float[np.ndarray, "input row class"]

PENALTY = 0.3  # on the squared weights of standardised inputs


def fit_nonnegative(
    inputs: Float[np.ndarray, "row input"], y: Bool[np.ndarray, " row"], weights: np.ndarray | None = None
) -> tuple[Float[np.ndarray, " input"], float]:
    """Fits `inputs @ weight + shift` to the log-odds of a boolean `y`, or else to its values.

    Returns the weight, of which no part is negative, and the shift. `weights` are those of the rows.
    """
    centre, spread = inputs.mean(0), inputs.std(0).clip(min=1e-9)
    scaled, given = np.c_[(inputs - centre) / spread, np.ones(len(y))], 1.0 if weights is None else weights
    is_input = np.arange(scaled.shape[1]) < len(centre)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        said = scaled @ point
        if y.dtype == bool:
            loss, slope = np.logaddexp(0, said) - y * said, expit(said) - y
        else:
            loss, slope = (said - y) ** 2 / 2, said - y
        pull = PENALTY * point * is_input
        return np.sum(given * loss) + pull @ point / 2, (given * slope) @ scaled + pull

    bounds = Bounds(np.where(is_input, 0, -np.inf))
    *weight, shift = minimize(
        objective, np.zeros(len(is_input)), jac=True, method="L-BFGS-B", bounds=bounds
    ).x
    return weight / spread, shift - centre @ (weight / spread)


def combine(
    training: Inputs, y: np.ndarray, weights: np.ndarray, inputs: Inputs
) -> Float[np.ndarray, "row class"]:
    """Fits the `training` scores to `y`, and returns the log-probabilities that this gives for `inputs`.

    Each class is fitted against the rest. A continuous target has one column, and gives predicted values.
    """
    width = inputs.shape[2]

    def output(k: int) -> Float[np.ndarray, " row"]:
        weight, shift = fit_nonnegative(training[..., k].T, y == k if width > 1 else y, weights)
        return weight @ inputs[..., k] + shift

    outputs = np.outer(output(1), [-1, 1]) if width == 2 else np.stack(list(map(output, range(width))), 1)
    return outputs if width == 1 else log_softmax(log_expit(outputs), axis=1)


def losses(outputs: Float[np.ndarray, "row class"], y: np.ndarray) -> Float[np.ndarray, " row"]:
    """Returns each row's log-loss under the outputs of `combine`, or its squared error."""
    return (outputs[:, 0] - y) ** 2 if outputs.shape[1] == 1 else -outputs[np.arange(len(y)), y]
