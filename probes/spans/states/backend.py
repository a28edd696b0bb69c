"""`StatesBackend`: linear probes on a causal language model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from probes.spans.answers import Answers, EncodedAnswer, PerWord, Tensors
from probes.spans.backend import Backend, Batch
from probes.spans.labels import Affinities, AnswerSpan, UserLabel
from probes.spans.states import features, probes
from probes.spans.tagger import Tagger
from wack_lens.engine.core import Engine
from wack_lens.engine.tracing import LIKELIHOOD
from wack_lens.errors import WackError
from wack_lens.models.identity import model_key
from wack_lens.models.loading import load_model
from wack_lens.workers import as_workers

DEPTHS = (0.3, 0.5, 0.7, 0.9)  # of the layers that validation chooses among by default


class StatesBackend(Backend):
    """`model` is a loaded language model or its workers, or a name or folder to load with `load_options`."""

    baseline = "token log-probability"

    def __init__(
        self, model: Any, layers: Sequence[int] | None = None, window: int | None = None, **load_options: Any
    ) -> None:
        if model is None:
            raise WackError("The states back end needs a language model.")
        self.device, is_name = load_options.get("device"), isinstance(model, str | os.PathLike)
        self.workers = as_workers(load_model(model, **load_options) if is_name else model)
        self.workers.call(lambda engine, _: engine.adapter.hook_names("resid_post", layers), None)  # a check
        identity, depth = self.workers.identity, self.workers.identity["n_layers"]
        layers = sorted({layer % depth for layer in layers or (int(share * depth) for share in DEPTHS)})
        self.settings = {"backend": "states", "model": identity, "layers": layers, "window": window}
        self.model_key = model_key(identity)

    def compute(self, batches: Sequence[Batch]) -> Iterator[dict[str, Tensors]]:
        work = partial(features.compute, layers=self.settings["layers"], window=self.settings["window"])
        return self.workers.map(work, batches)

    def fit(self, answers: Answers, seed: int) -> Tagger:
        return probes.fit(answers, seed, self.device)

    def restore(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> probes.WordProbes:
        return probes.WordProbes(dict(tensors), header["blocks"])

    def baseline_scores(self, answer: EncodedAnswer) -> PerWord:
        return -answer.features()[LIKELIHOOD][..., 0].amax(0).numpy()

    def affinities(self, labels: Sequence[UserLabel], spans: Sequence[AnswerSpan]) -> Affinities:
        """Returns the model's log-probability of each span, behind each label's description and examples.

        Scoring the span, not the label, needs no correction for names that are likelier than others.
        """
        pairs = [(_prompt(label), span.text) for span in spans for label in labels]
        return np.reshape(self.workers.each(_log_probabilities, pairs), (len(spans), len(labels), 1))


def _prompt(label: UserLabel) -> str:
    lines = "".join(f'- "{text}"\n' for text in label.examples)
    kind = f'Errors of the kind "{label.name}": {label.description}.'
    return f'{kind}\nExcerpts with such an error:\n{lines}- "'


def _log_probabilities(engine: Engine, pairs: list[tuple[str, str]]) -> list[float]:
    prompts = engine.tokens.encode([prompt for prompt, _ in pairs])
    texts = engine.tokens.plain([f'{text}"' for _, text in pairs])
    sequences = [prompt + text for prompt, text in zip(prompts, texts, strict=True)]
    return list(map(sum, engine.score(sequences, list(map(len, prompts)))))
