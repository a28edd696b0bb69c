"""What a detector needs of a back end. Evaluation, tuning, storage and the views know no more than this."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float
from torch import Tensor

from probes.spans.entailment import backend as entailment
from probes.spans.entailment.encoder import Encoder
from probes.spans.fit import Fit, Scorer
from probes.spans.labels import Case, Label
from probes.spans.states.backend import StatesBackend
from taxonomy import Sample
from wack_lens.errors import WackError
from wack_lens.models.loading import load_model
from wack_lens.workers import as_workers

STATES, ENTAILMENT = "states", entailment.NAME


class Backend(Protocol):
    @property
    def settings(self) -> dict[str, Any]:
        """All that decides a reading, the `model` among it. It heads a saved detector."""

    def check_model(self, made_with: Mapping[str, Any], what: str) -> None:
        """Refuses a saved `model` setting whose weights are not this model's. Its name may differ."""

    def read(
        self, samples: Sequence[Sample], folder: Path | None = None, progress: bool = False
    ) -> AbstractContextManager[list[Any]]:
        """A `Reading` of each sample: the slow step. With `folder`, it is kept there and resumes."""

    def fit(self, readings: Sequence[Any], seed: int, device: str | None = None) -> Fit:
        """Every choice is made on these readings alone."""

    def restore(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> Scorer:
        """The scorer whose `stored` gave these."""

    def affinities(
        self, labels: Sequence[Label], cases: Sequence[Case]
    ) -> Float[np.ndarray, "case label category"]:
        """How well each label's description and examples suit each span, as a log-probability.

        The last axis is over the taxonomy's categories, for a back end that can tell which one is described.
        """


def open_backend(
    name: str, model: Any, layers: Sequence[int] | None, window: int | None, **load_options: Any
) -> Backend:
    """`model` is loaded already, or is a name or folder to load with `load_options`."""
    is_name = isinstance(model, str | os.PathLike)
    if name == STATES:
        if model is None:
            raise WackError("The states back end needs a language model.")
        return StatesBackend(
            as_workers(load_model(model, **load_options) if is_name else model), layers, window
        )
    if name != ENTAILMENT:
        raise WackError(
            f"There is no back end {name!r}; choose {STATES} or {ENTAILMENT}, or upgrade wack-lens."
        )
    if is_name or model is None:
        model = Encoder(os.fspath(model or entailment.DEFAULT_MODEL), **load_options)
    if not isinstance(model, Encoder):
        raise WackError("The entailment back end takes the name or folder of an entailment model.")
    return entailment.EntailmentBackend(model, layers, window)
