"""Checking interventions against a model, and finding the tokens of a prompt that each one edits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Edits, Intervention
from wack_lens.engine.positions import Located
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models.hook_names import has_key_axis


def as_interventions(given: Intervention | Iterable[Intervention] | None) -> list[Intervention]:
    """Returns a user's `interventions` argument as a list."""
    listed = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    if strays := [entry for entry in listed if not isinstance(entry, Intervention)]:
        raise WackError(f"Expected an Intervention, not {strays[0]!r:.60}.")
    return listed


def bind(
    engine: Engine, interventions: Sequence[Intervention], prompts: Sequence[Located] = ()
) -> list[Intervention]:
    """Checks interventions against the model, and returns them with a full hook name, value and `record`.

    `prompts` give a mean ablation its mean, on the unedited model. Binding twice changes nothing.
    """
    return [given if given.record else _bind(engine, given, prompts) for given in interventions]


def _bind(engine: Engine, given: Intervention, prompts: Sequence[Located]) -> Intervention:
    name = _hook_name(engine, given)
    shape = engine.state_shape(name)
    if given.head is not None and (len(shape) != 2 or given.head not in range(shape[0])):
        heads = f"heads 0 to {shape[0] - 1}" if len(shape) == 2 else "no heads"
        raise WackError(f"{name} has {heads}, so it has no head {given.head}.")
    head = None if given.head is None else int(given.head)
    record: dict[str, Any] = {"kind": given.kind, "hook": name, "head": head, "position": str(given.position)}
    bound = replace(given, hook=name, layer=None, head=head, record=record)
    if given.value is None:
        return replace(bound, value=_mean(engine, name, given, prompts))
    parts = given.value if given.kind == "low_rank" else [torch.as_tensor(given.value).float()]
    numbers = [number for part in parts for number in part.flatten().tolist()]
    record["value"] = numbers[0] if parts[0].ndim == 0 else digest(numbers)
    bound.apply_to_tokens(torch.zeros(1, *shape))  # which raises if the value does not fit
    return bound


def _hook_name(engine: Engine, given: Intervention) -> str:
    if given.layer is None and given.hook not in engine.adapter.points:
        raise WackError(f"An intervention at {given.hook!r} needs a layer, or a hook point's full name.")
    names = engine.adapter.hook_names(given.hook, given.layer)
    if len(names) != 1 or has_key_axis(names[0]):
        raise WackError(f"An intervention edits one hook point with one value per token, not {names[0]}.")
    return names[0]


def _mean(engine: Engine, name: str, given: Intervention, prompts: Sequence[Located]) -> Tensor:
    """Returns the prompts' mean state. Over "all" it leaves out BOS, whose state dwarfs the others."""
    position = {"all": "mean", "answer": "last"}.get(str(given.position), given.position)
    picks = [[prompt.indices(position)] for prompt in prompts]
    if not picks:
        raise WackError("A mean ablation has no prompts to take its mean from.")
    states = engine.capture([prompt.tokens for prompt in prompts], picks, [name])[name]
    counts = torch.tensor([len(indices) for (indices,) in picks], dtype=torch.float32)
    mean = torch.tensordot(counts / counts.sum(), states, 1)
    return mean if given.head is None else mean[given.head]


def edits_of(interventions: Sequence[Intervention], prompt: Located, n_answer_tokens: int = 0) -> Edits:
    """Returns the edits of each token of a prompt, and of `n_answer_tokens` given tokens after it."""
    edits: dict[int, tuple[Intervention, ...]] = defaultdict(tuple)
    answer = range(len(prompt.tokens), len(prompt.tokens) + n_answer_tokens)
    for edit in interventions:
        indices = prompt.indices("last" if edit.position == "answer" else edit.position)
        for index in [*indices, *answer] if answer_edits([edit]) else indices:
            edits[index] += (edit,)
    return dict(edits)


def answer_edits(interventions: Sequence[Intervention]) -> tuple[Intervention, ...]:
    """Returns those of the interventions that also edit each token that the model generates."""
    return tuple(edit for edit in interventions if edit.position in ("all", "answer"))
