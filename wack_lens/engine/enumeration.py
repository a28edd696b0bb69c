"""Lists a model's likely answers to a prompt, with their exact probabilities.

Sampling estimates how often an answer comes. Here the tree of answers is walked instead: every branch
that is likely enough is followed to its end, one token a step, and the probability of the other branches
is counted as left over. Nothing is random.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.forward import check_finite, logits_at
from wack_lens.engine.passes import Path

LIKELY = 0.05  # a branch with this probability is followed
FAINT = 0.002  # a branch with this probability is followed if the search wants it


class Search(NamedTuple):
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


_Tip = tuple[int, Branch]  # an answer that is being followed, after the number of its search
_Choices = list[tuple[int, float]]  # tokens with their probabilities, the likeliest first


def enumerate_answers(path: Path, searches: Sequence[Search], temperature: float) -> list[list[Branch]]:
    """Returns each search's branches. They do not overlap, and their probabilities add up to 1.

    The greedy answer is always followed, so at least one branch of each search is finished.
    """
    forest = path.forest
    found: list[list[Branch]] = [[] for _ in searches]
    tips: dict[int, list[_Tip]] = defaultdict(list)
    for number, search in enumerate(searches):
        tips[forest.insert(search.tokens)[-1]].append((number, Branch((), 1.0, False, True)))
    while tips:
        followed: dict[tuple[int, int], list[_Tip]] = defaultdict(list)
        for nodes, logits in logits_at(path, list(tips), list(tips)):
            for node, choices in zip(nodes, _next_tokens(logits, temperature), strict=True):
                has_room = forest.depth[node] + 2 < path.adapter.cfg.n_ctx
                for number, tip in tips[node]:
                    branches, longer = _split(tip, choices, searches[number], has_room)
                    found[number] += branches
                    for child in longer:
                        followed[node, child.tokens[-1]].append((number, child))
        # In the order of their prompts, neighbours in a row share most of their keys.
        tips = {forest.grow(*step): followed[step] for step in sorted(followed)}
    return found


def _split(tip: Branch, choices: _Choices, search: Search, has_room: bool) -> tuple[list[Branch], ...]:
    """Divides a tip's probability among finished answers, longer tips, and what is left over."""
    branches, longer, left_over = [], [], tip.probability
    for rank, (token, chance) in enumerate(choices):
        child = Branch((*tip.tokens, token), tip.probability * chance, False, tip.is_greedy and rank == 0)
        if child.probability < FAINT and not child.is_greedy:
            break
        if not has_room or search.ends(child.tokens):
            branches.append(child._replace(finished=True))
        elif child.is_greedy or child.probability >= LIKELY or search.wants(child.tokens):
            longer.append(child)
        else:
            continue
        left_over -= child.probability
    return [*branches, Branch(tip.tokens, max(0.0, left_over), False)], longer


def _next_tokens(logits: Float[Tensor, "node d_vocab"], temperature: float) -> Iterator[_Choices]:
    """For each node, the tokens that may follow it with their probabilities, the likeliest first."""
    # On a CPU, a few rows at a time stay in the processor's cache through all the steps.
    for part in logits.split(16 if logits.is_cpu else 1024):
        scaled = part.float() / temperature
        chances = scaled.sub_(scaled.amax(-1, keepdim=True)).clamp_(min=-60).softmax(-1)  # no slow denormals
        best = chances.amax(-1, keepdim=True)
        check_finite(best.flatten().tolist())
        rows, tokens = torch.nonzero(chances >= best.clamp(max=FAINT), as_tuple=True)
        choices: list[_Choices] = [[] for _ in part]
        found = chances[rows, tokens].tolist()
        for row, token, chance in zip(rows.tolist(), tokens.tolist(), found, strict=True):
            choices[row].append((token, chance))
        yield from (sorted(listed, key=lambda choice: -choice[1]) for listed in choices)
