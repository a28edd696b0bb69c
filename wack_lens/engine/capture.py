"""Reading activations and log-probabilities at chosen tokens."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.edits import Edits, by_position
from wack_lens.engine.forest import NONE
from wack_lens.engine.forward import check_finite, locate, logits_at, run_pass
from wack_lens.engine.passes import Pass, Path
from wack_lens.errors import WackError
from wack_lens.models.adapter import Hook
from wack_lens.models.devices import upload
from wack_lens.models.hook_names import has_key_axis

Picks = Sequence[Sequence[int]]  # one prompt's output rows; each is the mean over its token indices
Step = tuple[int, int]  # a node, and a token that follows it
LOGPROBS = "logprobs"  # read like a hook point, [row, group]: the summed log-probability of each scored group


class ScoredPicks(list[Sequence[int]]):
    """One prompt's picks, with the groups of token indices whose LOGPROBS each of its rows gives."""

    def __init__(self, picks: Picks = (), scored: Picks = ()) -> None:
        super().__init__(picks)
        self.scored = scored


class _AllRead(Exception):
    """Ends a pass as soon as the last wanted hook point has fired."""


class StateReader:
    """Takes the mean state of each group of nodes from the passes that compute them, whoever runs those.

    No other state is kept beyond its hook. With `ends_passes`, the last hook of a pass raises `_AllRead`.
    """

    def __init__(self, path: Path, groups: Picks, names: Sequence[str], ends_passes: bool = False) -> None:
        self._adapter, self._forest = path.adapter, path.forest
        self._n_groups, self._names, self._ends_passes = len(groups), names, ends_passes
        row = np.repeat(np.arange(len(groups)), [len(nodes) for nodes in groups])
        node = np.array([node for nodes in groups for node in nodes], dtype=np.int64)
        self._left = row, node, (1 / np.bincount(row)[row]).astype(np.float32)
        self._found: dict[str, Tensor] = {}
        self._silent: set[str] = set()  # the hook points that have not fired in the latest pass

    def hooks(self, step: Pass) -> list[tuple[str, Hook]]:
        """Returns the hooks that read a pass."""
        if not self._names:
            return []
        self._check_fired()
        row, node, weight = self._left
        where = locate(step, self._forest)[node]
        here = where != NONE
        terms = [upload(column[here], self._adapter.device) for column in (row, where, weight)]
        self._left, self._silent = (row[~here], node[~here], weight[~here]), set(self._names)
        return [(name, partial(self._read, name, step, terms)) for name in self._names]

    def states(self) -> dict[str, Float[Tensor, "group ..."]]:
        """Returns each hook point's rows in float32, on the model's device."""
        self._check_fired()
        return self._found

    def _check_fired(self) -> None:
        if self._silent:
            raise WackError(f"Hook point {min(self._silent)} exists but never fires in this model.")

    def _read(self, name: str, step: Pass, terms: list[Tensor], value: Tensor) -> None:
        if name not in self._silent:
            return
        rows, places, weights = (term.to(value.device) for term in terms)
        if has_key_axis(name):
            depth = torch.from_numpy(np.append(self._forest.depth, 0))
            visible = torch.where(value <= torch.finfo(self._adapter.dtype).min / 2, 0, value)  # 0 if masked
            chosen = _by_key_position(visible, places, depth[step.keys], int(depth.max()) + 1)
        else:
            chosen = by_position(name, value, step.nodes.shape).index_select(0, places).float()
        if name not in self._found:
            self._found[name] = chosen.new_zeros(self._n_groups, *chosen.shape[1:])
        self._found[name].index_add_(0, rows, chosen.mul_(weights.view(-1, *[1] * (chosen.ndim - 1))))
        self._silent.remove(name)
        if self._ends_passes and not self._silent:
            raise _AllRead


class LogprobReader:
    """Takes the log-probabilities of tokens from the logits at the nodes before them.

    `groups` has, for each prompt, the groups of steps whose log-probabilities are summed.
    """

    def __init__(self, groups: Sequence[Sequence[Sequence[Step]]]) -> None:
        self._groups, self._found = groups, dict[Step, float]()
        self.following: dict[int, set[int]] = defaultdict(set)  # tokens, by each node whose logits are needed
        for node, token in (step for own in groups for group in own for step in group):
            self.following[node].add(token)

    def take(self, nodes: Sequence[int], logits: Float[Tensor, "node d_vocab"]) -> None:
        """Reads the logits of `nodes`."""
        asked = [(row, token) for row, node in enumerate(nodes) for token in self.following.pop(node, ())]
        if asked:
            rows, tokens = upload(asked, logits.device).T
            parts = logits.split(16 if logits.is_cpu else 1024)
            totals = torch.cat([part.float().logsumexp(-1) for part in parts])
            values = (logits[rows, tokens].float() - totals[rows]).tolist()
            check_finite(values)
            self._found.update(zip(((nodes[row], token) for row, token in asked), values, strict=True))

    def sums(self) -> list[list[float]]:
        """Returns the summed log-probability of each group of each prompt."""
        return [[sum((self._found[step] for step in group), 0.0) for group in own] for own in self._groups]


def scored_steps(line: Sequence[int], tokens: Sequence[int], picks: Picks) -> list[list[Step]]:
    """Returns the steps of each group of a prompt's tokens that its picks score. `line` has its nodes."""
    return [[(line[at - 1], tokens[at]) for at in group] for group in getattr(picks, "scored", ())]


def capture(
    path: Path,
    prompts: Sequence[Sequence[int]],
    picks: Sequence[Picks],
    names: Sequence[str],
    edits: Sequence[Edits],
) -> dict[str, Float[Tensor, "row ..."]]:
    """Returns one float32 row for each pick at each hook point."""
    lines = list(map(path.forest.insert, prompts, edits))
    groups = [[line[at] for at in pick] for line, own in zip(lines, picks, strict=True) for pick in own]
    tips, points = list(dict.fromkeys(line[-1] for line in lines)), [n for n in names if n != LOGPROBS]
    reader = StateReader(path, groups, points, ends_passes=LOGPROBS not in names)
    found = {}
    if LOGPROBS in names:
        scores = LogprobReader(list(map(scored_steps, lines, prompts, picks)))
        for nodes, logits in logits_at(path, tips, list(scores.following), reader.hooks):
            scores.take(nodes, logits)
        found[LOGPROBS] = torch.tensor([s for s, own in zip(scores.sums(), picks, strict=True) for _ in own])
    else:
        for step in path.passes(tips):
            with suppress(_AllRead):
                run_pass(path, step, np.zeros(0, dtype=np.int64), reader.hooks(step))
    return found | {name: states.cpu() for name, states in reader.states().items()}


def _by_key_position(
    value: Float[Tensor, "batch head query key"], places: Tensor, key_depth: Tensor, width: int
) -> Float[Tensor, "place head width"]:
    """Returns attention rows with each key at its position in the prompt."""
    batch, query = places // value.shape[2], places % value.shape[2]
    chosen = value[batch, :, query].float()
    index = key_depth.to(value.device)[batch, None].expand_as(chosen)
    return chosen.new_zeros(*chosen.shape[:2], width).scatter_add_(-1, index, chosen)
