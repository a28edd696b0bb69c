"""`Watch`: a detector's readings, taken from the passes of a user's own `generate`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from probes.guard.attachment import attached, detached, hooking
from probes.guard.detection.files import DetectorFile
from probes.guard.detection.readings import Reading
from probes.guard.held_model import HeldModel
from wack_lens.engine.decoding import most_likely
from wack_lens.engine.lines import Ending
from wack_lens.errors import WackError

Judge = Callable[[Sequence[Reading], str], list[Any]]
# With these, a row of one pass is not the same text as that row of the next.
_REORDERING = ("assistant_model", "prompt_lookup_num_tokens", "penalty_alpha")


class Watch:
    """`before` and `after` hold a prediction for each prompt of the last `generate`."""

    def __init__(self, judge: Judge, ending: Ending, bos: Sequence[int]) -> None:
        self._judge, self._ending, self._bos = judge, ending, bos
        self._start_over()

    @property
    def before(self) -> list[Any]:
        return self._judge(self._readings(), "pre")

    @property
    def after(self) -> list[Any]:
        """Of each answer's first line. The model never reads the last token that it generates."""
        if self._first and not self._tokens:
            raise WackError("The model has read none of its answer; generate at least two tokens.")
        return self._judge(self._readings(), "post")

    def _start_over(self) -> None:
        self._seen: Int[Tensor, "batch pos"] | None = None
        self._next: Float[Tensor, "batch d_vocab"] | None = None  # the last pass's log-probabilities
        self._first: list[list[float]] = []
        self._tokens: list[Tensor] = []
        self._logprobs: list[Tensor] = []
        self._states: dict[str, list[Tensor]] = {}

    def _on_tokens(self, module: nn.Module, inputs: tuple[Int[Tensor, "batch pos"], ...]) -> None:
        tokens, seen = inputs[0], self._seen
        is_step = seen is not None and len(seen) == len(tokens)
        # Without a cache, each pass reads the whole text again.
        if is_step and tokens.shape[1] > 1:
            is_step = seen is not None and torch.equal(tokens[:, :-1], seen)
        if is_step and self._next is not None:
            self._tokens.append(tokens[:, -1])
            self._logprobs.append(self._next.gather(1, tokens[:, -1:].to(self._next.device))[:, 0])
        else:
            self._start_over()
            if self._bos and not (tokens == self._bos[0]).any(1).all():
                warnings.warn(
                    "The run's prompts begin with the tokenizer's bos_token and yours do not, which shifts "
                    "the detector's probabilities; put it before each.",
                    stacklevel=2,
                )
        self._seen = tokens

    def _on_state(self, name: str, value: Float[Tensor, "batch pos ..."]) -> None:
        self._states.setdefault(name, []).append(
            value[:, -1].detach().flatten(1).to(torch.float32, copy=True)
        )

    def _on_logits(self, module: nn.Module, inputs: Any, output: Any) -> None:
        logits = (output.logits if hasattr(output, "logits") else output[0])[:, -1].detach().float()
        self._first = self._first or most_likely(logits).tolist()
        self._next = logits.log_softmax(-1)

    def _readings(self) -> list[Reading]:
        if not self._first:
            raise WackError("The model has not run inside the `watching` block.")
        states = {name: torch.stack(steps, 1).cpu() for name, steps in self._states.items()}
        tokens, logprobs = ([step.tolist() for step in steps] for steps in (self._tokens, self._logprobs))
        readings = []
        for row, (_, top_logprob, entropy) in enumerate(self._first):
            said = [step[row] for step in tokens]
            length = next((n for n in range(len(said)) if self._ending.is_closed(said[: n + 1])), len(said))
            by_token = {name: value[row, : 1 + length] for name, value in states.items()}
            logprob = sum(step[row] for step in logprobs[:length])
            readings.append(Reading.of_tokens(by_token, top_logprob, entropy, logprob))
        return readings


@contextmanager
def watching(held: HeldModel, detector: DetectorFile, setting: str, judge: Judge) -> Iterator[Watch]:
    model = held.model
    network = (
        model.get_base_model()
        if hasattr(model, "peft_config") and hasattr(model, "get_base_model")
        else model
    )
    network = getattr(network, "original_model", network)
    if not hasattr(network, "get_input_embeddings"):
        raise WackError("A HookedTransformer's `generate` cannot be watched; call `predict` with its answer.")
    engine = held.verified()
    bos = [] if detector.questioner.framing.is_chat else engine.tokens.bos
    watch = Watch(judge, engine.ending(True, detector.protocol.skip_blank_lines), bos)
    with detached(model):
        hooks = [(name, partial(watch._on_state, name)) for name in detector.hook_names(setting)]
        on_states = hooking(model, engine.adapter, hooks)

    @contextmanager
    def attach() -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(on_states())
            stack.enter_context(network.get_input_embeddings().register_forward_pre_hook(watch._on_tokens))
            stack.enter_context(network.register_forward_hook(watch._on_logits))
            stack.enter_context(
                patch.object(model, "generate", partial(_generate, watch, model, model.generate))
            )
            yield

    with attached(model, attach):
        yield watch


def _generate(watch: Watch, model: Any, generate: Callable, *inputs: Any, **options: Any) -> Any:
    configs = [options.get("generation_config"), getattr(model, "generation_config", None)]
    beams = options.get("num_beams") or next(filter(None, (getattr(c, "num_beams", 0) for c in configs)), 1)
    if beams > 1 or any(options.get(name) is not None for name in _REORDERING):
        raise WackError("Only greedy decoding and sampling can be watched; call `predict` with the answer.")
    watch._start_over()
    return generate(*inputs, **options)
