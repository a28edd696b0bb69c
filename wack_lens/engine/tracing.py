"""Reading a given answer token by token: its states, where it looks, and how likely it is."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.engine.capture import Picks, StateReader
from wack_lens.engine.decoding import most_likely
from wack_lens.engine.forest import NONE
from wack_lens.engine.forward import locate, run_pass
from wack_lens.engine.passes import Pass, Path

ATTENTION = "attention"  # [token, head of any layer, 2]: the weight on the context, and on the answer so far
LIKELIHOOD = "likelihood"  # [token, 3]: its log-probability, the likeliest token's, and the entropy


class Bounds(NamedTuple):
    """Where a prompt's context starts and ends, and where its answer starts, as token indices."""

    context: int
    context_end: int
    answer: int
    picks: Picks = ()  # groups of tokens whose mean states follow those of the answer's tokens


def trace(
    path: Path, prompts: Sequence[Sequence[int]], bounds: Sequence[Bounds], names: Sequence[str]
) -> list[dict[str, Float[Tensor, "token ..."]]]:
    """Returns the hook points `names`, LIKELIHOOD and any ATTENTION at each token of each answer."""
    # Marking the bounds keeps a token that is one prompt's context from being another's answer.
    marks = [dict(zip(bound[:3], (1, 2, 3), strict=True)) for bound in bounds]
    lines = list(map(path.forest.insert, prompts, marks))
    answers = [line[bound.answer :] for line, bound in zip(lines, bounds, strict=True)]
    node = np.concatenate(answers)
    before, token = np.array(path.forest.parent)[node], np.array(path.forest.token)[node]
    regions = torch.zeros(len(path.forest) + 1, 2)
    regions[node, 1] = 1
    for line, bound in zip(lines, bounds, strict=True):
        regions[line[bound.context : bound.context_end], 0] = 1
    groups = [
        [[node] for node in answer] + [[line[at] for at in pick] for pick in bound.picks]
        for line, answer, bound in zip(lines, answers, bounds, strict=True)
    ]
    reader = StateReader(path, [group for own in groups for group in own], names)
    found: dict[str | int, Tensor] = {}  # a layer's number stands for its attention

    def put(name: str | int, rows: np.ndarray, value: Tensor) -> None:
        if name not in found:
            found[name] = value.new_zeros(len(node), *value.shape[1:], dtype=torch.float32)
        found[name][rows] = value.float()

    def run(step: Pass) -> None:
        where = locate(step, path.forest)
        rows, predicted = np.flatnonzero(where[node] != NONE), np.flatnonzero(where[before] != NONE)
        places = where[node[rows]]

        def attention(layer: int, value: Tensor) -> None:
            put(layer, rows, rearrange(value, "batch head query region -> (batch query) head region")[places])

        watching = path.adapter.watching(regions[step.keys].to(path.adapter.device), attention)
        with watching if len(rows) else nullcontext():
            logits = run_pass(path, step, where[before[predicted]], reader.hooks(step))
        if len(predicted):
            put(LIKELIHOOD, predicted, _likelihood(logits, torch.from_numpy(token[predicted])))

    for step in path.passes(list(dict.fromkeys(line[-1] for line in lines))):
        run(step)
    whole = {name: states.cpu().split(list(map(len, groups))) for name, states in reader.states().items()}
    whole[LIKELIHOOD] = found[LIKELIHOOD].cpu().split(list(map(len, answers)))
    if heads := [found[layer].cpu() for layer in range(path.adapter.cfg.n_layers) if layer in found]:
        whole[ATTENTION] = torch.cat(heads, 1).split(list(map(len, answers)))
    return [dict(zip(whole, parts, strict=True)) for parts in zip(*whole.values(), strict=True)]


def _likelihood(logits: Float[Tensor, "row d_vocab"], tokens: Int[Tensor, " row"]) -> Float[Tensor, "row 3"]:
    chunk = 16 if logits.device.type == "cpu" else 1024
    top, best, entropy = torch.cat([most_likely(part.float()) for part in logits.split(chunk)]).T
    said, highest = logits.gather(1, torch.stack([tokens.to(top.device), top.long()], 1)).float().T
    return torch.stack([said - highest + best, best, entropy], 1)
