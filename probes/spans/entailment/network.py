"""A small sequence model over an answer's words. It scores each word, its kind of fault, and the whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from probes.spans.answers import EncodedAnswer

WIDTH = 64
REACHES = (1, 2)  # of each mixing step: how many words away its neighbours stand
DROPOUT = 0.3


@dataclass(frozen=True)
class NetworkInput:
    """The network's input: several answers, one after another with no padding."""

    states: Float[Tensor, "word feature"]
    signals: Float[Tensor, "word signal"]  # the few features that mean something singly
    summaries: Float[Tensor, "claim d_model"]
    claim: Int[Tensor, " word"]
    sizes: list[int]  # the words of each answer

    @classmethod
    def of(cls, answers: Sequence[EncodedAnswer], device: str = "cpu") -> "NetworkInput":
        each = [answer.features() for answer in answers]
        joined = {name: torch.cat([features[name] for features in each]).to(device) for name in each[0]}
        claim = torch.repeat_interleave(joined["claim_words"])
        verdicts = joined["verdicts"][claim]
        overlaps = torch.from_numpy(np.concatenate([answer.words.features for answer in answers])).to(device)
        signals = torch.cat([overlaps, joined["matches"], verdicts, verdicts.exp()], 1)
        sizes = [len(answer.words) for answer in answers]
        return cls(joined["states"].float(), signals, joined["summaries"], claim, sizes)


class NetworkOutput(NamedTuple):
    """The network's output: whether each word is wrong, how, and whether each answer has a fault."""

    words: Float[Tensor, " word"]
    kinds: Float[Tensor, "word pair"]
    answers: Float[Tensor, " answer"]


class Projection(nn.Module):
    """A linear map of standardised features. Scaling the weights is far cheaper than scaling the rows."""

    mean: Tensor
    spread: Tensor

    def __init__(self, features: int, gain: float, dropout: float) -> None:
        super().__init__()
        self.linear, self.gain, self.dropout = nn.Linear(features, WIDTH), gain, nn.Dropout(dropout)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))

    def standardise(self, rows: Float[Tensor, "row feature"]) -> None:
        self.mean, self.spread = rows.mean(0), rows.std(0, correction=0).clamp(min=0.02)

    def forward(self, rows: Float[Tensor, "row feature"]) -> Float[Tensor, "row width"]:
        weight = self.linear.weight * self.dropout(self.gain / self.spread)
        return F.linear(rows, weight, self.linear.bias - weight @ self.mean)


class Network(nn.Module):
    """Mixes each word with its neighbours, its claim and its answer. The arguments are feature counts."""

    def __init__(self, states: int, signals: int, summaries: int, pairs: int) -> None:
        super().__init__()
        self.shape = [states, signals, summaries, pairs]
        # The wide inputs start quieter, or they would drown the signals and be learnt by heart.
        self.states = Projection(states, gain=0.5, dropout=0.2)
        self.signals = Projection(signals, gain=1.0, dropout=0.0)
        self.summaries = Projection(summaries, gain=0.3, dropout=0.3)
        self.mixers = nn.ModuleList(nn.Linear(5 * WIDTH, WIDTH) for _ in REACHES)
        self.dropout = nn.Dropout(DROPOUT)
        self.word, self.kind = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, pairs)
        self.answer = nn.Linear(2 * WIDTH + 2, 1)
        nn.init.constant_(self.word.bias, -3)  # few words are wrong

    def forward(self, batch: NetworkInput) -> NetworkOutput:
        claim = batch.claim
        answer = torch.repeat_interleave(torch.tensor(batch.sizes, device=claim.device))
        own = self.states(batch.states) + self.signals(batch.signals)
        hidden = self.dropout(F.gelu(own + self.summaries(batch.summaries)[claim]))
        for reach, mixer in zip(REACHES, self.mixers, strict=True):
            same_claim = (claim[reach:] == claim[:-reach])[:, None]
            before, after = torch.zeros_like(hidden), torch.zeros_like(hidden)
            before[reach:], after[:-reach] = hidden[:-reach] * same_claim, hidden[reach:] * same_claim
            around = [before, after, _means(hidden, claim)[claim], _means(hidden, answer)[answer]]
            hidden = hidden + self.dropout(F.gelu(mixer(torch.cat([hidden, *around], 1))))
        words = self.word(hidden)[:, 0]
        peaks = torch.stack([torch.stack([x.max(), x.logsumexp(0)]) for x in words.split(batch.sizes)])
        highest = torch.stack([part.max(0).values for part in hidden.split(batch.sizes)])
        correction = self.answer(0.3 * torch.cat([_means(hidden, answer), 0.3 * highest, peaks], 1))[:, 0]
        return NetworkOutput(words, self.kind(hidden), peaks[:, 0] + correction)


def _means(rows: Float[Tensor, "word width"], group: Int[Tensor, " word"]) -> Float[Tensor, "group width"]:
    sizes = torch.bincount(group).clamp(min=1)
    return rows.new_zeros(len(sizes), rows.shape[1]).index_add(0, group, rows) / sizes[:, None]
