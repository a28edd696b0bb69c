"""Lists a model's likely answers to a prompt, with their exact probabilities.

Sampling estimates how often an answer comes. Here the tree of answers is walked instead: every branch
that is likely enough is followed to its end, one token a step, and the probability of the other branches
is counted as left over. Nothing is random.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.forward import check_finite, logits_at
from wack_lens.engine.passes import Path
from wack_lens.models.adapter import Adapter

LIKELY = 0.05  # a branch with this probability is followed
FAINT = 0.002  # a branch with this probability is followed if the search wants it


@dataclass(frozen=True)
class Search:
    """One prompt whose answers are to be listed. Both functions take the tokens of an answer so far."""

    tokens: list[int]
    ends: Callable[[Sequence[int]], bool]  # whether the answer stops here
    wants: Callable[[Sequence[int]], bool]  # whether to follow it even though it is unlikely


class Branch(NamedTuple):
    """A finished answer, or the start of answers that were not followed further, with its probability."""

    tokens: tuple[int, ...]
    probability: float
    finished: bool
    is_greedy: bool = False


class _Tip(NamedTuple):
    """An answer that is being followed."""

    search: int
    tokens: tuple[int, ...]
    probability: float
    is_greedy: bool


def enumerate_answers(
    adapter: Adapter, path: Path, searches: Sequence[Search], temperature: float
) -> list[list[Branch]]:
    """Returns each search's branches. They do not overlap, and their probabilities add up to 1.

    The greedy answer is always followed, so at least one branch of each search is finished.
    """
    forest = path.forest
    found: list[list[Branch]] = [[] for _ in searches]
    tips: dict[int, list[_Tip]] = defaultdict(list)
    for number, search in enumerate(searches):
        tips[forest.insert(search.tokens)[-1]].append(_Tip(number, (), 1.0, True))
    while tips:
        followed: dict[tuple[int, int], list[_Tip]] = defaultdict(list)
        for nodes, logits in logits_at(adapter, path, list(tips), list(tips)):
            for node, choices in zip(nodes, _next_tokens(logits, temperature), strict=True):
                has_room = forest.depth[node] + 2 < adapter.cfg.n_ctx
                for tip in tips[node]:
                    branches, longer = _split(tip, choices, searches[tip.search], has_room)
                    found[tip.search] += branches
                    for child in longer:
                        followed[node, child.tokens[-1]].append(child)
        # In the order of their prompts, neighbours in a row share most of their keys.
        tips = {forest.grow(*step): followed[step] for step in sorted(followed)}
    return found


def _split(
    tip: _Tip, choices: list[tuple[int, float]], search: Search, has_room: bool
) -> tuple[list[Branch], list[_Tip]]:
    """Divides a tip's probability among finished answers, longer tips, and what is left over."""
    branches, longer, left_over = [], [], tip.probability
    for rank, (token, chance) in enumerate(choices):
        child = _Tip(tip.search, (*tip.tokens, token), tip.probability * chance, tip.is_greedy and rank == 0)
        if child.probability < FAINT and not child.is_greedy:
            break
        if not has_room or search.ends(child.tokens):
            branches.append(Branch(child.tokens, child.probability, True, child.is_greedy))
        elif child.is_greedy or child.probability >= LIKELY or search.wants(child.tokens):
            longer.append(child)
        else:
            continue
        left_over -= child.probability
    return [*branches, Branch(tip.tokens, max(0.0, left_over), False)], longer


def _next_tokens(
    logits: Float[Tensor, "node d_vocab"], temperature: float
) -> Iterator[list[tuple[int, float]]]:
    """For each node, the tokens that may follow it with their probabilities, the likeliest first."""
    # On a CPU, a few rows at a time stay in the processor's cache through all the steps.
    for part in logits.split(16 if logits.is_cpu else 1024):
        scaled = part.float() / temperature
        chances = scaled.sub_(scaled.amax(-1, keepdim=True)).clamp_(min=-60).softmax(-1)  # no slow denormals
        best = chances.amax(-1, keepdim=True)
        check_finite(best.flatten().tolist())
        rows, tokens = torch.nonzero(chances >= best.clamp(max=FAINT), as_tuple=True)
        choices: list[list[tuple[int, float]]] = [[] for _ in part]
        found = chances[rows, tokens].tolist()
        for row, token, chance in zip(rows.tolist(), tokens.tolist(), found, strict=True):
            choices[row].append((token, chance))
        yield from (sorted(listed, key=lambda choice: -choice[1]) for listed in choices)
