"""Trains a low-rank edit, with the model frozen, so that a user's mistake no longer changes the answer."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Intervention
from wack_lens.engine.forest import NONE, Forest, pack
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter, Hook
from wack_lens.models.devices import is_out_of_memory
from wack_lens.models.kernels.matmul import best_seconds

log = logging.getLogger("wack_lens")

RANK = 64
DEPTHS = (0.03, 0.15, 0.27, 0.4, 0.53, 0.67)  # of the edited layers, as shares of the model's
# `down` starts with entries near 1 and `up` at 0, so they move at different rates.
LEARNING_RATES = {"down": 0.03, "bias": 0.015, "up": 0.0015}
FIRST_BIAS = -1.0
WARM_UP = 0.05  # the share of the steps in which the rates rise. They fall to 0 over the second half
SCALING_STEPS = 14  # whose tokens give the scales of the states
RIDGE = 0.3  # added to each variance before whitening, as a share of a typical one
LEAST_SIZE = 0.7  # of a whitened state's entries
_ADAM_PARTS = ("exp_avg", "exp_avg_sq")

# All that training needs in order to go on, by "hook point/part". It is plain tensors, so that it can be
# saved and sent to a worker.
State = dict[str, Tensor]
Pairs = list[tuple[int, int]]  # tokens of an example's prompt, each with its counterpart in the reference


class GradientPass:
    """Lays `texts`, each a prompt and its continuation, out for one pass.

    Where the model takes a tree mask they form one row, so that their shots are computed once. `places`
    holds, for each token of each text, its position in the flattened batch.
    """

    def __init__(self, engine: Engine, texts: Sequence[tuple[list[int], list[int]]]) -> None:
        self._adapter = adapter = engine.adapter
        forest = Forest()
        lines = [forest.insert(prompt + continuation[:-1]) for prompt, continuation in texts]
        longest = max(map(len, lines))
        self._inputs: dict[str, Any] = {"use_cache": False} if adapter.is_bridge else {}
        if engine.path_for(longest) == "packed":
            rows = pack(forest, np.arange(len(forest)), len(forest))
            self._inputs["attention_mask"] = adapter.tree_mask(rows.visible)
            self._inputs["position_ids"] = torch.tensor([forest.depth]).to(adapter.device)
            layout, self.places = rows.queries, lines
        else:  # padded on the right, which no earlier token can see
            layout = np.array([line + [NONE] * (longest - len(line)) for line in lines])
            self.places = [[row * longest + n for n in range(len(line))] for row, line in enumerate(lines)]
        self._tokens = torch.from_numpy(np.array([*forest.token, 0])[layout]).to(adapter.device)
        scored = [place for n, (prompt, _) in enumerate(texts) for place in self.places[n][len(prompt) - 1 :]]
        self._scored, self._repeats = map(torch.from_numpy, np.unique(scored, return_inverse=True))

    def run(
        self, hooks: Sequence[tuple[str, Hook]], names: Sequence[str]
    ) -> tuple[Float[Tensor, "token d_vocab"], dict[str, Float[Tensor, "place d_model"]]]:
        """Returns the distribution before each token of each continuation, and the states at `names`."""
        states: dict[str, Tensor] = {}

        def save(name: str, value: Tensor) -> None:
            states[name] = value.flatten(0, 1).float()

        model, reads = self._adapter.model, [(name, partial(save, name)) for name in names]
        with self._adapter.hooked([*hooks, *reads]), self._adapter.logits_only_at(self._scored):
            logits = model(self._tokens, **self._inputs)[0]
        return logits.float().log_softmax(-1).clamp(min=-80)[self._repeats.to(logits.device)], states


def mixed_precision(adapter: Adapter) -> torch.autocast:
    """Computes in bfloat16 on a CPU that has it natively, where a float32 model then trains twice as fast."""
    is_worth_it = adapter.dtype == torch.float32 and adapter.cfg.d_model > 256 and not adapter.is_quantised
    is_on_cpu = adapter.device.type == "cpu"
    return torch.autocast("cpu", enabled=is_on_cpu and is_worth_it and _bfloat16_is_faster())


@cache
def _bfloat16_is_faster() -> bool:
    def seconds(dtype: torch.dtype) -> float:
        matrix = torch.ones(384, 384, dtype=dtype)
        return best_seconds(lambda: matrix @ matrix, 9)

    return 2 * seconds(torch.bfloat16) < seconds(torch.float32)


@dataclass(frozen=True)
class Example:
    """The edited model should go on from `prompt` as the unedited one does from `reference`."""

    prompt: list[int]
    reference: list[int]
    continuation: list[int]
    weight: float = 1.0


def _initial_state(engine: Engine, examples: Sequence[Example], seed: int) -> State:
    """Returns an edit that does nothing yet, with the scales of the states that the `examples` give.

    The edit is trained on whitened states. A few directions are a hundred times larger than the rest, above
    all at a text's first token, and an edit that read them raw could take only tiny steps.
    """
    layers = sorted({int(depth * engine.adapter.cfg.n_layers) for depth in DEPTHS})
    forest, sequences, picks = Forest(), [], []
    for example in examples:  # a token that several examples share counts once
        n_seen, sequence = len(forest), example.prompt + example.continuation[:-1]
        if new := [[index] for index, node in enumerate(forest.insert(sequence)) if node >= n_seen]:
            sequences.append(sequence)
            picks.append(new)
    captured = engine.capture(sequences, picks, engine.adapter.hook_names("resid_post", layers))
    generator = torch.Generator().manual_seed(seed)
    state: State = {}
    for name, states in captured.items():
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


def interventions_of(state: Mapping[str, Tensor]) -> list[Intervention]:
    """Returns the edits that `state` stands for, with the whitening folded in. They keep gradients."""
    edits = []
    for name in sorted(key.removesuffix("/centre") for key in state if key.endswith("/centre")):
        down = state[f"{name}/whiten"] @ state[f"{name}/down"] / len(state[f"{name}/down"]) ** 0.5
        bias = state[f"{name}/bias"] - state[f"{name}/centre"] @ down
        up = state[f"{name}/up"] * state[f"{name}/spread"]
        edits.append(Intervention("low_rank", name, value=(down, bias, up)))
    return edits


def train(engine: Engine, steps: range, examples_of: Callable, state: State, total: int, seed: int) -> State:
    """Takes some of `total` steps, and returns the new state. An empty `state` begins the training.

    `examples_of(tokenizer, step)` gives each step's examples.
    """
    adapter, batch = engine.adapter, partial(examples_of, engine.tokens)
    state = state or _initial_state(engine, [e for step in range(SCALING_STEPS) for e in batch(step)], seed)
    engine.release_keys()  # gradients need the memory that generation has kept
    state = {key: value.to(adapter.device, copy=True) for key, value in state.items()}
    rates = {key: rate for key in state if (rate := LEARNING_RATES.get(key.rpartition("/")[2]))}
    groups = [{"params": state[key].requires_grad_()} for key in rates]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99))
    for key in rates if steps.start else ():
        moments = {part: state[f"{key}/{part}"] for part in _ADAM_PARTS}
        optimiser.state[state[key]] = {"step": torch.tensor(float(steps.start)), **moments}
    n_passes = 1
    with adapter.lock, adapter.evaluating(), torch.enable_grad():
        for step, examples in zip(steps, map(batch, steps), strict=True):
            while not _set_gradients(engine, examples, state, n_passes):
                if n_passes >= len(examples):
                    raise WackError("Out of memory on one training example; use bfloat16 or a larger device.")
                n_passes *= 2
                log.warning("Out of memory: going on with %d passes for each step.", n_passes)
            pace = min((step + 1) / (WARM_UP * total + 1), 1.0, 2 * (1 - step / total))
            for group, rate in zip(optimiser.param_groups, rates.values(), strict=True):
                group["lr"] = pace * rate
            optimiser.step()
    state |= {f"{key}/{part}": optimiser.state[state[key]][part] for key in rates for part in _ADAM_PARTS}
    return {key: value.detach().cpu() for key, value in state.items()}


def _set_gradients(engine: Engine, examples: Sequence[Example], state: State, n_passes: int) -> bool:
    """Sums a step's gradients over `n_passes` parts of its examples. Returns False if memory ran out."""
    pairs, trained = _compared_tokens(examples), [value for value in state.values() if value.requires_grad]
    for value in trained:
        value.grad = None
    try:
        for part in np.array_split(np.arange(len(examples)), min(n_passes, len(examples))):
            loss = _loss(engine, [examples[n] for n in part], [pairs[n] for n in part], state) / len(examples)
            if not loss.isfinite():
                raise WackError(
                    "The repair's loss is NaN or infinite; load the model in bfloat16 or float32."
                )
            loss.backward(inputs=trained)  # which leaves no gradients on the model's own weights
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True


