"""Putting edits on a user's model for a block, for all its prompts or for those that the detector picks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from probes.guard.attachment import attached, detached, hooking
from probes.guard.detection.detector import Detector
from probes.guard.detection.files import read_usable_detector
from probes.guard.detection.scorer import expects_hk_plus
from probes.guard.held_model import hold
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter
from wack_lens.models.identity import check_same_model
from wack_lens.prompts.prompt import Prompt, is_conversation

Editor = Callable[[Tensor], Tensor]  # gives a hook point's new value


@contextmanager
def editing(
    model: Any, editors: Mapping[str, Editor], info: Mapping[str, Any], what: str, gate: Any, answer: Any
) -> Iterator[None]:
    if gate is None and answer is not None:
        raise WackError("`answer` goes with `gate`, the prompt that it answers.")
    with detached(model):
        adapter = Adapter(model)
        if "model" in info:
            check_same_model(info["model"], adapter.identity, what)
        rows = None if gate is None else _fires(model, info, gate, answer)
        attach = hooking(
            model, adapter, [(name, partial(_on_rows, editor, rows)) for name, editor in editors.items()]
        )
    with attached(model, attach):
        yield


def _fires(model: Any, info: Mapping[str, Any], prompts: Any, answers: Any) -> Bool[Tensor, " prompt"]:
    """By the run's own detector, behind which the gate was tried, and not by a calibrated one."""
    if "run" not in info:
        raise WackError("A gate needs a run's detector, so it needs a steering or repair from `load`.")
    file = read_usable_detector(Path(info["run"]), setting=info.get("setting"))
    detector = Detector(hold(model, file.model, f"The detector in {info['run']}"), file, info.get("setting"))
    if isinstance(prompts, str | Prompt) or is_conversation(prompts):
        prompts, answers = [prompts], None if answers is None else [answers]
    return torch.from_numpy(expects_hk_plus(detector.predict_many(prompts, answers).to_numpy()))


def _on_rows(editor: Editor, rows: Tensor | None, value: Float[Tensor, "batch pos ..."]) -> Tensor:
    if rows is None:
        return editor(value)
    if len(value) % max(1, len(rows)) or not len(rows):
        raise WackError(f"The gate has {len(rows)} prompts, and the batch has {len(value)}.")
    # `generate` puts a prompt's beams or samples next to each other.
    chosen = rows.repeat_interleave(len(value) // len(rows)).to(value.device)
    return torch.where(chosen.view(-1, *[1] * (value.ndim - 1)), editor(value), value)
