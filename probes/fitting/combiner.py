"""Joining several classifiers' scores into one prediction."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import log_softmax

Inputs = Float[np.ndarray, "input row class"]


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
    """Log-loss, or the squared error."""
    return (outputs[:, 0] - y) ** 2 if outputs.shape[1] == 1 else -outputs[np.arange(len(y)), y]
