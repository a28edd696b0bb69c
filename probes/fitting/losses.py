"""The solver's losses. Each gives its slope at given scores, and its curvature along a direction.

A loss is made from signed weights: a row's weight, positive for the output of the row's own class and
negative for the others. A weight of 0 leaves the row out of that problem.
"""

from abc import ABC, abstractmethod

import torch
from jaxtyping import Float
from torch import Tensor

Scores = Float[Tensor, "problem output row"]
PerProblem = Float[Tensor, "problem 1 1"]


def total(values: Tensor) -> PerProblem:
    """Returns each problem's sum."""
    return values.sum((1, 2), keepdim=True)


class Loss(ABC):
    penalise_bias = False

    def __init__(self, signed_weights: Scores) -> None:
        self.signs, self.weights = signed_weights.sign(), signed_weights.abs()

    @abstractmethod
    def slope(self, scores: Scores) -> tuple[Scores, Scores]:
        """Returns the first derivatives, and the diagonal of the second."""

    def bend(self, scores: Scores, diagonal: Scores, change: Scores) -> PerProblem:
        """Returns the second derivative along `change`."""
        return total(diagonal * change * change)


class SquaredHinge(Loss):
    """The loss of scikit-learn's LinearSVC."""

    penalise_bias = True  # liblinear treats the bias as one more feature

    def slope(self, scores: Scores) -> tuple[Scores, Scores]:
        shortfall = (1 - self.signs * scores).relu_()
        active = shortfall.sign() * self.weights * 2
        return -active * shortfall * self.signs, active


class Logistic(Loss):
    """The loss of scikit-learn's LogisticRegression, for two classes."""

    def slope(self, scores: Scores) -> tuple[Scores, Scores]:
        miss = torch.sigmoid(-self.signs * scores)
        return -self.weights * self.signs * miss, self.weights * miss * (1 - miss)


class Multinomial(Loss):
    """The loss of scikit-learn's LogisticRegression, for three classes or more."""

    def slope(self, scores: Scores) -> tuple[Scores, Scores]:
        chance = scores.softmax(1)
        return self.weights * (chance - self.signs.clamp(min=0)), self.weights * chance * (1 - chance)

    def bend(self, scores: Scores, diagonal: Scores, change: Scores) -> PerProblem:
        chance = scores.softmax(1)
        centred = change - (chance * change).sum(1, keepdim=True)
        return total(self.weights * chance * centred * centred)
