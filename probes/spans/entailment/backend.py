"""`EntailmentBackend`: a small network on a frozen entailment model."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from torch import Tensor, nn

from probes.spans.descriptions import Descriptions
from probes.spans.entailment import ensemble
from probes.spans.entailment.encoder import Encoder
from probes.spans.entailment.features import ClaimsReading, read_claims
from probes.spans.entailment.network import Network
from probes.spans.fit import Fit
from probes.spans.labels import Case, Label
from taxonomy import Sample
from wack_lens.errors import WackError

NAME = "entailment"
DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
DEPTHS = (1 / 2, 5 / 6, 1)  # of the layers that are read by default


class EntailmentBackend:
    def __init__(
        self, encoder: Encoder, layers: Sequence[int] | None = None, window: int | None = None
    ) -> None:
        depth = encoder.n_layers
        if outside := [layer for layer in layers or () if not -depth <= layer < depth]:
            raise WackError(f"{encoder.name} has layers 0 to {depth - 1}, and no layer {outside[0]}.")
        if window is not None:
            raise WackError("The entailment back end picks its passages itself, so it takes no window.")
        self.encoder, self._descriptions = encoder, Descriptions(device=encoder.device)
        wanted = layers or [max(1, round(share * depth)) - 1 for share in DEPTHS]
        self.layers = sorted({int(layer) % depth for layer in wanted})

    @property
    def settings(self) -> dict[str, Any]:
        return {"backend": NAME, "model": self.encoder.identity, "layers": self.layers}

    def check_model(self, made_with: Mapping[str, Any], what: str) -> None:
        if made_with["weights"] != self.encoder.identity["weights"]:
            raise WackError(
                f"{what} was made for {made_with['name']}, and the weights of {self.encoder.name} "
                "are another model's."
            )

    def read(
        self, samples: Sequence[Sample], folder: Path | None = None, progress: bool = False
    ) -> AbstractContextManager[list[ClaimsReading]]:
        return nullcontext(read_claims(self.encoder, samples, self.layers, folder, progress))

    def fit(self, readings: Sequence[ClaimsReading], seed: int, device: str | None = None) -> Fit:
        return ensemble.fit(readings, seed, device)

    def restore(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> ensemble.Ensemble:
        members = nn.ModuleList(Network(*shape) for shape in header["networks"])
        members.load_state_dict(tensors)
        return ensemble.Ensemble(members.eval())

    def affinities(
        self, labels: Sequence[Label], cases: Sequence[Case]
    ) -> Float[np.ndarray, "case label category"]:
        """An entailment model matches descriptions with spans far worse than an embedding model does."""
        return self._descriptions.affinities(labels, cases)
