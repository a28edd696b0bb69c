"""Generating tokens: one pass over the prompts, then all their answers as branches of the same trie."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.engine.capture import LogprobReader, Picks, StateReader, scored_steps
from wack_lens.engine.edits import Edits, Intervention
from wack_lens.engine.forward import check_finite, logits_at
from wack_lens.engine.passes import Path
from wack_lens.hashing import uniform
from wack_lens.models.devices import is_busy, upload


@dataclass(frozen=True)
class Request:
    """One prompt to decode, with how to sample, edit and stop."""

    tokens: list[int]
    max_new: int
    n_samples: int = 0
    temperature: float = 1.0
    key: str = ""  # with the sample's number and the step, the whole source of its randomness
    edits: Edits = field(default_factory=dict)
    answer_edits: tuple[Intervention, ...] = ()  # the edits of every generated token
    is_finished: Callable[[Sequence[int]], bool] = lambda emitted: False  # stops an answer early
    spare: int = 0  # further tokens that a few answers take, and for which no memory is planned
    picks: Picks = ()  # the prompt's tokens whose states, and perhaps log-probabilities, are read too
    reads_last: Callable[[Sequence[int]], bool] = lambda emitted: False  # whether the last token is read too


@dataclass
class Answer:
    """The tokens of one answer, with the one that stopped it. Only a greedy answer has the other fields."""

    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    states: dict[str, Tensor] = field(default_factory=dict)  # a row a token, from the prompt's last on
    picked: dict[str, Tensor] = field(default_factory=dict)  # a row for each of the request's picks
    scores: list[float] = field(default_factory=list)  # the log-probability of each group that they score
    is_finished: bool = False


# An answer that is being written, with its request and its number. Number 0 is the greedy one.
Unfinished = tuple[Request, int, Answer]
# Short jobs for the host that save time later, and that need never be done.
Chores = deque[Callable[[], object]]
# The field of an answer that gets a state, and the nodes that the state averages.
Row = tuple[dict[str, Tensor], list[int]]


def decode(
    path: Path, requests: Sequence[Request], read: Sequence[str] = (), chores: Chores | None = None
) -> list[list[Answer]]:
    """Returns each request's greedy answer and then its samples. Answers share nodes while they agree.

    Where it would wait for a GPU, it takes `chores` from their queue and does them.
    """
    forest = path.forest
    answers = [[Answer() for _ in range(1 + request.n_samples)] for request in requests]
    lines = [forest.insert(request.tokens, request.edits) for request in requests]
    pairs = zip(lines, requests, strict=True)
    scores = LogprobReader([scored_steps(line, request.tokens, request.picks) for line, request in pairs])
    tips: dict[int, list[Unfinished]] = defaultdict(list)
    rows: list[Row] = []
    for request, drawn, line in zip(requests, answers, lines, strict=True):
        tips[line[-1]] += [(request, number, answer) for number, answer in enumerate(drawn)]
        rows += [(drawn[0].picked, [line[at] for at in pick]) for pick in request.picks]
    readers, n_read = [], 0
    while tips:
        rows += [(answer.states, [tip]) for tip in tips for _, n, answer in tips[tip] if read and n == 0]
        readers.append(StateReader(path, [nodes for _, nodes in rows[n_read:]], read))
        wanted, n_read = [*tips, *(node for node in scores.following if node not in tips)], len(rows)
        branches: dict[tuple[int, int, tuple[Intervention, ...]], list[Unfinished]] = defaultdict(list)
        for nodes, logits in logits_at(path, list(tips), wanted, readers[-1].hooks):
            scores.take(nodes, logits)
            groups = [[entry for entry in tips.get(node, ()) if not entry[2].is_finished] for node in nodes]
            _extend(groups, logits, chores)
            for node, group in zip(nodes, groups, strict=True):
                has_room = forest.depth[node] + 2 < path.adapter.cfg.n_ctx
                for request, number, answer in group:
                    may_go_on = has_room and len(answer.tokens) < request.max_new + request.spare
                    answer.is_finished = not may_go_on or request.is_finished(answer.tokens)
                    if not answer.is_finished or (number == 0 and request.reads_last(answer.tokens)):
                        branch = node, answer.tokens[-1], request.answer_edits
                        branches[branch].append((request, number, answer))
        # In the order of their prompts, neighbours in a row share most of their keys.
        ordered = sorted(branches, key=lambda branch: branch[0])
        tips = {forest.grow(*branch): branches[branch] for branch in ordered}
    for drawn, sums in zip(answers, scores.sums(), strict=True):
        drawn[0].scores = sums
    _hand_out([reader.states() for reader in readers], rows)
    return answers


def _hand_out(steps: Sequence[dict[str, Tensor]], rows: Sequence[Row]) -> None:
    """Puts the states that the steps have read into the answers that they belong to."""
    by_owner: dict[int, list[int]] = defaultdict(list)
    for number, (owner, _) in enumerate(rows):
        by_owner[id(owner)].append(number)
    order = torch.tensor([number for own in by_owner.values() for number in own])
    sizes = list(map(len, by_owner.values()))
    for name in list(steps[0]):
        states = torch.cat([step.pop(name) for step in steps]).cpu()[order]
        for own, part in zip(by_owner.values(), states.split(sizes), strict=True):
            rows[own[0]][0][name] = part


def _extend(
    unfinished: list[list[Unfinished]], logits: Float[Tensor, "node d_vocab"], chores: Chores | None
) -> None:
    """Appends one token to every answer. It waits for the device only once."""
    greedy: dict[int, list[Answer]] = defaultdict(list)
    sampled: dict[tuple[int, float], list[tuple[Answer, float]]] = defaultdict(list)
    for row, group in enumerate(unfinished):
        for request, number, answer in group:
            if number == 0:
                greedy[row].append(answer)
            else:
                draw = uniform(request.key, number, len(answer.tokens))
                sampled[row, request.temperature].append((answer, draw))

    # On a CPU, a few rows at a time stay in the processor's cache through all the steps.
    chunk = 16 if logits.device.type == "cpu" else 1024
    results, most = [logits.new_zeros(0).float()], max(map(len, sampled.values()), default=0)
    if greedy:
        chunks = upload(list(greedy), logits.device).split(chunk)
        results += [most_likely(logits[part].float()) for part in chunks]
    if sampled:
        draws = [[draw for _, draw in group] + [0.0] * (most - len(group)) for group in sampled.values()]
        columns = ([row for row, _ in sampled], [heat for _, heat in sampled], draws)
        parts = zip(*(upload(column, logits.device).split(chunk) for column in columns), strict=True)
        results += [sample(logits, *part).float() for part in parts]
    while chores and is_busy(logits.device):
        chores.popleft()()
    found = torch.cat([result.flatten() for result in results]).tolist()  # float32 holds any token id exactly
    check_finite(found)
    for number, answers in enumerate(greedy.values()):
        token, logprob, entropy = found[3 * number : 3 * number + 3]
        for answer in answers:
            answer.tokens.append(int(token))
            answer.logprobs.append(logprob)
            answer.entropies.append(entropy)
    for number, drawn in enumerate(sampled.values()):
        for at, (answer, _) in enumerate(drawn, 3 * len(greedy) + most * number):
            answer.tokens.append(int(found[at]))


def most_likely(logits: Float[Tensor, "row d_vocab"]) -> Float[Tensor, "row 3"]:
    """Returns the top token, its log-probability and the distribution's entropy."""
    logprobs = logits.log_softmax(-1).clamp_(min=-80)  # keeps exp off denormals and 0 * -inf out of the sum
    best, token = logprobs.max(-1)
    entropy = -torch.linalg.vecdot(logprobs.exp(), logprobs)
    return torch.stack([token.float(), best, entropy], -1)


def sample(
    logits: Float[Tensor, "node d_vocab"],
    rows: Int[Tensor, " row"],
    temperatures: Float[Tensor, " row"],
    draws: Float[Tensor, "row draw"],
) -> Int[Tensor, "row draw"]:
    """Returns a token for each uniform draw, from those rows of `logits`, with no top-k or top-p."""
    logits = logits[rows].float().div_(temperatures[:, None])
    cumulative = logits.sub_(logits.amax(-1, keepdim=True)).clamp_(min=-80).exp_().cumsum_(-1)
    return torch.searchsorted(cumulative, draws * cumulative[:, -1:]).clamp_(max=logits.shape[-1] - 1)
