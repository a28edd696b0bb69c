"""`Scorer`: turns features into probabilities. It corrects the model's own confidence by a linear probe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.special import expit

from probes.guard.detection.features import Features
from wack_lens.errors import WackError

POOLED = "*"  # in place of a setting's name: all of them together
POSITIONS = ("pre", "post")  # before the answer, and after it

States = Float[np.ndarray, "row hook d_model"]
Mask = Bool[np.ndarray, " row"]
Probabilities = Float[np.ndarray, "row 4"]  # of correct, hk_plus, hk_minus, and hk_plus if it is wrong


@dataclass(frozen=True)
class Scorer:
    """Has two outputs: the log-odds that the answer is right, and that the model knows it if it is not.

    The second also reads the state over the question, if the scorer has a `question_weight`.
    """

    position: str
    hook_names: tuple[str, ...]
    state_weight: Float[np.ndarray, "output hook d_model"]
    signal_weight: Float[np.ndarray, "output signal"]
    bias: Float[np.ndarray, " output"]
    question_weight: Float[np.ndarray, "hook d_model"] | None = None
    question_centre: Float[np.ndarray, "hook d_model"] | None = None

    def log_odds(self, features: Sequence[Features]) -> Float[np.ndarray, "row output"]:
        states = unit_states(features, self.position, self.hook_names)
        from_state = np.einsum("rhd,ohd->ro", states, self.state_weight)
        for row, seen in enumerate(features):
            if seen.question and self.question_weight is not None:  # an unseen one counts as an average one
                question = unit_states([seen], "question", self.hook_names)[0] - self.question_centre
                from_state[row, 1] += np.vdot(question, self.question_weight)
        return from_state + confidence(features, self.position) @ self.signal_weight.T + self.bias

    def probabilities(self, features: Sequence[Features]) -> Probabilities:
        if not features:
            return np.zeros((0, 4))
        right, known = expit(self.log_odds(features)).T
        if self.position == "post":
            right = right * [bool(row.after) for row in features]  # an empty answer is a wrong one
        return np.c_[right, (1 - right) * known, (1 - right) * (1 - known), known]

    def rescaled(self, scale: float, shift: float) -> "Scorer":
        """Returns a scorer whose log-odds of being right are scaled and shifted. Answers rank as before."""
        scales = np.array([scale, 1.0])
        return replace(
            self,
            state_weight=self.state_weight * scales[:, None, None],
            signal_weight=self.signal_weight * scales[:, None],
            bias=self.bias * scales + [shift, 0.0],
        )


def confidence(features: Sequence[Features], position: str) -> Float[np.ndarray, "row signal"]:
    """Returns two signals that are higher for a surer answer, from its log-probability and the entropy."""
    logprobs = np.array([row.logprob if position == "post" else row.top_logprob for row in features])
    # Log-odds of being right are about linear in this, from the surest answers to the longest guesses.
    return np.c_[-np.log(0.05 - logprobs.clip(max=0)), [-row.entropy for row in features]]


def unit_states(features: Sequence[Features], position: str, hook_names: Sequence[str]) -> States:
    """Returns the states at a position, each scaled to length 1. An empty answer has those before it."""
    chosen = [{"post": row.after, "question": row.question}.get(position) or row.before for row in features]
    states = torch.stack([torch.stack([by_hook[name] for name in hook_names]) for by_hook in chosen])
    if not states.isfinite().all():
        raise WackError(f"{hook_names[0]} is NaN or infinite; load the model in bfloat16 or float32.")
    return torch.nn.functional.normalize(states, dim=-1).numpy()


def expects_hk_plus(probabilities: Probabilities) -> Mask:
    """Returns whether HK+ is likelier than correct. That opens the gate of a steering or a repair."""
    return probabilities[:, 1] > probabilities[:, 0]
