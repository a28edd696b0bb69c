"""Running a path's passes through the model."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.engine.edits import edit_hooks
from wack_lens.engine.forest import NONE, Forest
from wack_lens.engine.passes import Pass, Path
from wack_lens.errors import WackError
from wack_lens.models.adapter import Hook
from wack_lens.models.devices import upload
from wack_lens.models.hook_names import full_name


class Resume(NamedTuple):
    """Lets a pass start at `layer`. Below it, each edited node has the state of its unedited `twin`."""

    layer: int
    states: Float[Tensor, "plain_node d_model"]
    twin: Int[np.ndarray, " node"]


def locate(step: Pass, forest: Forest) -> Int[np.ndarray, " node"]:
    """Returns the flat position of each of the forest's nodes in this pass, or NONE."""
    where = np.full(len(forest) + 1, NONE)
    where[step.nodes.ravel()[::-1]] = np.arange(step.nodes.size)[::-1]
    return where[:-1]


def run_pass(
    path: Path,
    step: Pass,
    keep: Int[np.ndarray, " kept"],
    hooks: Sequence[tuple[str, Hook]] = (),
    resume: Resume | None = None,
) -> Float[Tensor, "kept d_vocab"]:
    """Runs one pass and returns the logits at the flat positions `keep`. `hooks` see states after edits."""
    adapter, forest = path.adapter, path.forest
    tokens = upload(np.append(forest.token, 0)[step.nodes], adapter.device)
    hooks = [*edit_hooks(forest.marks, step.nodes), *hooks] if forest.marks else hooks
    if resume:
        states = resume.states[upload(resume.twin[step.nodes], resume.states.device)]
        hooks = [(full_name("resid_pre", resume.layer), lambda value: states.to(value)), *hooks]
    first_layer = resume.layer if resume else 0
    with adapter.hooked(hooks):
        return adapter.forward(tokens, upload(keep, adapter.device), step.inputs, first_layer)


def logits_at(
    path: Path,
    tips: Sequence[int],
    wanted: Sequence[int],
    hooks: Callable[[Pass], Sequence[tuple[str, Hook]]] = lambda step: (),
    resume: Resume | None = None,
) -> Iterator[tuple[list[int], Float[Tensor, "node d_vocab"]]]:
    """Computes up to `tips`, and yields each of the `wanted` nodes once, with its logits.

    `hooks` gives the hooks of each pass.
    """
    forest, left = path.forest, np.array(wanted, dtype=np.int64)
    # A node that an earlier wave computed has left only its keys, so a copy of it is computed.
    copies = np.array([forest.copy(n) if n < forest.computed else n for n in wanted], dtype=np.int64)
    steps = path.passes(tips)
    step = next(steps, None)
    while step:
        where = locate(step, forest)[copies]
        nodes, places = left[where != NONE].tolist(), where[where != NONE]
        logits = run_pass(path, step, places, hooks(step), resume)
        step = next(steps, None)  # planned while a GPU runs this pass, and before the caller waits for it
        if nodes:
            yield nodes, logits
        left, copies = left[where == NONE], copies[where == NONE]


def check_finite(values: Sequence[float]) -> None:
    """Raises if a value that came from the logits is NaN or infinite, as happens in float16."""
    if not np.isfinite(values).all():
        raise WackError("The model's logits hold NaN or infinity; load it in bfloat16 or float32.")
