"""Edits of a model's state. A token that carries one is another node of the trie than the plain token."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.errors import WackError
from wack_lens.models.adapter import Hook


@dataclass(frozen=True, eq=False)
class Edit:
    """x becomes scale * x + shift + x @ down @ up: enough to add, replace, scale and project out.

    With a `bias` the last term is relu(x @ down + bias) @ up, which can leave most tokens alone.
    """

    hook_name: str
    head: int | None = None
    scale: float = 1.0
    shift: Float[Tensor, "..."] | None = None
    down: Float[Tensor, "feature rank"] | None = None
    up: Float[Tensor, "rank feature"] | None = None
    bias: Float[Tensor, " rank"] | None = None


Edits = Mapping[int, tuple[Edit, ...]]  # by the index of a prompt's token


def edit_hooks(
    marks: Mapping[int, object], nodes: Int[np.ndarray, "batch pos"]
) -> Iterator[tuple[str, Hook]]:
    """The hooks that carry out the edits among a forest's `marks` on the nodes of one pass."""
    flat = nodes.ravel()
    alike: dict[tuple, list[tuple[int, Edit]]] = defaultdict(list)
    for place in np.flatnonzero(np.isin(flat, list(marks))).tolist():
        mark = marks[flat[place]]
        for turn, edit in enumerate(mark if isinstance(mark, tuple) else ()):
            kind = (edit.hook_name, edit.head, edit.scale, edit.shift is None, id(edit.down), id(edit.up))
            alike[turn, kind].append((place, edit))
    by_hook: dict[str, list[list[tuple[int, Edit]]]] = defaultdict(list)
    for key in sorted(alike, key=lambda key: key[0]):  # a token's edits apply in their order
        by_hook[alike[key][0][1].hook_name].append(alike[key])
    return ((name, partial(_apply, name, nodes.shape, groups)) for name, groups in by_hook.items())


def _apply(
    name: str, shape: tuple[int, ...], groups: Sequence[Sequence[tuple[int, Edit]]], value: Tensor
) -> Tensor:
    edited = by_position(name, value, shape).clone()
    for group in groups:  # each differs only in its shifts, so it is one operation
        places, edit = torch.tensor([place for place, _ in group], device=value.device), group[0][1]
        target = edited if edit.head is None else edited[:, edit.head]
        old = target[places].float()
        new = old * edit.scale
        if edit.shift is not None:
            new += torch.stack([member.shift for _, member in group]).to(old).view_as(old)  # type: ignore[misc]
        if edit.down is not None and edit.up is not None:
            inner = old.flatten(1) @ edit.down.to(old)
            if edit.bias is not None:
                inner = (inner + edit.bias.to(old)).relu()
            new += (inner @ edit.up.to(old)).view_as(old)
        target[places] = new.to(value.dtype)
    return edited.view(value.shape)


def by_position(name: str, value: Tensor, shape: tuple[int, ...]) -> Float[Tensor, "batch_pos ..."]:
    if value.shape[:2] == shape:
        return value.flatten(0, 1)
    if len(value) == shape[0] * shape[1]:  # OPT's MLP runs on flattened tokens
        return value
    raise WackError(f"Hook point {name} holds {tuple(value.shape)}, which is not one value per token.")
