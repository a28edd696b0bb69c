"""Fitting the two word probes, whether and how a word is wrong, with every choice made on validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.fitting.linear import Linear, Problem, fit_linear
from probes.spans.fit import Fit
from probes.spans.folds import split_validation
from probes.spans.readings import Judgement, Pair
from probes.spans.rule import Rule, tune
from probes.spans.states.features import WORDS, StatesReading, gather
from wack_lens.engine.tracing import ATTENTION, LIKELIHOOD
from wack_lens.models.devices import choose_device

Features = Callable[[str], Float[Tensor, "part word feature"]]

EXTRAS = (ATTENTION, LIKELIHOOD, WORDS)
MAX_WORDS = 20_000  # of each class that are held in memory, however large the data
# C for standardised features, times the number of fitted words. Neighbouring words are far from
# independent, so the useful values are small.
STRENGTHS = (30.0, 6.0, 150.0)
TOLERANCE = 0.03  # weights this near the optimum score alike, at a fraction of the iterations


@dataclass(frozen=True)
class WordProbe:
    """A linear classifier over several blocks of features."""

    weights: dict[str, Float[Tensor, "output feature"]]
    bias: Float[Tensor, " output"]

    def __call__(self, features: Features) -> Float[Tensor, "part word output"]:
        return sum((features(block) @ weight.T for block, weight in self.weights.items()), self.bias)


@dataclass(frozen=True)
class WordProbes:
    wrong: WordProbe
    kind: WordProbe

    def __call__(self, reading: StatesReading) -> Judgement:
        """Each word is judged in the part of the context that supports it best."""
        features = cache(reading.features)
        scores, part = self.wrong(features)[..., 0].min(0)
        return Judgement(scores.numpy(), self.kind(features)[part, range(len(part))].softmax(-1).numpy())

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {
            f"{name}/{block}": weight
            for name, probe in (("wrong", self.wrong), ("kind", self.kind))
            for block, weight in {**probe.weights, "bias": probe.bias}.items()
        }
        return tensors, {"blocks": list(self.wrong.weights)}


def fit(readings: Sequence[StatesReading], seed: int, device: str | None = None) -> Fit:
    """Starts from the best single layer, and keeps each further block only if validation gains."""
    training, validation = split_validation([r for r in readings if len(r.words)], seed)
    stored = training[0].store.hook_names if training[0].store else []
    layers = [name for name in stored if name not in EXTRAS]
    extras = [name for name in EXTRAS if name in (*stored, WORDS)]
    words = _Words(training, [*layers, *extras], seed, device)
    held = [cache(reading.features) for reading in validation]
    trials: list[tuple[dict, WordProbe, Rule]] = []

    def best_after(blocks: list[str], strength: float = STRENGTHS[0]) -> tuple[dict, WordProbe, Rule]:
        probe = words.fit_wrong(blocks, strength)
        rule, f1 = tune([probe(features)[..., 0].amin(0).numpy() for features in held], validation)
        trials.append(({"blocks": blocks, "strength": strength, **f1}, probe, rule))
        return max(trials, key=lambda trial: trial[0]["span_f1"] + trial[0]["example_f1"])

    for blocks in [[name] for name in layers] + [layers] * (len(layers) > 1):
        chosen, probe, rule = best_after(blocks)
    for extra in extras:
        chosen, probe, rule = best_after([*chosen["blocks"], extra])
    for strength in STRENGTHS[1:]:
        chosen, probe, rule = best_after(chosen["blocks"], strength)
    kind, pairs = words.fit_kind(chosen["blocks"], chosen["strength"])
    record = [{**trial, "chosen": trial is chosen} for trial, *_ in trials]
    return Fit(WordProbes(probe, kind), pairs, rule, record)


class _Words:
    """A sample of the training words, standardised."""

    def __init__(
        self, readings: Sequence[StatesReading], blocks: list[str], seed: int, device: str | None
    ) -> None:
        wrong = np.concatenate([reading.wrong for reading in readings])
        rates = np.minimum(1, MAX_WORDS / np.bincount(wrong))
        drawn = np.random.default_rng(abs(seed)).random(len(wrong)) < rates[wrong.astype(int)]
        self._y, self._prior = wrong[drawn].astype(np.int64), float(np.log(rates[0] / rates[1]))
        every_pair = [pair for reading in readings for pair in reading.wrong_pairs()]
        self._pairs = [every_pair[at] for at in np.flatnonzero(drawn[wrong])]
        chosen = np.split(drawn, np.cumsum([len(reading.words) for reading in readings])[:-1])
        place = choose_device(device)
        self._rows, self._scale = {}, {}
        for block in blocks:
            rows = gather(readings, chosen, block)
            self._scale[block] = mean, spread = rows.mean(0), rows.std(0).clamp(min=1e-4)
            self._rows[block] = rows.sub_(mean).div_(spread).to(place)

    def fit_wrong(self, blocks: list[str], strength: float) -> WordProbe:
        rows = torch.cat([self._rows[block] for block in blocks], 1)
        (linear,) = fit_linear(
            rows, [Problem(np.arange(len(rows)), self._y, 2)], "logistic", strength / len(rows), TOLERANCE
        )
        return self._unscaled(blocks, Linear(linear.weight, linear.bias + self._prior))  # undoes the sampling

    def fit_kind(self, blocks: list[str], strength: float) -> tuple[WordProbe, list[Pair]]:
        pairs = sorted(set(self._pairs), key=str)
        rows = torch.cat([self._rows[block][self._y == 1] for block in blocks], 1)
        linear = Linear(torch.zeros(0, rows.shape[1]), torch.zeros(0))
        if len(pairs) > 1:
            problem = Problem(np.arange(len(rows)), np.array(list(map(pairs.index, self._pairs))), len(pairs))
            (linear,) = fit_linear(rows, [problem], "logistic", strength / len(rows), TOLERANCE)
        missing = len(pairs) - len(linear.bias)  # with one or two pairs, the first has no output of its own
        pad = torch.nn.functional.pad
        return self._unscaled(
            blocks, Linear(pad(linear.weight, (0, 0, missing, 0)), pad(linear.bias, (missing, 0)))
        ), pairs

    def _unscaled(self, blocks: list[str], linear: Linear) -> WordProbe:
        pieces = linear.weight.split([self._rows[block].shape[1] for block in blocks], 1)
        weights = {block: piece / self._scale[block][1] for block, piece in zip(blocks, pieces, strict=True)}
        return WordProbe(
            weights, linear.bias - sum(weights[block] @ self._scale[block][0] for block in blocks)
        )
