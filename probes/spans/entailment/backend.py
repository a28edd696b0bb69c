"""`EntailmentBackend`: small networks on a frozen entailment model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from probes.spans.answers import Answers, EncodedAnswer, PerWord, Tensors, words_of
from probes.spans.backend import Backend, Batch
from probes.spans.entailment import ensemble
from probes.spans.entailment.claims import Claim, claims_of, passages_near, short_answer_fault
from probes.spans.entailment.encoder import EncodedPair, Encoder, Pair
from probes.spans.entailment.ensemble import Network
from probes.spans.labels import DEFAULT_LABEL_MODEL, Affinities, AnswerSpan, UserLabel, embedding_affinities
from probes.spans.tagger import Tagger
from taxonomy import Sample, Span
from wack_lens.errors import WackError
from wack_lens.hashing import digest

DEFAULT_ENCODER = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
DEPTHS = (1 / 2, 5 / 6, 1)  # of the layers that are read by default
CANDIDATES = 3  # passages that may be a contradiction's evidence


class EntailmentBackend(Backend):
    """`model` is an `Encoder`, or a name or folder to load with `load_options`, or None for the default."""

    baseline = "entailment of the sentence"

    def __init__(
        self, model: Any, layers: Sequence[int] | None = None, window: int | None = None, **load_options: Any
    ) -> None:
        if window is not None:
            raise WackError("The entailment back end takes no window; --backend states does.")
        if not isinstance(model, Encoder | str | os.PathLike | None):
            raise WackError("The entailment back end takes the name or folder of an entailment model.")
        if not isinstance(model, Encoder):
            model = Encoder(os.fspath(model or DEFAULT_ENCODER), **load_options)
        depth, self.device = model.n_layers, model.device
        if outside := [layer for layer in layers or () if not -depth <= layer < depth]:
            raise WackError(f"{model.name} has layers 0 to {depth - 1}, and no layer {outside[0]}.")
        wanted = layers or [max(1, round(share * depth)) - 1 for share in DEPTHS]
        self.encoder, layers = model, sorted({int(layer) % depth for layer in wanted})
        self.settings = {"backend": "entailment", "model": model.identity, "layers": layers, "window": None}
        self.model_key = digest(model.identity["weights"], model.identity["dtype"])

    def compute(self, batches: Sequence[Batch]) -> Iterator[dict[str, Tensors]]:
        for batch in batches:
            claims = {name: claims_of(sample, self.encoder.fits) for name, sample in batch.items()}
            pairs = [(claim.premise, claim.hypothesis) for each in claims.values() for claim in each]
            encoded = self.encoder.encode(pairs, self.settings["layers"])
            yield {name: self._features(sample, claims[name], encoded) for name, sample in batch.items()}

    def _features(self, sample: Sample, claims: list[Claim], encoded: Mapping[Pair, EncodedPair]) -> Tensors:
        """Returns `states` and `matches` for each word, as means over its tokens, and the rest by claim."""
        words = words_of(sample)
        results = [encoded[claim.premise, claim.hypothesis] for claim in claims]
        claim_of_word = np.searchsorted([claim.places[-1] for claim in claims], words.start)
        word_bounds = torch.from_numpy(np.c_[words.start, words.end])
        means = []
        for number, (claim, result) in enumerate(zip(claims, results, strict=True)):
            places, bounds = torch.tensor(claim.places), word_bounds[claim_of_word == number]
            first, last = places[result.offsets[:, 0]], places[result.offsets[:, 1] - 1]
            means.append(normalize(((first < bounds[:, 1:]) & (last >= bounds[:, :1])).float(), p=1))
        parts = list(zip(means, results, strict=True))
        return {
            "states": torch.cat([mean @ result.states for mean, result in parts]).bfloat16(),
            "matches": torch.cat([mean @ result.matches for mean, result in parts]),
            "summaries": torch.stack([result.summary for result in results]),
            "verdicts": torch.stack([result.verdict for result in results]),
            "claim_words": torch.tensor(list(map(len, means))),
            "short_answer_fault": torch.tensor([short_answer_fault(self.encoder, sample)]),
        }

    def find_spans(self, tagger: Tagger, answer: EncodedAnswer) -> list[Span]:
        """Returns the spans, each with its `evidence` unless the context is empty."""
        found = []
        for span in tagger.spans(answer):
            claim, passages = passages_near(answer.sample, span, CANDIDATES)
            best = passages[0]
            # Shared words cannot find the passage whose word was replaced, so the model picks among a few.
            if span.category == "contradiction" and len(passages) > 1:
                best = next((p for p in passages if self.encoder.verdict(p.text, claim)[-1] > 0.5), best)
            found.append(span.model_copy(update={"evidence": best.quote} if best.quote else {}))
        return found

    def fit(self, answers: Answers, seed: int) -> Tagger:
        return ensemble.fit(answers, seed, self.device)

    def restore(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> ensemble.Ensemble:
        members = nn.ModuleList(Network(*shape) for shape in header["networks"])
        members.load_state_dict(tensors)
        return ensemble.Ensemble(members.eval())

    def baseline_scores(self, answer: EncodedAnswer) -> PerWord:
        features = answer.features()
        return -features["verdicts"][:, 0].repeat_interleave(features["claim_words"]).numpy()

    def affinities(self, labels: Sequence[UserLabel], spans: Sequence[AnswerSpan]) -> Affinities:
        """Uses an embedding model, which matches descriptions far better than an entailment model does."""
        return embedding_affinities(DEFAULT_LABEL_MODEL, self.encoder.device, labels, spans)
