"""Puts a steering or a repair on a user's model: for all its prompts, or for those that a gate lets through.

A gate is the run's detector. It opens for a prompt if HK+ is likelier there than correct.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from probes.guard.detection.detector import Detector
from probes.guard.detection.files import read_detector
from probes.guard.detection.scorer import expects_hk_plus
from probes.guard.held_model import hold
from probes.guard.passes import PassTracker
from wack_lens.engine.edits import Intervention
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter
from wack_lens.models.hooks import attached, detached
from wack_lens.models.identity import check_same_model
from wack_lens.prompts.prompt import Prompt, is_conversation

Block = AbstractContextManager[None]
State = Float[Tensor, "batch pos ..."]


@contextmanager
def editing(
    model: Any, edits: Sequence[Intervention], info: Mapping[str, Any], gate: Any, answer: Any, force: bool
) -> Iterator[None]:
    """Does what `Steering.applied` describes. `info` is the record of a run's edit, or else empty."""
    if gate is None and answer is not None:
        raise WackError("`answer` goes with `gate`, the prompt that it answers.")
    with detached(model):
        adapter = Adapter(model)
        if "model" in info:
            check_same_model(info["model"], adapter.identity, info["file"])
    if gate is None and not force and (info.get("gate") or not info.get("helps", True)):
        reason = "did best behind a gate" if info["helps"] else "was not shown to help on held-out questions"
        arguments = "gate=prompt, answer=plain_answer" if info["gate"] == "post" else "gate=prompt"
        raise WackError(
            f"{info['file']} {reason}, and can break right answers if it edits every prompt. Use "
            f"applied(model, {arguments}) to edit only where the detector expects HK+, or "
            "applied(model, force=True) to edit every prompt all the same."
        )
    is_open = None if gate is None else _open_gates(model, info, gate, answer)
    tracker = PassTracker(model, getattr(adapter.model.tokenizer, "pad_token_id", None))
    needs_tracker = any(edit.position == "answer" for edit in edits)
    hooks = [(edit.hook, partial(_edit, edit, tracker, is_open)) for edit in edits]
    with attached(model, hooks, tracker.tracking if needs_tracker else nullcontext):
        yield


def _open_gates(model: Any, info: Mapping[str, Any], prompts: Any, answers: Any) -> Bool[Tensor, " prompt"]:
    """Asks the run's own detector, behind which the edit was tried, and not a calibrated one."""
    if "run" not in info:
        raise WackError("A gate needs a run's detector, so it needs a steering or repair from `load`.")
    file = read_detector(Path(info["run"]))
    setting = info.get("setting") if info.get("setting") in file.settings else None
    detector = Detector(hold(model, file.model, f"The detector in {info['run']}"), file, setting)
    if isinstance(prompts, str | Prompt) or is_conversation(prompts):
        prompts, answers = [prompts], None if answers is None else [answers]
    return torch.from_numpy(expects_hk_plus(detector.predict_many(prompts, answers).to_numpy()))


def _edit(edit: Intervention, tracker: PassTracker, is_open: Tensor | None, state: State) -> State:
    """The hook: returns the state with the edit made at its positions, in the rows whose gate is open."""
    batch, length = state.shape[:2]
    chosen = torch.ones(batch, length, dtype=torch.bool, device=state.device)
    if edit.position == "answer":
        to_end = torch.arange(length - 1, -1, -1, device=state.device)
        chosen = to_end <= tracker.after_prompt(state)[:, None]
    if is_open is not None:
        if not len(is_open) or batch % len(is_open):
            raise WackError(f"The gate has {len(is_open)} prompts, and the batch has {batch}.")
        # `generate` puts a prompt's beams or samples next to each other.
        chosen &= is_open.repeat_interleave(batch // len(is_open)).to(state.device)[:, None]
    return torch.where(chosen.view(batch, length, *[1] * (state.ndim - 2)), edit.apply(state), state)
