"""Training a few networks, each without a share of the sources, on which the rule is then chosen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor, nn
from torch.nn import functional as F

from probes.spans.entailment.features import ClaimsReading
from probes.spans.entailment.network import Batch, Network
from probes.spans.fit import Fit, genre_of
from probes.spans.folds import assign_folds, check_both_classes
from probes.spans.readings import Judgement, Pair
from probes.spans.rule import Rule, tune
from wack_lens.models.devices import choose_device

MEMBERS = 3
EPOCHS, MIN_STEPS = 5, 150
ANSWERS_PER_STEP = 16
LEARNING_RATE, WEIGHT_DECAY = 2e-3, 0.1
ANSWER_LOSS, KIND_LOSS = 0.2, 0.05  # beside the words' loss
MAX_REPEATS = 3  # in one epoch, of an answer from a small data set or modality
MIN_GENRE_ANSWERS = 30  # faithful ones, and wrong ones, for a genre to get a rule of its own
_ANSWERS_TO_STANDARDISE = 200


@dataclass(frozen=True)
class Ensemble:
    members: nn.ModuleList

    @torch.no_grad()
    def __call__(self, reading: ClaimsReading) -> Judgement:
        batch = Batch.of([reading])
        logits = [member(batch) for member in self.members]
        words, kinds, answers = (torch.stack(outputs) for outputs in zip(*logits, strict=True))
        return Judgement(words.mean(0).numpy(), kinds.softmax(-1).mean(0).numpy(), float(answers.mean()))

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {name: tensor.half() for name, tensor in self.members.state_dict().items()}
        return tensors, {"networks": [member.shape for member in self.members]}


def fit(readings: Sequence[ClaimsReading], seed: int, device: str | None = None) -> Fit:
    """Every sample is trained on by the other members, and is a validation row of one."""
    readings = [reading for reading in readings if len(reading.words)]
    folds = np.array(assign_folds(readings, MEMBERS, seed, "member"))
    pairs = _pairs(readings)
    members = nn.ModuleList()
    judgements: dict[int, Judgement] = {}
    for fold in range(MEMBERS):
        training = [readings[number] for number in np.flatnonzero(folds != fold)]
        check_both_classes(training, "training")
        with torch.random.fork_rng():  # the caller's random numbers are left as they were
            torch.manual_seed(seed * MEMBERS + fold)
            members.append(_train(training, pairs, choose_device(device)))
        alone = Ensemble(members[-1:])
        judgements |= {number: alone(readings[number]) for number in np.flatnonzero(folds == fold)}

    def tuned(numbers: Sequence[int]) -> tuple[Rule, dict[str, float]]:
        words, _, answers = zip(*(judgements[number] for number in numbers), strict=True)
        return tune(words, [readings[number] for number in numbers], answers)

    rule, f1 = tuned(range(len(readings)))
    trials, rules = [{"blocks": ["entailment"], "genre": "all", **f1, "chosen": True}], {}
    genres = np.array(list(map(genre_of, readings)))
    is_wrong = np.array([reading.wrong.any() for reading in readings])
    for genre in np.unique(genres).tolist():
        if np.bincount(is_wrong[genres == genre], minlength=2).min() >= MIN_GENRE_ANSWERS:
            rules[genre], f1 = tuned(np.flatnonzero(genres == genre).tolist())
            trials.append({"blocks": ["entailment"], "genre": genre, **f1, "chosen": True})
    return Fit(Ensemble(members), pairs, rule, trials, rules)


def _pairs(readings: Sequence[ClaimsReading]) -> list[Pair]:
    """A span without a subcategory has an unknown one, so it is an output only if its category has none."""
    seen = {(str(span.category), span.subcategory) for reading in readings for span in reading.sample.labels}
    divided = {category for category, subcategory in seen if subcategory}
    return sorted((pair for pair in seen if pair[1] or pair[0] not in divided), key=str)


def _train(readings: Sequence[ClaimsReading], pairs: list[Pair], device: str) -> Network:
    some = Batch.of([readings[number] for number in torch.randperm(len(readings))[:_ANSWERS_TO_STANDARDISE]])
    network = Network(some.states.shape[1], some.signals.shape[1], some.summaries.shape[1], len(pairs))
    for name in ("states", "signals", "summaries"):
        getattr(network, name).standardise(getattr(some, name))
    network.to(device)
    kinds = [_allowed_kinds(reading, pairs) for reading in readings]
    epoch = torch.repeat_interleave(balancing_repeats(readings))
    words_per_step = ANSWERS_PER_STEP * np.mean([len(readings[number].words) for number in epoch])
    steps: list[Tensor] = []
    while len(steps) < max(MIN_STEPS, EPOCHS * len(epoch) // ANSWERS_PER_STEP):
        steps += epoch[torch.randperm(len(epoch))].split(ANSWERS_PER_STEP)
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, len(steps), pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    with torch.enable_grad():
        for numbers in map(Tensor.tolist, steps):
            chosen = [readings[number] for number in numbers]
            batch = Batch.of(chosen, device)
            wrong = torch.from_numpy(np.concatenate([reading.wrong for reading in chosen])).to(device)
            has_wrong = torch.tensor([float(reading.wrong.any()) for reading in chosen], device=device)
            allowed = torch.cat([kinds[number] for number in numbers]).to(device)
            logits = network(batch)
            word_loss = F.binary_cross_entropy_with_logits(logits.words, wrong.float(), reduction="sum")
            kind_losses = -logits.kinds[wrong].log_softmax(-1).masked_fill(~allowed, -torch.inf).logsumexp(-1)
            # Each answer's spans count alike, or long invented sentences would outvote wrong numbers.
            shares = torch.cat([torch.ones(len(kinds[n])) / max(1, len(kinds[n])) for n in numbers]).to(
                device
            )
            loss = (
                word_loss / words_per_step
                + ANSWER_LOSS * F.binary_cross_entropy_with_logits(logits.answers, has_wrong)
                + KIND_LOSS * (kind_losses @ shares) / has_wrong.sum().clamp(min=1)
            )
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            schedule.step()
    # Rounded as it will be stored, so that a saved detector gives the same spans.
    return network.cpu().half().float().eval()


def balancing_repeats(readings: Sequence[ClaimsReading]) -> Int[Tensor, " answer"]:
    """How often each answer is seen in an epoch. Without this, long prose would crowd out code."""
    groups = [(reading.sample.dataset, reading.sample.context_modality) for reading in readings]
    words: Counter[tuple[str, str]] = Counter()
    for group, reading in zip(groups, readings, strict=True):
        words[group] += len(reading.words)
    largest = max(words.values())
    return torch.tensor([min(MAX_REPEATS, round((largest / words[group]) ** 0.5)) for group in groups])


def _allowed_kinds(reading: ClaimsReading, pairs: list[Pair]) -> Bool[Tensor, "wrong_word pair"]:
    rows = [
        [category == pair[0] and subcategory in (None, pair[1]) for pair in pairs]
        for category, subcategory in reading.wrong_pairs()
    ]
    return torch.tensor(rows, dtype=torch.bool).reshape(-1, len(pairs))
