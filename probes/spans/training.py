"""Fitting the two word probes, whether and how a word is wrong, with every choice made on validation rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.fitting.linear import Linear, Problem, fit_linear
from probes.spans.reading import WORDS, Reading, gather
from probes.spans.rule import Rule, Scores, runs, tune
from taxonomy import Sample, Span, Taxonomy, TaxonomyError
from wack_lens.engine.tracing import ATTENTION, LIKELIHOOD
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.models.devices import choose_device

Pair = tuple[str, str | None]
Features = Callable[[str], Float[Tensor, "part word feature"]]

EXTRAS = (ATTENTION, LIKELIHOOD, WORDS)
VALIDATION_SPLITS = ("dev", "val", "valid", "validation")
# What is held in memory, however large the data: words of each class to fit, and answers to choose on.
MAX_WORDS = 20_000
MAX_VALIDATION_ANSWERS = 800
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
class Fit:
    wrong: WordProbe
    kind: WordProbe
    pairs: list[Pair]
    rule: Rule
    trials: list[dict]  # each candidate that validation saw, in order

    def read(self, reading: Reading) -> tuple[Scores, Float[np.ndarray, "word pair"]]:
        """Each word's log-odds of being wrong, and the probability of each pair if it is.

        Each word is judged in the part of the context that supports it best.
        """
        if not len(reading.words):
            return np.zeros(0), np.zeros((0, len(self.pairs)))
        features = cache(reading.features)
        scores, part = self.wrong(features)[..., 0].min(0)
        return scores.numpy(), self.kind(features)[part, range(len(part))].softmax(-1).numpy()

    def spans(self, reading: Reading) -> list[Span]:
        scores, kinds = self.read(reading)
        chance = torch.from_numpy(self.rule.smooth(scores, reading.words)).sigmoid()
        found = []
        for run in runs(self.rule.flags(scores, reading.words)):
            start, end = int(reading.words.start[run][0]), int(reading.words.end[run][-1])
            shares = dict(zip(self.pairs, kinds[run].mean(0), strict=True))
            categories = category_shares(shares)
            category, subcategory = max(shares, key=lambda pair: (categories[pair[0]], shares[pair]))
            found.append(
                Span(
                    start=start,
                    end=end,
                    text=reading.sample.answer[start:end],
                    confidence=float(chance[run].max()),
                    category=category,
                    subcategory=subcategory,
                )
            )
        return found


def category_shares(shares: dict[Pair, float]) -> dict[str, float]:
    total: dict[str, float] = defaultdict(float)
    for (category, _), share in shares.items():
        total[category] += share
    return total


def check_types(samples: Sequence[Sample], taxonomy: Taxonomy | None) -> None:
    """The detector answers only with pairs that it was trained on, so those must be valid."""
    taxonomy = taxonomy or Taxonomy()
    for pair in {(span.category, span.subcategory) for sample in samples for span in sample.labels}:
        if pair[0] is None:
            raise WackError("Some spans have no category; convert the samples with apply-taxonomy first.")
        try:
            taxonomy.describe(pair[0], pair[1])
        except TaxonomyError as error:
            raise WackError(f"A span's label is not in the taxonomy: {error}") from None


def deal(readings: Sequence[Reading], hands: int, *keys: str | int) -> list[int]:
    """A hand for each reading. A source document is never split, and each task is dealt evenly."""
    task_of = {reading.source: reading.sample.task_type for reading in reversed(readings)}
    hand = {}
    for task in set(task_of.values()):
        sources = shuffled((source for source, own in task_of.items() if own == task), *keys)
        hand.update({source: rank % hands for rank, source in enumerate(sources)})
    return [hand[reading.source] for reading in readings]


def split_validation(readings: Sequence[Reading], seed: int) -> tuple[list[Reading], list[Reading]]:
    """The samples' own validation split, for tasks that have one; of the others, a fifth of the sources."""
    marked = {r.source for r in readings if r.sample.split in VALIDATION_SPLITS}
    own_way = {r.sample.task_type for r in readings if r.source in marked}
    dealt = zip(readings, deal(readings, 5, seed, "validation"), strict=True)
    marked |= {r.source for r, hand in dealt if not hand and r.sample.task_type not in own_way}
    sides = [r for r in readings if r.source not in marked], [r for r in readings if r.source in marked]
    for name, side in zip(("training", "validation"), sides, strict=True):
        wrong = np.concatenate([np.zeros(0, bool), *(reading.wrong for reading in side)])
        if wrong.all() or not wrong.any():
            raise WackError(
                f"The {name} rows ({len(side)} samples) need both wrong and supported words; "
                "give samples from more source documents."
            )
    return sides[0], shuffled(sides[1], seed, name=lambda r: r.source)[:MAX_VALIDATION_ANSWERS]


