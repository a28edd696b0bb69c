"""The solver's losses. Each gives its slope at given scores, and its curvature along a direction."""

from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor

Scores = Float[Tensor, "problem output row"]
PerProblem = Float[Tensor, "problem 1 1"]


def total(values: Tensor) -> PerProblem:
    return values.sum((1, 2), keepdim=True)


class Loss(Protocol):
    penalise_bias: bool
    shape: torch.Size

    def slope(self, scores: Scores) -> tuple[Scores, Scores]:
        """The first derivatives, and the diagonal of the second."""

    def bend(self, scores: Scores, diagonal: Scores, change: Scores) -> PerProblem:
        """The second derivative along `change`."""
        return total(diagonal * change * change)


class SquaredHinge(Loss):
    """LinearSVC's. A sign of 0 leaves a row out of a problem."""

    penalise_bias = True  # liblinear treats the bias as one more feature

    def __init__(self, signs: Scores) -> None:
        self._signs, self.shape = signs, signs.shape

    def slope(self, scores: Scores) -> tuple[Scores, Scores]:
        active = (self._signs * scores < 1) * self._signs.abs() * 2
        return active * (scores - self._signs), active


class Logistic(Loss):
    """LogisticRegression's for two classes."""

    penalise_bias = False

    def __init__(self, signs: Scores) -> None:
        self._signs, self.shape = signs, signs.shape

    def slope(self, scores: Scores) -> tuple[Scores, Scores]:
        miss = torch.sigmoid(-self._signs * scores)
        return -self._signs * miss, self._signs.abs() * miss * (1 - miss)


class Multinomial(Loss):
    """LogisticRegression's for three classes or more."""

    penalise_bias = False

    def __init__(self, signs: Scores) -> None:
        self._used, self._true, self.shape = signs.abs(), signs.clamp(min=0), signs.shape

    def slope(self, scores: Scores) -> tuple[Scores, Scores]:
        chance = scores.softmax(1) * self._used
        return chance - self._true, chance * (1 - chance)

    def bend(self, scores: Scores, diagonal: Scores, change: Scores) -> PerProblem:
        chance = scores.softmax(1) * self._used
        centred = change - (chance * change).sum(1, keepdim=True)
        return total(chance * centred * centred)
