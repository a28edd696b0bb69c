"""Running a path's passes through the model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.engine.forest import NONE, Forest
from wack_lens.engine.passes import Pass, Path
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter, Hook

Shifts = Mapping[str, Float[Tensor, "variant d_model"]]  # per hook point, what each variant adds


def locate(step: Pass, forest: Forest) -> Int[np.ndarray, " node"]:
    """The flat position of each of the forest's nodes in this pass, or NONE."""
    where = np.full(len(forest) + 1, NONE)
    where[step.nodes.ravel()[::-1]] = np.arange(step.nodes.size)[::-1]
    return where[:-1]


def by_position(name: str, value: Tensor, step: Pass) -> Float[Tensor, "batch_pos ..."]:
    if value.shape[:2] == step.nodes.shape:
        return value.flatten(0, 1)
    if len(value) == step.nodes.size:  # OPT's MLP runs on flattened tokens
        return value
    raise WackError(f"Hook point {name} holds {tuple(value.shape)}, which is not one value per token.")


def run_pass(
    adapter: Adapter,
    forest: Forest,
    step: Pass,
    keep: Int[np.ndarray, " kept"],
    hooks: Sequence[tuple[str, Hook]] = (),
    shifts: Shifts | None = None,
) -> Float[Tensor, "kept d_vocab"]:
    def spread(values: list[int]) -> Tensor:
        return torch.from_numpy(np.array([*values, 0])[step.nodes]).to(adapter.device)

    edits = []
    if shifts:
        variants = spread(forest.variant)
        edits = [(name, partial(_shift, table, variants)) for name, table in shifts.items()]
    with adapter.hooked([*edits, *hooks]):
        return adapter.forward(spread(forest.token), torch.from_numpy(keep).to(adapter.device), step.inputs)


def _shift(table: Tensor, variants: Tensor, value: Tensor) -> Tensor:
    return value + table.to(value)[variants.to(value.device)].view(value.shape)


def logits_at(
    adapter: Adapter,
    path: Path,
    tips: Sequence[int],
    wanted: Sequence[int],
    shifts: Shifts | None = None,
    states: Mapping[str, dict[int, Tensor]] | None = None,
) -> Iterator[tuple[list[int], Float[Tensor, "node d_vocab"]]]:
    """Computes up to `tips`, and yields each of the `wanted` nodes once, with its logits.

    `states` names hook points, and is filled with their values at those nodes.
    """
    left = np.array(wanted, dtype=np.int64)
    for step in path.passes(tips):
        where = locate(step, path.forest)[left]
        nodes, places = left[where != NONE].tolist(), where[where != NONE]
        hooks = [
            (name, partial(_keep, own, name, step, nodes, places)) for name, own in (states or {}).items()
        ]
        logits = run_pass(adapter, path.forest, step, places, hooks, shifts)
        if nodes:
            yield nodes, logits
        left = left[where == NONE]


def _keep(
    kept: dict[int, Tensor], name: str, step: Pass, nodes: list[int], places: np.ndarray, value: Tensor
) -> None:
    kept.update(zip(nodes, by_position(name, value, step)[places].float().cpu(), strict=True))


def check_finite(values: Sequence[float]) -> None:
    if not np.isfinite(values).all():
        raise WackError("The model's logits hold NaN or infinity; load it in bfloat16 or float32.")
