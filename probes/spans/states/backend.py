"""`StatesBackend`: linear probes on a causal language model."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from torch import Tensor

from probes.spans.fit import Fit
from probes.spans.labels import Case, Label
from probes.spans.states import probes
from probes.spans.states.features import StatesReading, check_layers, read_groups
from taxonomy import Sample
from wack_lens.engine.core import Engine
from wack_lens.models.identity import check_same_model
from wack_lens.workers import Workers


class StatesBackend:
    def __init__(self, workers: Workers, layers: Sequence[int] | None, window: int | None) -> None:
        self.workers, self.layers, self.window = workers, check_layers(workers, layers), window

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": self.workers.identity, "layers": self.layers, "window": self.window}

    def check_model(self, made_with: Mapping[str, Any], what: str) -> None:
        check_same_model(made_with, self.workers.identity, what)

    def read(
        self, samples: Sequence[Sample], folder: Path | None = None, progress: bool = False
    ) -> AbstractContextManager[list[StatesReading]]:
        return read_groups(self.workers, samples, self.layers, self.window, folder, progress)

    def fit(self, readings: Sequence[StatesReading], seed: int, device: str | None = None) -> Fit:
        return probes.fit(readings, seed, device)

    def restore(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> probes.WordProbes:
        wrong, kind = (
            probes.WordProbe(
                {block: tensors[f"{name}/{block}"] for block in header["blocks"]}, tensors[f"{name}/bias"]
            )
            for name in ("wrong", "kind")
        )
        return probes.WordProbes(wrong, kind)

    def affinities(self, labels: Sequence[Label], cases: Sequence[Case]) -> Float[np.ndarray, "case label 1"]:
        """How readily the model goes on with the span, behind a label's description and examples.

        Scoring the span, not the label, needs no correction for names that are likelier than others.
        """
        pairs = [(_prompt(label), case.text) for case in cases for label in labels]
        distinct = sorted(set(pairs))
        score_of = dict(zip(distinct, self.workers.each(_log_probabilities, distinct), strict=True))
        return np.reshape([score_of[pair] for pair in pairs], (len(cases), len(labels), 1))


def _prompt(label: Label) -> str:
    lines = "".join(f'- "{text}"\n' for text in label.examples)
    return (
        f'Errors of the kind "{label.name}": {label.description}.\nExcerpts with such an error:\n{lines}- "'
    )


def _log_probabilities(engine: Engine, pairs: list[tuple[str, str]]) -> list[float]:
    prompts = engine.tokens.encode([prompt for prompt, _ in pairs])
    texts = engine.tokens.plain([f'{text}"' for _, text in pairs])
    sequences = [prompt + text for prompt, text in zip(prompts, texts, strict=True)]
    return list(map(sum, engine.score(sequences, list(map(len, prompts)))))
