"""The entailment model's reading of an answer, with a row for each word, and the folder that keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from probes.fitting.files import load_tensors, save_tensors
from probes.spans.entailment.claims import Claim, claims_of, passages_for
from probes.spans.entailment.encoder import Encoded, Encoder
from probes.spans.readings import Reading, Scores, context_of, words_of
from probes.spans.text.words import Words
from taxonomy import Sample
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.progress import bar, skip

FOLDER = "claims"
MATCH_DEPTHS = (0, 0.25, 0.5)  # as shares of the model, at which words are matched with the premise's
CANDIDATES = 3  # passages that may be a contradiction's evidence
_KIND = "an answer's claims"
_BATCH = 48  # answers that are read together, which is what a crash can cost


@dataclass(frozen=True)
class ClaimsReading(Reading):
    encoder: Encoder
    claims: list[Claim]
    states: Float[Tensor, "word feature"]
    matches: Float[Tensor, "word depth"]  # the cosine with the most similar token of the premise
    summaries: Float[Tensor, "claim d_model"]
    verdicts: Float[Tensor, "claim verdict"]

    @property
    def claim_of_word(self) -> Int[np.ndarray, " word"]:
        return _claim_of_word(self.claims, self.words)

    def untrained_scores(self) -> dict[str, Scores]:
        return {"entailment of the sentence": -self.verdicts[self.claim_of_word, 0].numpy()}

    def evidence(self, words: slice, category: str) -> str | None:
        """Shared words cannot find the passage whose word was replaced, so the model picks among a few."""
        start, end = int(self.words.start[words][0]), int(self.words.end[words][-1])
        claim, passages = passages_for(self.sample, start, end, CANDIDATES)
        if category == "contradiction" and len(passages) > 1:
            passages = [next((p for p in passages if self.encoder.contradicts(p.text, claim)), passages[0])]
        return passages[0].quote or None


def read_claims(
    encoder: Encoder, samples: Sequence[Sample], layers: Sequence[int], folder: Path | None, progress: bool
) -> list[ClaimsReading]:
    """With `folder`, each answer is kept in a file that its content names, and is never read twice."""
    order = sorted(range(len(samples)), key=lambda number: context_of(samples[number]))
    readings: dict[int, ClaimsReading] = {}
    with bar("Reading", len(samples), "answers", progress) as shown:
        for first in range(0, len(order), _BATCH):
            missing = []
            for number in order[first : first + _BATCH]:
                sample = samples[number]
                words = words_of(sample)
                claims = claims_of(sample, encoder.fits) if len(words) else []
                texts = [(claim.start, claim.premise, claim.hypothesis) for claim in claims]
                name = digest(encoder.identity["weights"], encoder.identity["dtype"], list(layers), texts)
                path = folder and folder / FOLDER / f"{name}.safetensors"
                if tensors := _stored(path):
                    readings[number] = ClaimsReading(sample, words, encoder, claims, **tensors)
                    skip(shown, 1)
                else:
                    missing.append((number, words, claims, path))
            computed = _compute(encoder, [(words, claims) for _, words, claims, _ in missing], layers)
            for (number, words, claims, path), tensors in zip(missing, computed, strict=True):
                if path is not None:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    save_tensors(path, _KIND, tensors, {})
                readings[number] = ClaimsReading(samples[number], words, encoder, claims, **tensors)
            shown.update(len(missing))
    return [readings[number] for number in range(len(samples))]


def _stored(path: Path | None) -> dict[str, Tensor] | None:
    try:
        return load_tensors(path, _KIND)[0] if path and path.exists() else None
    except WackError:  # a damaged file holds nothing that cannot be computed again
        return None


def _claim_of_word(claims: Sequence[Claim], words: Words) -> Int[np.ndarray, " word"]:
    return (np.searchsorted([claim.start for claim in claims], words.start, "right") - 1).clip(0)


def _compute(
    encoder: Encoder, answers: Sequence[tuple[Words, list[Claim]]], layers: Sequence[int]
) -> list[dict[str, Tensor]]:
    """A claim that several answers make against one premise is read once."""
    config = encoder.model.config
    found = []
    places: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for answer, (words, claims) in enumerate(answers):
        found.append(
            {
                "states": torch.zeros(len(words), len(layers) * config.hidden_size, dtype=torch.bfloat16),
                "matches": torch.zeros(len(words), len(MATCH_DEPTHS)),
                "summaries": torch.zeros(len(claims), config.hidden_size),
                "verdicts": torch.zeros(len(claims), config.num_labels),
            }
        )
        for number, claim in enumerate(claims):
            places.setdefault((claim.premise, claim.hypothesis), []).append((answer, number))
    pairs = list(places)
    depths = [*(round(share * encoder.n_layers) for share in MATCH_DEPTHS), *(layer + 1 for layer in layers)]
    for index, encoded in encoder.encode(pairs, depths):
        states, matches = _token_features(encoded)
        for answer, number in places[pairs[index]]:
            (words, claims), tensors = answers[answer], found[answer]
            members = np.flatnonzero(_claim_of_word(claims, words) == number)
            start, end = (encoded.hypothesis.offsets + claims[number].end - len(claims[number].hypothesis)).T
            overlaps = (start < torch.from_numpy(words.end[members, None])) & (
                end > torch.from_numpy(words.start[members, None])
            )
            mean = normalize(overlaps.float(), p=1)
            tensors["states"][members] = (mean @ states).bfloat16()
            tensors["matches"][members] = mean @ matches
            tensors["summaries"][number], tensors["verdicts"][number] = encoded.summary, encoded.verdict
    return found


def _token_features(encoded: Encoded) -> tuple[Float[Tensor, "token feature"], Float[Tensor, "token depth"]]:
    count = len(MATCH_DEPTHS)
    claim, premise = (
        normalize(side.states[:, :count], dim=-1) for side in (encoded.hypothesis, encoded.premise)
    )
    cosines = torch.einsum("cld,pld->clp", claim, premise)
    matches = torch.nn.functional.pad(cosines, (0, 1)).amax(-1)  # an empty premise matches at 0
    return encoded.hypothesis.states[:, count:].flatten(1), matches
