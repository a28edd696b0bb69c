"""Joins several classifiers' scores into one prediction (stacking), with scikit-learn.

No input gets a negative weight. Scores from other folds can point the wrong way by construction, since a
fold that holds more of a class leaves less of it to the rest. A negative weight would make a gain of that.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax
from sklearn.linear_model import LogisticRegression, Ridge

Inputs = Float[np.ndarray, "input row class"]

PENALTY = 0.3  # on the squared weights of standardised inputs


def fit_nonnegative(
    inputs: Float[np.ndarray, "row input"], y: Bool[np.ndarray, " row"], weights: np.ndarray | None = None
) -> tuple[Float[np.ndarray, " input"], float]:
    """Fits `inputs @ weight + shift` to the log-odds of a boolean `y`, or else to its values.

    Returns the weight, of which no part is negative, and the shift. `weights` are those of the rows.
    """
    centre, spread = inputs.mean(0), inputs.std(0).clip(min=1e-9)
    # A column of zeros changes nothing, and lets scikit-learn fit the shift where there is no input.
    scaled = np.pad((inputs - centre) / spread, ((0, 0), (0, 1)))
    model = LogisticRegression(C=1 / PENALTY) if y.dtype == bool else Ridge(PENALTY)
    while ((weight := model.fit(scaled, y, weights).coef_.ravel()) < -1e-9).any():
        scaled[:, weight.argmin()] = 0  # fit again without the input that points most the wrong way
    weight = weight[:-1].clip(min=0) / spread
    return weight, np.sum(model.intercept_) - centre @ weight


def combine(
    training: Inputs, y: np.ndarray, weights: np.ndarray, inputs: Inputs
) -> Float[np.ndarray, "row class"]:
    """Fits the `training` scores to `y`, and returns the log-probabilities that this gives for `inputs`.

    Each class is fitted against the rest. A continuous target has one column, and gives predicted values.
    """
    width = inputs.shape[2]
    fits = [fit_nonnegative(training[..., k].T, y == k if width > 1 else y, weights) for k in range(width)]
    outputs = np.stack([weight @ inputs[..., k] + shift for k, (weight, shift) in enumerate(fits)], 1)
    return outputs if width == 1 else log_softmax(log_expit(outputs), axis=1)


@dataclass(frozen=True)
class Combiner:
    """A weight for each input and class, and a shift for each class. A continuous target has one column.

    No weight is negative. Where classes are balanced within a stratum, a score from other folds points the
    wrong way by construction, and a negative weight would turn that into a false gain.
    """

    weight: Float[np.ndarray, "input 1 class"]
    shift: Float[np.ndarray, " class"]

    @classmethod
    def fit(cls, inputs: Inputs, y: np.ndarray) -> "Combiner":
        n_inputs, n_rows, width = inputs.shape
        target = y[:, None] if width == 1 else np.eye(width)[y]
        unit = (y.std() or 1.0) if width == 1 else 1.0
        spread = inputs.std(1, keepdims=True).mean(2, keepdims=True).clip(min=1e-9) / unit
        centre = inputs.mean(1, keepdims=True)
        scaled = (inputs - centre) / spread

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            weight, shift = values[:-width].reshape(n_inputs, 1, width), values[-width:] * unit
            found = cls(weight, shift)
            outputs = found.outputs(scaled)
            slope = (outputs - target) / unit**2 if width == 1 else np.exp(outputs) - target
            gradient = np.append((slope * scaled).sum(1) + 0.3 * weight[:, 0], slope.sum(0) * unit)
            total = losses(outputs, y).sum() / (2 * unit**2 if width == 1 else 1) + 0.15 * np.sum(weight**2)
            return total / n_rows, gradient / n_rows

        bounds = [(0, None)] * (n_inputs * width) + [(None, None)] * width
        best = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
        weight = best[:-width].reshape(n_inputs, 1, width) / spread
        return cls(weight, best[-width:] * unit - (weight * centre).sum(0)[0])

    def outputs(self, inputs: Inputs) -> Float[np.ndarray, "row class"]:
        """Log-probabilities, or the predicted value."""
        total = (self.weight * inputs).sum(0) + self.shift
        return total if total.shape[1] == 1 else log_softmax(total, axis=1)


def losses(outputs: Float[np.ndarray, "row class"], y: np.ndarray) -> Float[np.ndarray, " row"]:
    """Returns each row's log-loss under the outputs of `combine`, or its squared error."""
    return (outputs[:, 0] - y) ** 2 if outputs.shape[1] == 1 else -outputs[np.arange(len(y)), y]