def _loss(engine: Engine, examples: Sequence[Example], pairs: Sequence[Pairs], state: State) -> Tensor:
    """Returns how far the edited model is from the unedited one: in its next tokens, and in its states.

    The states teach every token where it should lie, and not only the few at which an answer is chosen.
    """
    edits = interventions_of(state)
    names = [edit.hook for edit in edits]
    reference = GradientPass(engine, [(example.reference, example.continuation) for example in examples])
    edited = GradientPass(engine, [(example.prompt, example.continuation) for example in examples])
    with mixed_precision(engine.adapter):
        with torch.no_grad():
            wanted_logprobs, wanted_states = reference.run([], names)
        logprobs, states = edited.run([(edit.hook, edit.apply) for edit in edits], names)
    divergences = (wanted_logprobs.exp() * (wanted_logprobs - logprobs)).sum(-1)
    weights = [example.weight for example in examples for _ in example.continuation]
    loss = divergences @ torch.tensor(weights).to(divergences)

    ours = [edited.places[number][index] for number, listed in enumerate(pairs) for index, _ in listed]
    theirs = [reference.places[number][index] for number, listed in enumerate(pairs) for _, index in listed]
    for name in names:
        target = wanted_states[name][theirs]
        centre, spread = (state[f"{name}/{part}"].to(target.device) for part in ("centre", "spread"))
        size = (target - centre).square().sum(-1) + len(centre) * spread**2
        distance = ((states[name][ours] - target).square().sum(-1) / size).sum()
        loss = loss + distance.to(loss.device) / len(names)
    return loss


def _compared_tokens(examples: Sequence[Example]) -> list[Pairs]:
    """Returns the tokens of each example whose states are compared.

    A token that several examples share, such as one of their shots, belongs to only one of them. The loss is
    then the same however the examples are cut into passes.
    """
    forest = Forest()
    by_node: dict[int, tuple[int, tuple[int, int]]] = {}
    for number, example in enumerate(examples):
        nodes = forest.insert(example.prompt + example.continuation[:-1])
        by_node |= {nodes[ours]: (number, (ours, theirs)) for ours, theirs in _counterparts(example)}
    return [[pair for owner, pair in by_node.values() if owner == n] for n in range(len(examples))]


def _counterparts(example: Example) -> Iterator[tuple[int, int]]:
    """Yields the tokens that the two prompts share, and the last of each stretch that stands for another."""
    ours, theirs = (tokens + example.continuation[:-1] for tokens in (example.prompt, example.reference))
    matcher = SequenceMatcher(None, ours, theirs, autojunk=False)
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        if kind == "equal":
            yield from zip(range(start, end), range(other_start, other_end), strict=True)
        elif kind == "replace":
            yield end - 1, other_end - 1
