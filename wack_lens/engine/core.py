"""The engine: cuts work into waves that fit, runs each on the right path, and restores the order."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.budget import choose_budget, is_out_of_memory
from wack_lens.engine.capture import Picks, capture, score
from wack_lens.engine.choice import Choice
from wack_lens.engine.decoding import Answer, Request, decode
from wack_lens.engine.forest import padded_waves, tree_waves
from wack_lens.engine.forward import Shifts
from wack_lens.engine.passes import KeyPool, Packed, Padded, Path, Single
from wack_lens.engine.tracing import Bounds, trace
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter

T = TypeVar("T")
log = logging.getLogger("wack_lens")


class Engine:
    def __init__(self, model: Any, batch_tokens: int | None = None) -> None:
        if batch_tokens is not None and batch_tokens < 1:
            raise WackError(f"batch_tokens must be at least 1, not {batch_tokens}.")
        self.adapter = Adapter(model)
        self.tokens = self.adapter.tokens
        self.budget = choose_budget(self.adapter, batch_tokens)
        self.choice = Choice(self.adapter)
        self.tokens_computed = 0  # distinct tokens, for benchmarks
        self._pool = KeyPool()
        self._announced: set[str] = set()

    def check(self, tokens: Sequence[int], what: str, room: int = 0) -> None:
        """Refuses what the model cannot take whole: we never truncate."""
        cfg = self.adapter.cfg
        if not len(tokens):
            raise WackError(f"{what} has no tokens.")
        if len(tokens) + room > cfg.n_ctx:
            need = f"{len(tokens):,} tokens" + (f" and {room} for its answer" if room else "")
            raise WackError(f"{what} needs {need}, but the model takes at most {cfg.n_ctx:,}.")
        if min(tokens) < 0 or max(tokens) >= cfg.d_vocab:
            raise WackError(f"{what} has a token id outside the model's 0 to {cfg.d_vocab - 1:,}.")

    def generate(
        self,
        requests: Sequence[Request],
        *,
        whole_line: bool,
        shifts: Shifts | None = None,
        read: Sequence[str] = (),
    ) -> list[list[Answer]]:
        """For each request, the greedy answer and then the samples. `whole_line` stops at a newline.

        `read` names hook points whose state at the prompt's last token comes with the answers.
        """

        @cache
        def stops(token: int) -> bool:
            return token in self.tokens.ends or (whole_line and "\n" in self.tokens.decode([token]))

        def work(path: Path, wave: list[int]) -> list[list[Answer]]:
            return decode(self.adapter, path, [requests[index] for index in wave], stops, shifts, read)

        prompts = [request.tokens for request in requests]
        growth = [(request.max_new, 1 + request.n_samples) for request in requests]
        return _in_order(self._waves(prompts, growth, work))

    def score(self, sequences: Sequence[list[int]], starts: Sequence[int]) -> list[list[float]]:
        """The log-probability of each sequence's tokens from its start on."""

        def work(path: Path, wave: list[int]) -> list[list[float]]:
            return score(self.adapter, path, [sequences[i] for i in wave], [starts[i] for i in wave])

        return _in_order(self._waves(sequences, [(0, 1)] * len(sequences), work))

    def capture(
        self, prompts: Sequence[list[int]], picks: Sequence[Picks], names: Sequence[str]
    ) -> dict[str, Float[Tensor, "row ..."]]:
        """Each hook point's rows, prompt by prompt and pick by pick."""

        def work(path: Path, wave: list[int]) -> dict[str, Tensor]:
            return capture(self.adapter, path, [prompts[i] for i in wave], [picks[i] for i in wave], names)

        offsets = np.cumsum([0, *map(len, picks)])
        found: dict[str, Tensor] = {}
        for wave, values in self._waves(prompts, [(0, 1)] * len(prompts), work):
            rows = torch.from_numpy(np.concatenate([np.arange(offsets[i], offsets[i + 1]) for i in wave]))
            for name in names:
                value = values.pop(name)
                whole = found[name] if name in found else value.new_zeros(offsets[-1], *value.shape[1:])
                if whole.shape[1:] < value.shape[1:]:  # a key axis is as long as the longest prompt
                    whole = torch.nn.functional.pad(whole, (0, value.shape[-1] - whole.shape[-1]))
                whole[..., : value.shape[-1]][rows] = value
                found[name] = whole
        return found

    def trace(
        self, prompts: Sequence[list[int]], bounds: Sequence[Bounds], names: Sequence[str]
    ) -> list[dict[str, Float[Tensor, "token ..."]]]:
        """Each prompt's answer, token by token: hook points, attention to the context, and likelihood."""

        def work(path: Path, wave: list[int]) -> list[dict[str, Tensor]]:
            return trace(self.adapter, path, [prompts[i] for i in wave], [bounds[i] for i in wave], names)

        return _in_order(self._waves(prompts, [(0, 1)] * len(prompts), work))

    def _waves(
        self,
        prompts: Sequence[list[int]],
        growth: Sequence[tuple[int, int]],  # per prompt: new tokens at most, and answers
        work: Callable[[Path, list[int]], T],
    ) -> Iterator[tuple[list[int], T]]:
        for index, prompt in enumerate(prompts):
            self.check(prompt, f"Prompt {index}", growth[index][0])
        queue = deque(self._plan(prompts, growth, range(len(prompts))))
        while queue:
            name, wave = queue[0]
            path = self._path(name)
            try:
                result = work(path, wave)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if self.budget.per_wave == 1:
                    raise WackError(
                        "Out of memory on one prompt; use bfloat16 or a larger device."
                    ) from error
            else:
                self.tokens_computed += len(path.forest)
                queue.popleft()
                yield wave, result
                continue
            # Outside the handler, whose traceback would keep the failed pass's tensors alive.
            self.budget, self._pool = self.budget.halved(), KeyPool()
            log.warning("Out of memory: going on with %d tokens a pass.", self.budget.per_pass)
            queue = deque(self._plan(prompts, growth, [index for _, wave in queue for index in wave]))

    def _plan(
        self, prompts: Sequence[list[int]], growth: Sequence[tuple[int, int]], indices: Sequence[int]
    ) -> Iterator[tuple[str, list[int]]]:
        groups: dict[tuple[str, str], list[int]] = {}
        hooked = self.adapter.has_user_hooks
        for index in indices:
            groups.setdefault(
                self.choice.for_length(len(prompts[index]) + growth[index][0], hooked), []
            ).append(index)
        for (name, why), group in groups.items():
            if name not in self._announced:
                self._announced.add(name)
                log.info("Engine path: %s (%s).", name, why)
            own = [prompts[index] for index in group]
            if name == "packed":  # answers are a few tokens long, and many samples share a branch
                extra = [min(growth[index][0], 4) * (growth[index][1] + 1) // 2 for index in group]
                waves = tree_waves(own, extra, self.budget.per_wave)
            else:
                copies = [growth[index][1] for index in group]
                limit = min(self.budget.per_wave, self.budget.per_pass * 2 * max(copies))
                waves = padded_waves(own, copies, limit if name == "padded" else 1)
            yield from ((name, [group[index] for index in wave]) for wave in waves)

    def _path(self, name: str) -> Path:
        if name == "packed":
            return Packed(self.adapter, self._pool, self.budget.per_pass)
        return Single() if name == "single" else Padded(self.adapter)


def _in_order(waves: Iterator[tuple[list[int], list[T]]]) -> list[T]:
    found = {index: result for wave, results in waves for index, result in zip(wave, results, strict=True)}
    return [found[index] for index in range(len(found))]
