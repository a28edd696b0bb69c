"""`Intervention`: a user's edit of the model's state, and how it becomes edits of a prompt's tokens."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Edit, Edits
from wack_lens.engine.positions import Located
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models.hook_names import has_key_axis

KINDS = ("add", "replace", "scale", "mean_ablate", "project_out")


@dataclass(frozen=True, eq=False)
class Intervention:
    """An edit at one hook point, such as `Intervention("scale", "z", 9, 0.0, head=6)`.

    `value` is the vector to add, to put in place or to project out, or the factor to scale by. For
    "mean_ablate" it is left out, and is then the mean over the prompts of the call at those tokens.
    `position` is "all", "last", a token index, a name from the call's `positions`, or "answer": the
    prompt's last token and every one after it. A name edits all the tokens of its place.
    """

    kind: Literal["add", "replace", "scale", "mean_ablate", "project_out"]
    hook: str
    layer: int | None = None
    value: Any = field(default=None, repr=False)
    head: int | None = field(default=None, kw_only=True)
    position: str | int = field(default="all", kw_only=True)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise WackError(f"An intervention's kind is one of {', '.join(KINDS)}, not {self.kind!r}.")
        if self.kind == "scale" and not isinstance(self.value, Real):
            raise WackError("To scale, give a number as the value.")
        if self.value is None and self.kind != "mean_ablate":
            raise WackError(f"An intervention of the kind {self.kind} needs a value.")
        if self.value is not None:
            value = torch.as_tensor(self.value).detach().float().cpu().clone()
            if not value.isfinite().all() or (self.kind == "project_out" and not value.any()):
                raise WackError("An intervention's value must be finite, and a direction must not be zero.")
            object.__setattr__(self, "value", value)


class Bound(NamedTuple):
    """An intervention that has been checked against a model."""

    edit: Edit
    position: str | int
    record: dict[str, Any]  # what a store says of it


def as_interventions(given: Intervention | Iterable[Intervention] | None) -> list[Intervention]:
    listed = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    if strays := [entry for entry in listed if not isinstance(entry, Intervention)]:
        raise WackError(f"Expected an Intervention, not {strays[0]!r:.60}.")
    return listed


def bind(
    engine: Engine, interventions: Sequence[Intervention], prompts: Sequence[Located] = ()
) -> list[Bound]:
    """`prompts` give a mean ablation its mean, on the unedited model."""
    bound = []
    for given in interventions:
        name = _hook_name(engine, given)
        shape = engine.capture([[0, 0]], [[[1]]], [name])[name].shape[1:]
        if given.head is not None:
            if len(shape) != 2 or not isinstance(given.head, Integral) or not 0 <= given.head < shape[0]:
                heads = f"heads 0 to {shape[0] - 1}" if len(shape) == 2 else "no heads"
                raise WackError(f"{name} has {heads}, so it has no head {given.head}.")
            shape = shape[1:]
        value = _mean(engine, name, given, prompts) if given.value is None else given.value
        head = None if given.head is None else int(given.head)
        record: dict[str, Any] = {
            "kind": given.kind,
            "hook": name,
            "head": head,
            "position": str(given.position),
        }
        if given.kind == "scale" or given.value is not None:
            record["value"] = float(value) if value.ndim == 0 else digest(value.flatten().tolist())
        bound.append(Bound(_edit(given.kind, Edit(name, head), value, shape), given.position, record))
    return bound


def _hook_name(engine: Engine, given: Intervention) -> str:
    if given.layer is None and given.hook not in engine.adapter.points:
        raise WackError(f"An intervention at {given.hook!r} needs a layer, or a hook point's full name.")
    names = engine.adapter.hook_names(given.hook, given.layer)
    if len(names) != 1 or has_key_axis(names[0]):
        raise WackError(f"An intervention edits one hook point with one value per token, not {names[0]}.")
    return names[0]


def _edit(kind: str, edit: Edit, value: Tensor, shape: torch.Size) -> Edit:
    if kind == "scale":
        return replace(edit, scale=float(value))
    if value.ndim == 0:
        value = value.expand(shape)
    if kind == "project_out" and value.numel() > shape.numel() and value[0].numel() == shape.numel():
        basis = torch.linalg.svd(value.flatten(1), full_matrices=False).Vh[
            : torch.linalg.matrix_rank(value.flatten(1))
        ]
        return replace(edit, down=basis.T, up=-basis)
    if value.numel() != shape.numel():
        raise WackError(
            f"The value has the shape {tuple(value.shape)}, and {edit.hook_name} holds {tuple(shape)}."
        )
    if kind == "project_out":
        unit = torch.nn.functional.normalize(value.reshape(1, -1))
        return replace(edit, down=unit.T, up=-unit)
    return replace(edit, scale=float(kind == "add"), shift=value.reshape(shape))


def _mean(engine: Engine, name: str, given: Intervention, prompts: Sequence[Located]) -> Tensor:
    """Over "all" it leaves out BOS, whose state is far larger than any other token's."""
    position = {"all": "mean", "answer": "last"}.get(str(given.position), given.position)
    picks = [[prompt.indices(position)] for prompt in prompts]
    if not picks:
        raise WackError("A mean ablation has no prompts to take its mean from.")
    states = engine.capture([prompt.tokens for prompt in prompts], picks, [name])[name]
    counts = torch.tensor([len(indices) for (indices,) in picks], dtype=torch.float32)
    mean = torch.tensordot(counts / counts.sum(), states, 1)
    return mean if given.head is None else mean[given.head]


def edits_of(bound: Sequence[Bound], prompt: Located, n_answer_tokens: int = 0) -> Edits:
    """For a prompt, and as many given tokens of its answer."""
    edits: dict[int, tuple[Edit, ...]] = defaultdict(tuple)
    size = len(prompt.tokens)
    for edit, position, _ in bound:
        indices = prompt.indices("last" if position == "answer" else position)
        for index in [*indices, *range(size, size + n_answer_tokens * (position in ("all", "answer")))]:
            edits[index] += (edit,)
    return dict(edits)


def ongoing(bound: Sequence[Bound]) -> tuple[Edit, ...]:
    """The edits of each token that the model generates."""
    return tuple(edit for edit, position, _ in bound if position in ("all", "answer"))


def edits_from_last(edits: tuple[Edit, ...], n_prompt_tokens: int, n_answer_tokens: int) -> Edits:
    return dict.fromkeys(range(n_prompt_tokens - 1, n_prompt_tokens + n_answer_tokens), edits)
