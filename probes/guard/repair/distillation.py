"""Training a low-rank edit, with the model frozen, to match the unedited model on other prompts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from probes.guard.repair.gradient_pass import GradientPass, mixed_precision
from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Edit
from wack_lens.engine.forest import Forest
from wack_lens.errors import WackError

RANK = 64
DEPTHS = (0.03, 0.15, 0.27, 0.4, 0.53, 0.67)  # of the edited layers, as shares of the model's
# `down` starts with entries near 1 and `up` at 0, so they move at different rates.
LEARNING_RATES = {"down": 0.03, "bias": 0.015, "up": 0.0015}
FIRST_BIAS = -1.0
WARM_UP = 0.05
STATE_WEIGHT = 1.0
RIDGE = 0.3  # added to each variance before whitening, as a share of a typical one
LEAST_SIZE = 0.7  # of a whitened state's entries

State = dict[str, Tensor]  # all that training needs in order to go on, by "hook point/part"


@dataclass(frozen=True)
class Lesson:
    """The edited model should go on from `prompt` as the unedited one does from `reference`."""

    prompt: list[int]
    reference: list[int]
    continuation: list[int]
    weight: float = 1.0


def initial_state(engine: Engine, lessons: Sequence[Lesson], seed: int) -> State:
    """An edit that does nothing yet, and the scales of the states that it will read.

    It is trained on whitened states. A few directions are a hundred times larger than the rest, above all
    at a text's first token, and an edit that read them raw could take only tiny steps.
    """
    layers = sorted({int(depth * engine.adapter.cfg.n_layers) for depth in DEPTHS})
    forest, sequences, picks = Forest(), [], []
    for lesson in lessons:
        n_seen, sequence = len(forest), lesson.prompt + lesson.continuation[:-1]
        if new := [[index] for index, node in enumerate(forest.insert(sequence)) if node >= n_seen]:
            sequences.append(sequence)
            picks.append(new)
    generator = torch.Generator().manual_seed(seed)
    state: State = {}
    for name, states in engine.capture(
        sequences, picks, engine.adapter.hook_names("resid_post", layers)
    ).items():
        centre, width = states.median(0).values, states.shape[1]
        centred = (states - centre).double()
        variance = centred.square().mean(1).median()
        values, vectors = torch.linalg.eigh(centred.T @ centred / len(states))
        whiten = vectors / (values.clamp(min=0) + RIDGE * variance).sqrt() @ vectors.T
        # With fewer tokens than dimensions, most are empty, and no unit would ever pass its bias.
        whiten *= (LEAST_SIZE / (centred @ whiten).square().mean().sqrt()).clamp(min=1)
        parts = {
            "centre": centre,
            "whiten": whiten.float(),
            "spread": variance.sqrt().float(),
            "down": torch.randn(width, RANK, generator=generator),
            "bias": torch.full((RANK,), FIRST_BIAS),
            "up": torch.zeros(RANK, width),
        }
        state |= {f"{name}/{part}": value for part, value in parts.items()}
    return state


def edits_of(state: Mapping[str, Tensor]) -> tuple[Edit, ...]:
    """The edits that `state` stands for. Gradients flow through them."""
    edits = []
    for name in sorted(key.removesuffix("/centre") for key in state if key.endswith("/centre")):
        down = state[f"{name}/whiten"] @ state[f"{name}/down"] / len(state[f"{name}/down"]) ** 0.5
        bias = state[f"{name}/bias"] - state[f"{name}/centre"] @ down
        edits.append(Edit(name, down=down, bias=bias, up=state[f"{name}/up"] * state[f"{name}/spread"]))
    return tuple(edits)


def edited(edit: Edit, value: Float[Tensor, "batch pos d_model"]) -> Float[Tensor, "batch pos d_model"]:
    """What the engine makes of such an edit, at every token."""
    assert edit.down is not None and edit.bias is not None and edit.up is not None
    down, bias, up = (part.to(value.device) for part in (edit.down, edit.bias, edit.up))
    is_mixed = value.device.type in ("cpu", "cuda")
    with torch.autocast(value.device.type, enabled=False) if is_mixed else nullcontext():
        return (value.float() + (value.float() @ down + bias).relu() @ up).to(value.dtype)


def train(engine: Engine, batches: Sequence[Sequence[Lesson]], state: State, first: int, total: int) -> State:
    """Takes the steps from number `first` on, of `total` in all: one for each of `batches`."""
    adapter = engine.adapter
    state = {key: value.to(adapter.device, copy=True) for key, value in state.items()}
    trained = {key: state[key].requires_grad_() for key in state if key.rpartition("/")[2] in LEARNING_RATES}
    with adapter.lock, adapter.evaluating(), torch.enable_grad():
        for step, lessons in enumerate(batches, first):
            loss = _loss(engine, lessons, state)
            if not loss.isfinite():
                raise WackError(
                    "The repair's loss is NaN or infinite; load the model in bfloat16 or float32."
                )
            # Not `backward`, which would leave gradients on the model's own weights.
            gradients = torch.autograd.grad(loss, list(trained.values()))
            pace = min((step + 1) / (WARM_UP * total + 1), 1.0, 2 * (1 - step / total))
            _adam_step(state, dict(zip(trained, gradients, strict=True)), step, pace)
    return {key: value.detach().cpu() for key, value in state.items()}


@torch.no_grad()
def _adam_step(state: State, gradients: Mapping[str, Tensor], step: int, pace: float) -> None:
    """With its moments in `state`, which is plain tensors and so can be saved and sent to a worker."""
    for key, gradient in gradients.items():
        mean, square = (
            state.setdefault(f"{key}/{part}", torch.zeros_like(gradient)) for part in ("mean", "square")
        )
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient.square(), 0.01)
        direction = mean / (1 - 0.9 ** (step + 1)) / ((square / (1 - 0.99 ** (step + 1))).sqrt() + 1e-8)
        state[key] -= pace * LEARNING_RATES[key.rpartition("/")[2]] * direction


def _loss(engine: Engine, lessons: Sequence[Lesson], state: State) -> Float[Tensor, ""]:
    """How far the edited model is from the unedited one: in its next tokens, and in its edited states.

    The states teach every token where it should lie, and not only the few at which an answer is chosen.
    """
    edits = edits_of(state)
    names = [edit.hook_name for edit in edits]
    wanted = GradientPass(engine, [(lesson.reference, lesson.continuation) for lesson in lessons])
    found = GradientPass(engine, [(lesson.prompt, lesson.continuation) for lesson in lessons])
    with mixed_precision(engine.adapter):
        with torch.no_grad():
            wanted_logprobs, wanted_states = wanted.run([], names)
        logprobs, states = found.run([(edit.hook_name, partial(edited, edit)) for edit in edits], names)
    divergences = (wanted_logprobs.exp() * (wanted_logprobs - logprobs)).sum(-1)
    weights = [lesson.weight for lesson in lessons for _ in lesson.continuation]
    loss = divergences @ torch.tensor(weights).to(divergences)

    pairs = {
        found.places[number][ours]: wanted.places[number][theirs]
        for number, lesson in enumerate(lessons)
        for ours, theirs in _counterparts(lesson)
    }
    for name in names:
        device = states[name].device
        ours, theirs = torch.tensor(list(pairs.items())).T.to(device)
        target = wanted_states[name][theirs]
        size = (target - state[f"{name}/centre"].to(device)).square().sum(-1)
        size = size + len(target[0]) * state[f"{name}/spread"].to(device) ** 2
        distance = ((states[name][ours] - target).square().sum(-1) / size).sum()
        loss = loss + STATE_WEIGHT * distance.to(loss.device) / len(names)
    return loss / len(lessons)


def _counterparts(lesson: Lesson) -> Iterator[tuple[int, int]]:
    """The tokens that the two prompts share, and the last of each stretch that stands for another."""
    ours, theirs = (tokens + lesson.continuation[:-1] for tokens in (lesson.prompt, lesson.reference))
    for kind, start, end, other_start, other_end in SequenceMatcher(
        None, ours, theirs, autojunk=False
    ).get_opcodes():
        if kind == "equal":
            yield from zip(range(start, end), range(other_start, other_end), strict=True)
        elif kind == "replace":
            yield end - 1, other_end - 1
