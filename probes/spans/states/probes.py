"""Fits two logistic probes: whether a word is wrong, and how. Every choice is made on validation rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.fitting.linear import Problem, fit_linear
from probes.spans.answers import Answers, EncodedAnswer, Tensors, split_validation
from probes.spans.rule import Rule, tune
from probes.spans.states.features import WORDS, Blocks, blocks_of
from probes.spans.tagger import Tagger, WordScores
from wack_lens.engine.tracing import ATTENTION, LIKELIHOOD
from wack_lens.models.devices import choose_device

EXTRAS = (ATTENTION, LIKELIHOOD, WORDS)  # the blocks that are tried beside the layers
MAX_WORDS = 20_000  # of each class that are held in memory, however large the data
# C for standardised features, times the number of fitted words. Neighbouring words are far from
# independent, so the useful values are small.
STRENGTHS = (30.0, 6.0, 150.0)
TOLERANCE = 0.03  # weights this near the optimum score alike, at a fraction of the iterations


@dataclass(frozen=True)
class WordProbes:
    """The probes "wrong" and "kind". Each has the weights "PROBE/BLOCK" for every block, and "PROBE/bias"."""

    weights: dict[str, Tensor]
    blocks: list[str]

    def __call__(self, answer: EncodedAnswer) -> WordScores:
        """Scores each word in the part of the context that supports it best."""
        blocks = blocks_of(answer)
        scores, part = self.logits("wrong", blocks)[..., 0].min(0)
        kinds = self.logits("kind", blocks)[part, range(len(part))]
        return WordScores(scores.numpy(), kinds.softmax(-1).numpy())

    def logits(self, probe: str, blocks: Blocks) -> Float[Tensor, "part word output"]:
        terms = (blocks[name] @ self.weights[f"{probe}/{name}"].T for name in self.blocks)
        return sum(terms, self.weights[f"{probe}/bias"])

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return self.weights, {"blocks": self.blocks}


def fit(answers: Answers, seed: int, device: str | None = None) -> Tagger:
    """Starts from the best single layer, and keeps each further block only if the validation score gains."""
    training, validation = split_validation([answer for answer in answers if len(answer.words)], seed)
    every_word = np.concatenate([answer.wrong for answer in training])
    rates = np.minimum(1, MAX_WORDS / np.bincount(every_word))
    drawn = np.random.default_rng(abs(seed)).random(len(every_word)) < rates[every_word.astype(int)]
    rows, wrong = _drawn_rows(training, drawn, choose_device(device)), every_word[drawn]
    held = list(map(blocks_of, validation))
    trials: list[tuple[dict, WordProbes, Rule]] = []

    def best_after_trying(blocks: list[str], strength: float = STRENGTHS[0]) -> tuple[dict, WordProbes, Rule]:
        weights = _fit_probe("wrong", {name: rows[name] for name in blocks}, wrong.astype(int), strength)
        weights["wrong/bias"] += np.log(rates[0] / rates[1])  # undoes the sampling of words
        probes = WordProbes(weights, blocks)
        rule, f1 = tune([probes.logits("wrong", each)[..., 0].amin(0).numpy() for each in held], validation)
        trials.append(({"blocks": blocks, "strength": strength, **f1}, probes, rule))
        return max(trials, key=lambda trial: trial[0]["span_f1"] + trial[0]["example_f1"])

    layers = sorted(rows.keys() - set(EXTRAS), key=lambda name: (len(name), name))
    for blocks in [[name] for name in layers] + [layers] * (len(layers) > 1):
        chosen, probes, rule = best_after_trying(blocks)
    for extra in filter(rows.__contains__, EXTRAS):
        chosen, probes, rule = best_after_trying([*probes.blocks, extra])
    for strength in STRENGTHS[1:]:
        chosen, probes, rule = best_after_trying(probes.blocks, strength)

    every_pair = [pair for answer in training for pair in answer.wrong_pairs()]
    labels = [every_pair[at] for at in np.flatnonzero(drawn[every_word])]
    pairs = sorted(set(labels), key=str)
    wrong_rows = {name: rows[name][wrong] for name in probes.blocks}
    kinds = np.array(list(map(pairs.index, labels)))
    probes.weights.update(_fit_probe("kind", wrong_rows, kinds, chosen["strength"]))
    return Tagger(probes, pairs, rule, [{**trial, "chosen": trial is chosen} for trial, *_ in trials])


def _drawn_rows(answers: Answers, drawn: np.ndarray, device: str) -> dict[str, Tensor]:
    """Returns each block's rows for the drawn words. A word is taken from the part where it is likeliest."""
    found = []
    ends = np.cumsum([len(answer.words) for answer in answers])
    for answer, is_drawn in zip(answers, np.split(drawn, ends[:-1]), strict=True):
        blocks, words = blocks_of(answer), np.flatnonzero(is_drawn)
        parts = blocks[LIKELIHOOD][:, words, 0].argmax(0)
        found.append({name: block[parts, words] for name, block in blocks.items()})
    return {name: torch.cat([rows.pop(name) for rows in found]).to(device) for name in list(found[0])}


def _fit_probe(probe: str, blocks: Tensors, y: Int[np.ndarray, " word"], strength: float) -> Tensors:
    """Fits on standardised features, and returns the weights for plain ones, named as in `WordProbes`."""
    rows, classes = torch.cat(list(blocks.values()), 1), int(y.max()) + 1
    mean, spread = rows.mean(0), rows.std(0, correction=0).clamp(min=1e-4)
    weight, bias = torch.zeros(1, rows.shape[1]), torch.zeros(1)
    if classes > 1:
        problem, standardised = Problem(np.arange(len(rows)), y, classes), rows.sub_(mean).div_(spread)
        (linear,) = fit_linear(standardised, [problem], "logistic", strength / len(y), TOLERANCE)
        weight = linear.weight / spread.cpu()
        bias = linear.bias - weight @ mean.cpu()
    if probe == "kind" and classes == 2:  # the solver gives the first class no output of its own
        weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
    pieces = weight.split([block.shape[1] for block in blocks.values()], 1)
    return {f"{probe}/{name}": value for name, value in zip([*blocks, "bias"], [*pieces, bias], strict=True)}