def fit(readings: Sequence[Reading], seed: int, device: str | None = None) -> Fit:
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
    return Fit(probe, kind, pairs, rule, [{**trial, "chosen": trial is chosen} for trial, *_ in trials])


class _Words:
    """A sample of the training words, standardised."""

    def __init__(self, readings: Sequence[Reading], blocks: list[str], seed: int, device: str | None) -> None:
        wrong = np.concatenate([reading.wrong for reading in readings])
        rates = np.minimum(1, MAX_WORDS / np.bincount(wrong))
        kept = np.random.default_rng(abs(seed)).random(len(wrong)) < rates[wrong.astype(int)]
        self._y, self._prior = wrong[kept].astype(np.int64), float(np.log(rates[0] / rates[1]))
        self._pairs: list[Pair] = []
        chosen = np.split(kept, np.cumsum([len(reading.words) for reading in readings])[:-1])
        for reading, own in zip(readings, chosen, strict=True):
            covers = [(reading.words.inside(span), span) for span in reading.sample.labels]
            for word in np.flatnonzero(own & reading.wrong):
                span = next(span for inside, span in covers if inside[word])
                self._pairs.append((str(span.category), span.subcategory))
        place = choose_device(device)
        self._rows, self._scale = {}, {}
        for block in blocks:
            rows = gather(readings, chosen, block)
            self._scale[block] = mean, spread = rows.mean(0), rows.std(0).clamp(min=1e-4)
            self._rows[block] = rows.sub_(mean).div_(spread).to(place)

    def fit_wrong(self, blocks: list[str], strength: float) -> WordProbe:
        rows = torch.cat([self._rows[block] for block in blocks], 1)
        (own,) = fit_linear(
            rows, [Problem(np.arange(len(rows)), self._y, 2)], "logistic", strength / len(rows), TOLERANCE
        )
        return self._unscaled(blocks, Linear(own.weight, own.bias + self._prior))  # undoes the sampling

    def fit_kind(self, blocks: list[str], strength: float) -> tuple[WordProbe, list[Pair]]:
        pairs = sorted(set(self._pairs), key=str)
        rows = torch.cat([self._rows[block][self._y == 1] for block in blocks], 1)
        own = Linear(torch.zeros(0, rows.shape[1]), torch.zeros(0))
        if len(pairs) > 1:
            problem = Problem(np.arange(len(rows)), np.array(list(map(pairs.index, self._pairs))), len(pairs))
            (own,) = fit_linear(rows, [problem], "logistic", strength / len(rows), TOLERANCE)
        missing = len(pairs) - len(own.bias)  # with one or two pairs, the first has no output of its own
        pad = torch.nn.functional.pad
        return self._unscaled(
            blocks, Linear(pad(own.weight, (0, 0, missing, 0)), pad(own.bias, (missing, 0)))
        ), pairs

    def _unscaled(self, blocks: list[str], own: Linear) -> WordProbe:
        pieces = own.weight.split([self._rows[block].shape[1] for block in blocks], 1)
        weights = {block: piece / self._scale[block][1] for block, piece in zip(blocks, pieces, strict=True)}
        return WordProbe(weights, own.bias - sum(weights[block] @ self._scale[block][0] for block in blocks))
