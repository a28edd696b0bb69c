"""`Intervention`, the one way to edit a model's state, and the hooks that carry edits out in a pass.

A token that carries an intervention is another node of the trie than the plain token.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.errors import WackError
from wack_lens.models.adapter import Hook

Kind = Literal["add", "replace", "scale", "mean_ablate", "project_out", "low_rank"]


@dataclass(frozen=True, eq=False)
class Intervention:
    """An edit of the state `x` at one hook point.

    Parameters
    ----------
    kind, value
        "add" and "replace" take a vector, and "scale" a number. "project_out" takes a direction, or several
        as the rows of a matrix. "mean_ablate" takes none: it puts in the mean over the call's prompts at the
        same tokens. "low_rank" takes `(down, bias, up)`, and adds `relu(x @ down + bias) @ up`.
    hook, layer
        A short name such as "resid_post" with its layer, or a hook point's full name.
    head
        Edits only this head, at a hook point that has heads.
    position
        "all", "last", a token index, a name from the call's `positions`, or "answer": the prompt's last
        token and every one after it. A name edits all the tokens of its place.
    record
        Leave it out. Once the edit has been checked against a model, it holds what a store records of it.

    Examples
    --------
    >>> silence = Intervention("scale", "z", 9, 0.0, head=6, position="last")
    """

    kind: Kind
    hook: str
    layer: int | None = None
    value: Any = field(default=None, repr=False)
    head: int | None = field(default=None, kw_only=True)
    position: str | int = field(default="all", kw_only=True)
    record: Mapping[str, Any] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            kinds = ", ".join(get_args(Kind))
            raise WackError(f"An intervention's kind is one of {kinds}, not {self.kind!r}.")
        if self.value is None and self.kind != "mean_ablate":
            raise WackError(f"An intervention of the kind {self.kind} needs a value.")
        if self.kind == "scale":
            if not (isinstance(self.value, Real) and np.isfinite(float(self.value))):
                raise WackError("To scale, give a finite number as the value.")
        elif self.kind == "low_rank":  # its tensors are kept as they are, so that they can be trained
            down, bias, up = self.value
            if not down.shape == up.shape[::-1] == (len(down), len(bias)):
                raise WackError("low_rank takes down [feature, rank], bias [rank] and up [rank, feature].")
        elif self.value is not None:
            value = torch.as_tensor(self.value).detach().to("cpu", torch.float32, copy=True)
            if not value.isfinite().all() or (self.kind == "project_out" and not value.any()):
                raise WackError("An intervention's value must be finite, and a direction must not be zero.")
            object.__setattr__(self, "value", value)

    @property
    def shift(self) -> Tensor | None:
        """The vector that is added or put in place, for the kinds that have one."""
        return self.value if self.kind in ("add", "replace", "mean_ablate") else None

    def apply(self, state: Float[Tensor, "batch pos ..."]) -> Float[Tensor, "batch pos ..."]:
        """Returns `state` edited at every position, whatever `position` says. It can serve as a hook.

        Parameters
        ----------
        state : Tensor
            A hook point's value, whose first two axes are the batch and the position.

        Returns
        -------
        Tensor
            An edited copy, of the same shape and dtype.

        Examples
        --------
        >>> halve = Intervention("scale", "resid_post", 5, 0.5)
        >>> hooks = [("blocks.5.hook_resid_post", lambda state, hook: halve.apply(state))]
        >>> logits = model.run_with_hooks("The capital of France is", fwd_hooks=hooks)
        """
        return self.apply_to_tokens(state.flatten(0, 1)).view_as(state)

    def apply_to_tokens(
        self, states: Float[Tensor, "token ..."], shifts: Float[Tensor, "token ..."] | None = None
    ) -> Float[Tensor, "token ..."]:
        """Returns the edited states of single tokens. The arithmetic is in float32.

        Parameters
        ----------
        states : Tensor
            One row for each token.
        shifts : Tensor, optional
            One row for each token, which takes the place of `shift` for that token.

        Returns
        -------
        Tensor
            An edited copy of `states`, of the same shape and dtype.

        Examples
        --------
        >>> Intervention("scale", "resid_post", 5, 0.5).apply_to_tokens(torch.ones(2, 768))
        """
        old = (states if self.head is None else states[:, self.head]).flatten(1).float()
        with torch.autocast("cuda" if old.is_cuda else "cpu", enabled=False):
            new = self._compute(old, shifts).to(states.dtype)
        if self.head is None:
            return new.reshape(states.shape)
        edited = states.clone()
        edited[:, self.head] = new
        return edited

    def _compute(self, x: Float[Tensor, "token feature"], shifts: Tensor | None) -> Tensor:
        if self.kind == "scale":
            return x * float(self.value)
        if self.kind == "low_rank":
            down, bias, up = (part.to(x) for part in self.value)
            self._check_width(down, len(down), x)
            return x + (x @ down + bias).relu() @ up
        # One number stands for a whole vector of it, and only "project_out" may have several rows.
        rows = self.value.expand(x.shape[1]) if self.value.ndim == 0 else self.value
        is_one_row = self.kind != "project_out" or rows.ndim == 1 or rows.numel() == x.shape[1]
        rows = rows.reshape(1, -1) if is_one_row else rows.flatten(1)
        self._check_width(self.value, rows.shape[1], x)
        if self.kind == "project_out":
            basis = torch.linalg.svd(rows, full_matrices=False).Vh[: torch.linalg.matrix_rank(rows)].to(x)
            return x - x @ basis.T @ basis
        kept = x if self.kind == "add" else torch.zeros_like(x)
        return kept + (rows if shifts is None else shifts.reshape(len(x), -1)).to(x)

    def _check_width(self, value: Tensor, width: int, x: Tensor) -> None:
        if width != x.shape[1]:
            shape = tuple(value.shape)
            raise WackError(f"The value has the shape {shape}, and {self.hook} holds {x.shape[1]}.")


Edits = Mapping[int, tuple[Intervention, ...]]  # by the index of a token; each names its hook point in full
_Group = list[tuple[int, Intervention]]  # flat positions in a pass, with edits that differ only in `shift`


def edit_hooks(
    marks: Mapping[int, object], nodes: Int[np.ndarray, "batch pos"]
) -> Iterator[tuple[str, Hook]]:
    """Returns the hooks that carry out the edits among a forest's `marks` on the nodes of one pass."""
    flat = nodes.ravel()
    groups: dict[tuple, _Group] = defaultdict(list)
    for place in np.flatnonzero(np.isin(flat, list(marks))).tolist():
        mark = marks[flat[place]]
        for turn, edit in enumerate(mark if isinstance(mark, tuple) else ()):
            arithmetic = id(edit) if edit.shift is None else (edit.kind, edit.head, edit.shift.shape)
            groups[turn, edit.hook, arithmetic].append((place, edit))
    by_hook: dict[str, list[_Group]] = defaultdict(list)
    for key in sorted(groups, key=lambda key: key[0]):  # a token's edits apply in their order
        by_hook[key[1]].append(groups[key])
    return ((name, partial(_apply_groups, name, nodes.shape, listed)) for name, listed in by_hook.items())


def _apply_groups(name: str, shape: tuple[int, ...], groups: Sequence[_Group], value: Tensor) -> Tensor:
    edited = by_position(name, value, shape).clone()
    for group in groups:
        places, first = torch.tensor([place for place, _ in group], device=value.device), group[0][1]
        shifts = None if first.shift is None else torch.stack([edit.value for _, edit in group])
        edited[places] = first.apply_to_tokens(edited[places], shifts)
    return edited.view(value.shape)


def by_position(name: str, value: Tensor, shape: tuple[int, ...]) -> Float[Tensor, "batch_pos ..."]:
    """Returns a hook point's value with one row for each position of a pass of this `shape`."""
    if value.shape[:2] == shape:
        return value.flatten(0, 1)
    if len(value) == shape[0] * shape[1]:  # OPT's MLP runs on flattened tokens
        return value
    raise WackError(f"Hook point {name} holds {tuple(value.shape)}, which is not one value per token.")
