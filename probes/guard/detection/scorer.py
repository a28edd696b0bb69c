"""`Scorer`: the model's own confidence, corrected by a linear reading of its state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import expit

from probes.guard.detection.readings import Reading
from wack_lens.errors import WackError

POSITIONS = ("pre", "post")
RIGHT, KNOWN = 0, 1  # a scorer's outputs: that the answer is right, and that the model knows if it is not

Probabilities = Float[np.ndarray, "row class"]  # of correct, hk_plus and hk_minus


@dataclass(frozen=True)
class Scorer:
    position: str
    hook_names: tuple[str, ...]
    state_weight: Float[np.ndarray, "output hook d_model"]
    signal_weight: Float[np.ndarray, "output signal"]
    bias: Float[np.ndarray, " output"]

    def log_odds(self, readings: Sequence[Reading]) -> Float[np.ndarray, "row output"]:
        states = unit_states(readings, self.position, self.hook_names)
        from_state = np.einsum("rhd,ohd->ro", states, self.state_weight)
        return from_state + signals(readings, self.position) @ self.signal_weight.T + self.bias

    def probabilities(self, readings: Sequence[Reading]) -> Probabilities:
        right, known = expit(self.log_odds(readings)).T
        if self.position == "post":
            right = right * [bool(reading.mean) for reading in readings]  # no answer is a wrong one
        return np.c_[right, (1 - right) * known, (1 - right) * (1 - known)]

    def rescaled(self, scale: float, shift: float) -> "Scorer":
        """With other log-odds of being right, which rank answers as before."""
        scales = np.array([scale, 1.0])
        return replace(
            self,
            state_weight=self.state_weight * scales[:, None, None],
            signal_weight=self.signal_weight * scales[:, None],
            bias=self.bias * scales + [shift, 0.0],
        )


def signals(readings: Sequence[Reading], position: str) -> Float[np.ndarray, "row signal"]:
    """The model's confidence, higher for a surer answer: a log-probability, and the negative entropy."""
    logprobs = np.array([r.logprob if position == "post" else r.top_logprob for r in readings])
    # Log-odds of being right are about linear in this, from the surest answers to the longest guesses.
    return np.c_[-np.log(0.05 - logprobs.clip(max=0)), [-reading.entropy for reading in readings]]


def unit_states(
    readings: Sequence[Reading], position: str, hook_names: Sequence[str]
) -> Float[np.ndarray, "row hook d_model"]:
    """After the answer it is the mean over the answer's tokens, which transfers better than the last."""

    def state(reading: Reading, name: str) -> torch.Tensor:
        return ((position == "post" and reading.mean) or reading.before)[name]

    states = torch.stack([torch.stack([state(reading, name) for name in hook_names]) for reading in readings])
    check_finite(states, hook_names[0])
    return torch.nn.functional.normalize(states, dim=-1).numpy()


def check_finite(states: torch.Tensor, hook_name: str) -> None:
    if not states.isfinite().all():
        raise WackError(f"{hook_name} is NaN or infinite; load the model in bfloat16 or float32.")


def expects_hk_plus(probabilities: Probabilities) -> np.ndarray:
    """Whether HK+ is likelier than correct: the gate of a steering or a repair."""
    return probabilities[:, 1] > probabilities[:, 0]
