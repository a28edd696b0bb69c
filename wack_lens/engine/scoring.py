"""The log-probabilities of given tokens, plainly and under many edits of one prompt."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wack_lens.engine.capture import LogprobReader
from wack_lens.engine.edits import Edits, Intervention, by_position
from wack_lens.engine.forward import Resume, logits_at, run_pass
from wack_lens.engine.passes import KeyPool, Packed, Pass, Path
from wack_lens.models.adapter import Adapter
from wack_lens.models.devices import is_device_error
from wack_lens.models.hook_names import full_name, split_name

Lines = Sequence[list[int]]  # the nodes of each sequence
Scored = tuple[Sequence[int], int, Edits]  # tokens, the index of the first one to score, and their edits


def score(path: Path, sequences: Sequence[Scored]) -> list[list[float]]:
    """Returns the log-probability of each sequence's tokens from its start on, teacher-forced."""
    lines = [path.forest.insert(tokens[:-1], edits) for tokens, _, edits in sequences]
    return _read(path, sequences, lines)


def _read(
    path: Path, sequences: Sequence[Scored], lines: Lines, resume: Resume | None = None
) -> list[list[float]]:
    groups = [
        [[(line[at - 1], tokens[at])] for at in range(start, len(tokens))]
        for line, (tokens, start, _) in zip(lines, sequences, strict=True)
    ]
    reader, tips = LogprobReader(groups), list(dict.fromkeys(line[-1] for line in lines))
    for nodes, logits in logits_at(path, tips, list(reader.following), resume=resume):
        reader.take(nodes, logits)
    return reader.sums()


def score_downstream(path: Packed, sequences: Sequence[Scored], limit: int) -> list[list[float]]:
    """Returns what `score` does, faster, for many edits of few prompts.

    Each sequence must edit a token before the first that it scores. The unedited prompts run once. An edited
    one then costs only its tokens from the first edit on, in the layers from the first edit up. At most about
    `limit` edited tokens are held at a time.
    """
    if not sequences:  # as when a prompt is patched into itself
        return []
    forest, by_layer = path.forest, defaultdict(list)
    for number, (_, _, edits) in enumerate(sequences):
        layers = [split_name(edit.hook)[1] or 0 for group in edits.values() for edit in group]
        by_layer[min(layers)].append(number)
    plain = [forest.insert(tokens[:-1]) for tokens, _, _ in sequences]
    size, states = len(forest), _block_inputs(path, [layer for layer in by_layer if layer])
    found: dict[int, list[float]] = {}
    for layer, waiting in by_layer.items():
        while waiting:
            numbers, lines = [], []
            while waiting and len(forest) - size < limit:
                numbers.append(waiting.pop())
                lines.append(forest.insert(sequences[numbers[-1]][0][:-1], sequences[numbers[-1]][2]))
            twin = np.zeros(len(forest), dtype=np.int64)
            twin[np.concatenate(lines)] = np.concatenate([plain[number] for number in numbers])
            resume = Resume(layer, states[layer], twin) if layer else None
            scored = _read(path, [sequences[number] for number in numbers], lines, resume)
            found.update(zip(numbers, scored, strict=True))
            forest.prune(size)
    return [found[number] for number in range(len(sequences))]


def _block_inputs(path: Packed, layers: Sequence[int]) -> dict[int, Tensor]:
    """Runs the whole forest, and returns each node's residual stream before each of `layers`."""
    parts: dict[int, list[Tensor]] = {layer: [] for layer in layers}

    def save(layer: int, step: Pass, value: Tensor) -> None:
        count = step.nodes.max() - step.nodes.min() + 1  # the rest of the last row is filling
        parts[layer].append(by_position("resid_pre", value, step.nodes.shape)[:count].clone())

    for step in path.passes([]):
        hooks = [(full_name("resid_pre", layer), partial(save, layer, step)) for layer in layers]
        run_pass(path, step, np.zeros(0, dtype=np.int64), hooks)
    return {layer: torch.cat(states) for layer, states in parts.items()}


def can_resume(adapter: Adapter) -> bool:
    """Returns whether a pass can start at a later block. It cannot where layers share their keys."""
    name = full_name("resid_pre", adapter.cfg.n_layers - 1)
    trial: list[Scored] = [([11, 5, 9, 14, 3, 8], 3, {1: (Intervention("scale", name, value=0.5),)})]
    try:
        found = score_downstream(Packed(adapter, KeyPool(), 64), trial, 64)
    except Exception as failure:  # a block can miss its predecessors in any way
        if is_device_error(failure):
            raise
        return False
    expected = score(Packed(adapter, KeyPool(), 64), trial)
    return np.allclose(found, expected, atol=1e-3 if adapter.dtype == torch.float32 else 0.5)
