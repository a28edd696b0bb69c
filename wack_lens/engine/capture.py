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
from wack_lens.engine.forward import locate, run_pass
from wack_lens.engine.passes import Pass, Path
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter
from wack_lens.models.hook_names import has_key_axis

Picks = Sequence[Sequence[int]]  # one prompt's output rows; each is the mean over its token indices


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
        if not waiting:
            raise _AllRead

    for step in path.passes(list(dict.fromkeys(line[-1] for line in lines))):
        where = locate(step, path.forest)[node]
        here = where != NONE
        terms = [torch.from_numpy(column[here]).to(adapter.device) for column in (row, where, weight)]
        row, node, weight = row[~here], node[~here], weight[~here]
        waiting = set(names)
        with suppress(_AllRead):
            hooks = [(name, partial(read, name, step, terms, waiting)) for name in names]
            run_pass(adapter, path.forest, step, where[:0], hooks)
        if waiting:
            raise WackError(f"Hook point {min(waiting)} exists but never fires in this model.")
    return {name: found[name].cpu() for name in names}


def _by_key_position(
    value: Float[Tensor, "batch head query key"], places: Tensor, key_depth: Tensor, width: int
) -> Float[Tensor, "place head width"]:
    """Returns attention rows with each key at its position in the prompt."""
    batch, query = places // value.shape[2], places % value.shape[2]
    chosen = value[batch, :, query].float()
    index = key_depth.to(value.device)[batch, None].expand_as(chosen)
    return chosen.new_zeros(*chosen.shape[:2], width).scatter_add_(-1, index, chosen)
