"""The back end that probes a language model's states as it reads an answer behind its context.

The model's features are pooled over each word. Two logistic probes say whether a word is wrong, and how.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.fitting.linear import Problem, fit_linear, unit_rows
from probes.spans.answers import Answers, EncodedAnswer, Tensors, context_of, split_validation, words_of
from probes.spans.backend import Backend, Batch
from probes.spans.labels import Affinities, AnswerSpan, UserLabel
from probes.spans.tagger import Rule, Tagger, WordScores, tune
from taxonomy import Sample
from wack_lens import WackError, load_model
from wack_lens.engine.core import Engine
from wack_lens.engine.tracing import ATTENTION, LIKELIHOOD, Bounds
from wack_lens.models.devices import choose_device
from wack_lens.models.identity import model_key
from wack_lens.workers import as_workers

WORDS = "words"  # the block of features that need no model
MIN_PART_TOKENS = 64

# By name: a hook point, ATTENTION, LIKELIHOOD or WORDS. A context past the window has several parts.
Blocks = dict[str, Float[Tensor, "part word feature"]]

EXTRAS = (ATTENTION, LIKELIHOOD, WORDS)  # the blocks that are tried beside the layers
MAX_WORDS = 20_000  # of each class that are held in memory, however large the data
# C for standardised features, times the number of fitted words. Neighbouring words are far from
# independent, so the useful values are small.
STRENGTHS = (30.0, 6.0, 150.0)
TOLERANCE = 0.03  # weights this near the optimum score alike, at a fraction of the iterations

DEPTHS = (0.3, 0.5, 0.7, 0.9)  # of the layers that validation chooses among by default


def blocks_of(answer: EncodedAnswer) -> Blocks:
    """Returns all the blocks of an answer's features."""
    features = answer.features()
    overlaps = torch.from_numpy(answer.words.features)
    return features | {WORDS: overlaps.expand(len(features[LIKELIHOOD]), -1, -1)}


def compute_blocks(
    engine: Engine, batch: Batch, layers: Sequence[int], window: int | None
) -> dict[str, Tensors]:
    """Returns each sample's blocks, all but WORDS."""
    parts = {name: prompts_of(engine, sample, window) for name, sample in batch.items()}
    prompts, bounds = zip(*(part for each in parts.values() for part in each), strict=True)
    traces = iter(engine.trace(prompts, bounds, engine.adapter.hook_names("resid_post", layers)))
    found = {}
    for name, sample in batch.items():
        words, (_, offsets) = words_of(sample), engine.tokens.with_offsets(sample.answer)
        first = np.searchsorted([b for _, b in offsets], words.start, "right").clip(max=len(offsets) - 1)
        stop = np.maximum(np.searchsorted([a for a, _ in offsets], words.end), first + 1)
        pooled = [_pooled(next(traces), list(map(range, first, stop))) for _ in parts[name]]
        found[name] = {block: torch.stack([part[block] for part in pooled]) for block in pooled[0]}
        if not all(value.isfinite().all() for value in found[name].values()):
            raise WackError(f"The model overflows on {sample.answer[:40]!r}...; use --dtype float32.")
    return found


def prompts_of(engine: Engine, sample: Sample, window: int | None) -> list[tuple[list[int], Bounds]]:
    """Returns a prompt for each part of the context, with where that part and the answer lie in it."""
    tokens, limit = engine.tokens, min(window or engine.adapter.cfg.n_ctx, engine.adapter.cfg.n_ctx)
    asked = f"Question: {sample.question}\n\n" if sample.question else ""
    head, context, tail = tokens.plain(["Context:\n", context_of(sample), f"\n\n{asked}Answer:\n"])
    head, answer = tokens.bos + head, tokens.with_offsets(sample.answer)[0]
    room = limit - len(head) - len(tail) - len(answer)
    if room < min(len(context), MIN_PART_TOKENS):
        raise WackError(
            f"The answer {sample.answer[:40]!r}... and its question take {limit - room:,} of the "
            f"window's {limit:,} tokens, which leaves no room for the context; split the answer."
        )
    size = min(room, len(context))
    # Neighbouring parts share a quarter or more, so a fact of up to that length stands whole in one of them.
    count = 1 if size == len(context) else 1 - (room - len(context)) // (room - room // 4)
    starts = np.linspace(0, len(context) - size, count).round().astype(int)
    bounds = Bounds(len(head), len(head) + size, len(head) + size + len(tail))
    return [(head + context[at : at + size] + tail + answer, bounds) for at in starts]


def _pooled(traced: Tensors, word_tokens: list[range]) -> Tensors:
    """Returns a row for each word: the mean over its tokens, except that their log-probabilities add up."""
    sizes = torch.tensor(list(map(len, word_tokens)))
    index = torch.tensor([token for tokens in word_tokens for token in tokens])
    means = {name: torch.segment_reduce(rows[index], "mean", lengths=sizes) for name, rows in traced.items()}
    blocks = {name: unit_rows(value) for name, value in means.items()}
    means[LIKELIHOOD][:, :2] *= sizes[:, None]
    blocks[LIKELIHOOD] = torch.cat([means[LIKELIHOOD], means[LIKELIHOOD][:, :2].exp()], 1)
    if ATTENTION in means:  # what goes to neither goes to the first token and the template
        context, answer = means[ATTENTION].unbind(-1)
        blocks[ATTENTION] = torch.cat([context, context / (context + answer).clamp(min=1e-6)], 1)
    return blocks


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


def fit_probes(answers: Answers, seed: int, device: str | None = None) -> Tagger:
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
        work = partial(compute_blocks, layers=self.settings["layers"], window=self.settings["window"])
        return self.workers.map(work, batches)

    def fit(self, answers: Answers, seed: int) -> Tagger:
        return fit_probes(answers, seed, self.device)

    def restore(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> WordProbes:
        return WordProbes(dict(tensors), header["blocks"])

    def baseline_scores(self, answer: EncodedAnswer) -> Float[np.ndarray, " word"]:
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
