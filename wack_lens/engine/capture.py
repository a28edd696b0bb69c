"""Reading activations at chosen positions of known sequences."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.edits import Edits, by_position
from wack_lens.engine.forest import NONE
from wack_lens.engine.forward import check_finite, locate, run_pass
from wack_lens.engine.passes import Pass, Path
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter
from wack_lens.models.hook_names import has_key_axis

Picks = Sequence[Sequence[int]]  # one prompt's output rows; each is the mean over its token indices
LOGPROBS = "logprobs"  # read like a hook point, [row, group]: the summed log-probability of each scored group


class ScoredPicks(list[Sequence[int]]):
    """One prompt's picks, with the groups of token indices whose LOGPROBS each of its rows gives."""

    def __init__(self, picks: Picks, scored: Picks) -> None:
        super().__init__(picks)
        self.scored = scored


class _AllRead(Exception):
    """Ends a pass as soon as the last wanted hook point has fired."""


def capture(
    adapter: Adapter,
    path: Path,
    prompts: Sequence[Sequence[int]],
    picks: Sequence[Picks],
    names: Sequence[str],
    edits: Sequence[Edits],
) -> dict[str, Float[Tensor, "row ..."]]:
    """Returns one float32 row for each pick at each hook point. No other state is kept beyond its hook."""
    lines = list(map(path.forest.insert, prompts, edits))
    picked = [
        [line[index] for index in pick] for line, rows in zip(lines, picks, strict=True) for pick in rows
    ]
    row = np.repeat(np.arange(len(picked)), [len(nodes) for nodes in picked])
    node = np.concatenate(picked)
    weight = (1 / np.bincount(row)[row]).astype(np.float32)
    depth = np.array([*path.forest.depth, 0])
    found: dict[str, Tensor] = {}

    def read(name: str, step: Pass, terms: list[Tensor], waiting: set[str], value: Tensor) -> None:
        if name not in waiting:
            return
        rows, places, weights = (term.to(value.device) for term in terms)
        if has_key_axis(name):
            visible = torch.where(value <= torch.finfo(adapter.dtype).min / 2, 0, value)  # masked keys give 0
            chosen = _by_key_position(
                visible, places, torch.from_numpy(depth[step.keys]), int(depth.max()) + 1
            )
        else:
            chosen = by_position(name, value, step.nodes.shape)[places].float()
        if name not in found:
            found[name] = chosen.new_zeros(len(picked), *chosen.shape[1:])
        found[name].index_add_(0, rows, chosen * weights.view(-1, *[1] * (chosen.ndim - 1)))
        waiting.remove(name)
        if not (waiting or len(before)):
            raise _AllRead

    groups = [getattr(rows, "scored", ()) for rows in picks]
    scored = [[line[at] for at in group] for line, own in zip(lines, groups, strict=True) for group in own]
    target = np.array(sorted({node for nodes in scored for node in nodes}), dtype=np.int64)
    before, logprob = np.array(path.forest.parent)[target], np.zeros(len(path.forest))
    points = [name for name in names if name != LOGPROBS]
    for step in path.passes(list(dict.fromkeys(line[-1] for line in lines))):
        place = locate(step, path.forest)
        where = place[node]
        here = where != NONE
        terms = [torch.from_numpy(column[here]).to(adapter.device) for column in (row, where, weight)]
        row, node, weight = row[~here], node[~here], weight[~here]
        waiting, ready = set(points), place[before] != NONE
        keep, source = np.unique(place[before[ready]], return_inverse=True)
        with suppress(_AllRead):
            hooks = [(name, partial(read, name, step, terms, waiting)) for name in points]
            logits = run_pass(adapter, path.forest, step, keep, hooks)
            if len(keep):
                tokens = np.array(path.forest.token)[target[ready]]
                logprob[target[ready]] = _logprobs(logits, source, tokens)
        target, before = target[~ready], before[~ready]
        if waiting:
            raise WackError(f"Hook point {min(waiting)} exists but never fires in this model.")
    if LOGPROBS in names:
        sums = torch.tensor([logprob[nodes].sum() for nodes in scored]).float().view(len(picks), -1)
        found[LOGPROBS] = sums.repeat_interleave(torch.tensor(list(map(len, picks))), 0)
    return {name: found[name].cpu() for name in names}


def _logprobs(logits: Float[Tensor, "kept d_vocab"], rows: np.ndarray, tokens: np.ndarray) -> list[float]:
    """Returns the log-probability of each of `tokens` under its row of the logits."""
    parts = logits.split(16 if logits.is_cpu else 1024)
    totals = torch.cat([part.float().logsumexp(-1) for part in parts])
    values = (logits[rows, tokens].float() - totals[rows]).tolist()
    check_finite(values)
    return values


def _by_key_position(
    value: Float[Tensor, "batch head query key"], places: Tensor, key_depth: Tensor, width: int
) -> Float[Tensor, "place head width"]:
    """Returns attention rows with each key at its position in the prompt."""
    batch, query = places // value.shape[2], places % value.shape[2]
    chosen = value[batch, :, query].float()
    index = key_depth.to(value.device)[batch, None].expand_as(chosen)
    return chosen.new_zeros(*chosen.shape[:2], width).scatter_add_(-1, index, chosen)
