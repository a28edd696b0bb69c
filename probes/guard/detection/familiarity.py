"""Tells whether a prompt resembles those for which a detector was made."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import binom

from probes.guard.detection.features import Features
from probes.guard.detection.scorer import unit_states

NEIGHBOURS = 3
FALSE_ALARMS = 0.04  # the share of prompts like the references that are called unfamiliar, at most
MAX_REFERENCES = 2000

States = Float[np.ndarray, "row d_model"]


@dataclass(frozen=True)
class Familiarity:
    """Holds the states of some reference prompts, and how far each lies from its nearest neighbours.

    A prompt is unfamiliar if its state lies further than that from its own nearest references. Two distances
    count: the angle, which shows another kind of question, and the Euclidean one, another kind of prompt.
    """

    hook_name: str
    centre: Float[np.ndarray, " d_model"]
    spread: Float[np.ndarray, " d_model"]
    references: States
    limits: Float[np.ndarray, " 2"]

    @classmethod
    def fit(cls, features: Sequence[Features]) -> "Familiarity":
        """Reads the middle one of the hook points, where prompts of different kinds lie furthest apart."""
        hook_name = list(features[0].before)[(len(features[0].before) - 1) // 2]
        states = unit_states(features[:MAX_REFERENCES], "pre", [hook_name])[:, 0]
        centre, spread = states.mean(0), states.std(0) + 0.1 * states.std(0).mean() + 1e-9
        references = (states - centre) / spread
        # The rank that a new prompt of the same kind passes with the chosen chance, half for each distance.
        rank = min(len(states) - 1, int(np.ceil((len(states) + 1) * (1 - FALSE_ALARMS / 2))) - 1)
        limits = np.sort(_distances(references, references, skip=1), axis=0)[rank]
        return cls(hook_name, centre, spread, references, limits)

    def is_familiar(self, features: Sequence[Features]) -> Bool[np.ndarray, " row"]:
        states = (unit_states(features, "pre", [self.hook_name])[:, 0] - self.centre) / self.spread
        return np.asarray((_distances(states, self.references) <= self.limits).all(1))


def is_another_kind(familiar: Sequence[bool]) -> bool:
    """Returns whether more of the prompts are unfamiliar than false alarms can explain."""
    return bool(binom.sf(len(familiar) - sum(familiar) - 1, len(familiar), 1.5 * FALSE_ALARMS) < 0.01)


def _distances(states: States, references: States, skip: int = 0) -> Float[np.ndarray, "row 2"]:
    """Returns both mean distances to the nearest references, after passing over the `skip` very nearest."""
    products = states @ references.T
    lengths, others = np.linalg.norm(states, axis=1)[:, None], np.linalg.norm(references, axis=1)
    both = np.stack([-products / (lengths * others + 1e-9), lengths**2 + others**2 - 2 * products], 1)
    return np.sort(both, axis=-1)[..., skip : skip + NEIGHBOURS].mean(-1)
