"""Generating tokens: one pass over the prompts, then all their answers as branches of the same trie."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.engine.edits import Edits, Intervention
from wack_lens.engine.forward import check_finite, logits_at
from wack_lens.engine.passes import Path
from wack_lens.hashing import uniform
from wack_lens.models.adapter import Adapter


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


@dataclass
class Answer:
    """The tokens of one answer, with the one that stopped it. Only a greedy answer has the other fields."""

    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    states: list[dict[str, Tensor]] = field(default_factory=list)  # from which each token was chosen


# An answer that is being written, with its request and its number. Number 0 is the greedy one.
Unfinished = tuple[Request, int, Answer]


def decode(
    adapter: Adapter, path: Path, requests: Sequence[Request], read: Sequence[str] = ()
) -> list[list[Answer]]:
    """Returns each request's greedy answer and then its samples. Answers share nodes while they agree."""
    forest = path.forest
    answers = [[Answer() for _ in range(1 + request.n_samples)] for request in requests]
    tips: dict[int, list[Unfinished]] = defaultdict(list)
    for request, drawn in zip(requests, answers, strict=True):
        tip = forest.insert(request.tokens, request.edits)[-1]
        tips[tip] += [(request, number, answer) for number, answer in enumerate(drawn)]
    while tips:
        states: dict[str, dict[int, Tensor]] = {name: {} for name in read}
        branches: dict[tuple[int, int, tuple[Intervention, ...]], list[Unfinished]] = defaultdict(list)
        for nodes, logits in logits_at(adapter, path, list(tips), list(tips), states):
            _extend([tips[node] for node in nodes], logits)
            for node in nodes:
                has_room = forest.depth[node] + 2 < adapter.cfg.n_ctx
                for request, number, answer in tips[node]:
                    if number == 0:
                        answer.states.append({name: by_node[node] for name, by_node in states.items()})
                    may_go_on = has_room and len(answer.tokens) < request.max_new + request.spare
                    if may_go_on and not request.is_finished(answer.tokens):
                        branch = node, answer.tokens[-1], request.answer_edits
                        branches[branch].append((request, number, answer))
        # In the order of their prompts, neighbours in a row share most of their keys.
        ordered = sorted(branches, key=lambda branch: branch[0])
        tips = {forest.grow(*branch): branches[branch] for branch in ordered}
    return answers


def _extend(unfinished: list[list[Unfinished]], logits: Float[Tensor, "node d_vocab"]) -> None:
    """Appends one token to every answer. It waits for the device once for greedy answers and once for
    samples.
    """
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
    if greedy:
        rows = torch.tensor(list(greedy), device=logits.device)
        found = torch.cat([most_likely(logits[part].float()) for part in rows.split(chunk)]).tolist()
        check_finite(found)
        for group_answers, (token, logprob, entropy) in zip(greedy.values(), found, strict=True):
            for answer in group_answers:
                answer.tokens.append(int(token))
                answer.logprobs.append(logprob)
                answer.entropies.append(entropy)
    if sampled:
        most = max(map(len, sampled.values()))
        draws = [[draw for _, draw in group] + [0.0] * (most - len(group)) for group in sampled.values()]
        columns = ([row for row, _ in sampled], [heat for _, heat in sampled], draws)
        parts = zip(*(torch.tensor(c, device=logits.device).split(chunk) for c in columns), strict=True)
        tokens = torch.cat([sample(logits[part].float().div_(heat[:, None]), u) for part, heat, u in parts])
        for drawn, chosen in zip(sampled.values(), tokens.tolist(), strict=True):
            for (answer, _), token in zip(drawn, chosen, strict=False):
                answer.tokens.append(token)


def most_likely(logits: Float[Tensor, "row d_vocab"]) -> Float[Tensor, "row 3"]:
    """Returns the top token, its log-probability and the distribution's entropy."""
    logprobs = logits.log_softmax(-1).clamp_(min=-80)  # keeps exp off denormals and 0 * -inf out of the sum
    best, token = logprobs.max(-1)
    entropy = -torch.linalg.vecdot(logprobs.exp(), logprobs)
    return torch.stack([token.float(), best, entropy], -1)


def sample(logits: Float[Tensor, "row d_vocab"], draws: Float[Tensor, "row draw"]) -> Int[Tensor, "row draw"]:
    """Returns a token for each uniform draw, with no top-k or top-p. Overwrites `logits`."""
    cumulative = logits.sub_(logits.amax(-1, keepdim=True)).clamp_(min=-80).exp_().cumsum_(-1)
    return torch.searchsorted(cumulative, draws * cumulative[:, -1:]).clamp_(max=logits.shape[-1] - 1)
