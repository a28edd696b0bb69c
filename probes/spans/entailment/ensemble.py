"""Small sequence models over an answer's words, which score each word, its kind of fault, and the whole.

A few are trained, each without a share of the sources, and the thresholds are chosen on those.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from probes.spans.answers import Answers, EncodedAnswer, LabelPair, require_both_classes
from probes.spans.tagger import CERTAIN, Tagger, WordScores, genre_of, tune
from probes.splits import cross_validation
from wack_lens.errors import WackError
from wack_lens.models.devices import choose_device

WIDTH = 64
REACHES = (1, 2)  # of each mixing step: how many words away its neighbours stand
DROPOUT = 0.3

MEMBERS = 3
EPOCHS, MIN_STEPS = 5, 150
ANSWERS_PER_STEP = 16
LEARNING_RATE, WEIGHT_DECAY = 2e-3, 0.1
ANSWER_LOSS, KIND_LOSS = 0.2, 0.05  # their weights beside the words' loss
MAX_REPEATS = 3  # in one epoch, of an answer from a small data set or modality
MIN_GENRE_ANSWERS = 30  # faithful ones, and wrong ones, for a genre to get a rule of its own
_ANSWERS_TO_STANDARDISE = 200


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


@dataclass(frozen=True)
class Ensemble:
    """Scores words by the mean of its networks. A short answer that failed its check gets a span."""

    members: nn.ModuleList

    @torch.no_grad()
    def __call__(self, answer: EncodedAnswer) -> WordScores:
        inputs = NetworkInput.of([answer])
        words, kinds, whole = map(torch.stack, zip(*(member(inputs) for member in self.members), strict=True))
        scores = WordScores(words.mean(0).numpy(), kinds.softmax(-1).mean(0).numpy(), float(whole.mean()))
        if not (fault := answer.features()["short_answer_fault"]):
            return scores
        if scores.words.max() < 0:  # the networks point to no word, so the whole answer is flagged
            scores.words[:] = float(fault.logit(1e-6))
        return scores._replace(answer=CERTAIN)

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {name: tensor.half() for name, tensor in self.members.state_dict().items()}
        return tensors, {"networks": [member.shape for member in self.members]}


def fit(answers: Answers, seed: int, device: str | None = None) -> Tagger:
    """Trains the ensemble. Each answer validates one member, and is trained on by the others."""
    answers = [answer for answer in answers if len(answer.words)]
    pairs, members = _pairs(answers), nn.ModuleList()
    held_out: dict[int, WordScores] = {}
    # The prefix keeps these folds independent of those that an evaluation has made.
    for used, held in cross_validation((f"member {answer.source}" for answer in answers), MEMBERS, seed):
        require_both_classes(training := [answers[number] for number in used], "training")
        with torch.random.fork_rng():  # the caller's random numbers are left as they were
            torch.manual_seed(seed * MEMBERS + len(members))
            members.append(_train(training, pairs, choose_device(device)))
        held_out |= {number: Ensemble(members[-1:])(answers[number]) for number in held}
    if not members:
        raise WackError("No source is left to validate on; give samples from more source documents.")

    genres, is_wrong = np.array(list(map(genre_of, answers))), np.array([a.wrong.any() for a in answers])
    rules, trials = {}, []
    for genre in ["all", *np.unique(genres).tolist()]:
        numbers = np.flatnonzero((genres == genre) | (genre == "all"))
        if genre == "all" or np.bincount(is_wrong[numbers], minlength=2).min() >= MIN_GENRE_ANSWERS:
            words, _, whole = zip(*(held_out[number] for number in numbers), strict=True)
            rules[genre], f1 = tune(words, [answers[number] for number in numbers], whole)
            trials.append({"blocks": ["entailment"], "genre": genre, **f1, "chosen": True})
    return Tagger(Ensemble(members), pairs, rules.pop("all"), trials, rules)


def balancing_repeats(answers: Answers) -> Int[Tensor, " answer"]:
    """Returns how often each answer is seen in an epoch. Without this, long prose would crowd out code."""
    groups = [(answer.sample.dataset, answer.sample.context_modality) for answer in answers]
    words: Counter[tuple[str, str]] = Counter()
    for group, answer in zip(groups, answers, strict=True):
        words[group] += len(answer.words)
    largest = max(words.values())
    return torch.tensor([min(MAX_REPEATS, round((largest / words[group]) ** 0.5)) for group in groups])


def _pairs(answers: Answers) -> list[LabelPair]:
    """Returns the labels to predict. A bare category is one only if none of its spans has a subcategory."""
    seen = {(str(span.category), span.subcategory) for answer in answers for span in answer.sample.labels}
    divided = {category for category, subcategory in seen if subcategory}
    return sorted((pair for pair in seen if pair[1] or pair[0] not in divided), key=str)


@torch.enable_grad()
def _train(answers: Answers, pairs: list[LabelPair], device: str) -> Network:
    drawn = torch.randperm(len(answers))[:_ANSWERS_TO_STANDARDISE]
    some = NetworkInput.of([answers[number] for number in drawn])
    network = Network(some.states.shape[1], some.signals.shape[1], some.summaries.shape[1], len(pairs))
    for name in ("states", "signals", "summaries"):
        getattr(network, name).standardise(getattr(some, name))
    network.to(device)
    kinds = [_allowed_kinds(answer, pairs) for answer in answers]
    epoch = torch.repeat_interleave(balancing_repeats(answers))
    words_per_step = ANSWERS_PER_STEP * float(np.mean([len(answers[number].words) for number in epoch]))
    steps: list[Tensor] = []
    while len(steps) < max(MIN_STEPS, EPOCHS * len(epoch) // ANSWERS_PER_STEP):
        steps += epoch[torch.randperm(len(epoch))].split(ANSWERS_PER_STEP)
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, len(steps), pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    for step in steps:
        optimiser.zero_grad()
        loss = _loss(network, [answers[n] for n in step], [kinds[n] for n in step], words_per_step, device)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    # Rounded as it will be stored, so that a saved detector gives the same spans.
    return network.cpu().half().float().eval()


def _loss(network: Network, answers: Answers, kinds: list[Tensor], words: float, device: str) -> Tensor:
    """Returns the weighted sum of the losses on the words, on the whole answers and on the kinds of fault.

    The first is divided by `words`, the mean number of words in a step.
    """
    logits = network(NetworkInput.of(answers, device))
    wrong = torch.from_numpy(np.concatenate([answer.wrong for answer in answers])).to(device)
    has_wrong = torch.tensor([float(answer.wrong.any()) for answer in answers], device=device)
    word_loss = F.binary_cross_entropy_with_logits(logits.words, wrong.float(), reduction="sum")
    answer_loss = F.binary_cross_entropy_with_logits(logits.answers, has_wrong)
    allowed = torch.cat(kinds).to(device)
    kind_losses = -logits.kinds[wrong].log_softmax(-1).masked_fill(~allowed, -torch.inf).logsumexp(-1)
    # Each answer's spans count alike, or long invented sentences would outvote wrong numbers.
    shares = torch.cat([torch.ones(len(each)) / max(1, len(each)) for each in kinds]).to(device)
    kind_loss = (kind_losses @ shares) / has_wrong.sum().clamp(min=1)
    return word_loss / words + ANSWER_LOSS * answer_loss + KIND_LOSS * kind_loss


def _allowed_kinds(answer: EncodedAnswer, pairs: list[LabelPair]) -> Bool[Tensor, "wrong_word pair"]:
    """Returns the pairs that agree with each wrong word's label. A bare category agrees with all its own."""
    rows = [[label in (pair, (pair[0], None)) for pair in pairs] for label in answer.wrong_pairs()]
    return torch.tensor(rows, dtype=torch.bool).reshape(-1, len(pairs))
