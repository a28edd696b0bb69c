"""The engine: cuts work into waves that fit, runs each on the right path, and restores the order."""

import logging
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.budget import choose_budget
from wack_lens.engine.capture import Picks, capture
from wack_lens.engine.choice import choose_path, slow_path_note
from wack_lens.engine.decoding import Answer, Chores, Request, decode
from wack_lens.engine.edits import Edits
from wack_lens.engine.forest import padded_waves, tree_waves
from wack_lens.engine.passes import KeyPool, Packed, Padded, Path, Single
from wack_lens.engine.scoring import can_resume, score, score_downstream
from wack_lens.engine.tracing import Bounds, trace
from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter
from wack_lens.models.devices import is_out_of_memory

T = TypeVar("T")
log = logging.getLogger("wack_lens")


class Growth(NamedTuple):
    """How many nodes a prompt may add to a wave beyond its own tokens, for planning the wave's memory."""

    max_new: int = 0
    spare: int = 0  # further tokens that a few answers take
    answers: int = 1
    edited: int = 0  # tokens that its edits keep it from sharing

    @property
    def nodes(self) -> int:
        """An estimate. Answers use about two fifths of their room, and many samples share a branch."""
        return self.edited + self.max_new * 2 // 5 * (self.answers + 1) // 2


class Engine:
    """Runs one model on prompts that are given as token ids, and computes each distinct token once.

    Work is cut into waves: groups of prompts whose keys fit in memory together. `batch_tokens` sets the
    tokens in one pass, in place of a budget taken from the free memory.
    """

    def __init__(self, model: Any, batch_tokens: int | None = None) -> None:
        if batch_tokens is not None and batch_tokens < 1:
            raise WackError(f"batch_tokens must be at least 1, not {batch_tokens}.")
        self.adapter = Adapter(model)
        self.tokens = self.adapter.tokens
        self.budget = choose_budget(self.adapter, batch_tokens)
        self.tokens_computed = 0  # distinct tokens, for benchmarks
        self.paths: dict[str, str] = {}  # those taken so far, each with its reason
        self.chores = Chores()
        self._pool = KeyPool()
        self._reuses_keys = False
        self._last_path: Path | None = None  # of the last wave, if its keys may be used again
        self._shapes: dict[str, torch.Size] = {}

    def check(self, tokens: Sequence[int], what: str, room: int = 0) -> None:
        """Raises unless the model can take `tokens` and `room` more. `what` names them in the message."""
        cfg = self.adapter.cfg
        if not len(tokens):
            raise WackError(f"{what} has no tokens.")
        if len(tokens) + room > cfg.n_ctx:
            need = f"{len(tokens):,} tokens" + (f" and {room} for its answer" if room else "")
            raise WackError(f"{what} needs {need}, but the model takes at most {cfg.n_ctx:,}.")
        if min(tokens) < 0 or max(tokens) >= cfg.d_vocab:
            raise WackError(f"{what} has a token id outside the model's 0 to {cfg.d_vocab - 1:,}.")

    def decode(self, requests: Sequence[Request], read: Sequence[str] = ()) -> list[list[Answer]]:
        """Returns each request's greedy answer and then its samples, as tokens. `generate` builds on it.

        `read` names hook points whose states, from the prompt's last token on, come with the answers.
        """

        def work(path: Path, wave: list[int]) -> list[list[Answer]]:
            if isinstance(path, Packed):
                path.prompts += [requests[index].tokens for index in wave]
            return decode(path, [requests[index] for index in wave], read, self.chores)

        growth = [
            Growth(r.max_new, r.spare, 1 + r.n_samples, _branch_length(r.tokens, r.edits)) for r in requests
        ]
        return self.run([request.tokens for request in requests], growth, work)

    def score(
        self, sequences: Sequence[list[int]], starts: Sequence[int], edits: Sequence[Edits] | None = None
    ) -> list[list[float]]:
        """Returns the log-probability of each token of each sequence, from the index in `starts` on."""
        scored = list(zip(sequences, starts, edits or [{}] * len(sequences), strict=True))

        def work(path: Path, wave: list[int]) -> list[list[float]]:
            return score(path, [scored[index] for index in wave])

        growth = [Growth(edited=_branch_length(tokens, changes)) for tokens, _, changes in scored]
        return self.run(sequences, growth, work)

    def score_variants(
        self, sequences: Sequence[list[int]], starts: Sequence[int], variants: Sequence[Sequence[Edits]]
    ) -> list[list[list[float]]]:
        """Returns what `score` does, once for each of a sequence's `variants`.

        A variant edits tokens before the sequence's start. Where it can, it reuses the unedited layers.
        """

        def work(path: Path, wave: list[int]) -> list[list[list[float]]]:
            assert isinstance(path, Packed)
            scored = [(sequences[n], starts[n], edits) for n in wave for edits in variants[n]]
            found = iter(score_downstream(path, scored, self.budget.per_wave // 2 + 1))
            return [[next(found) for _ in variants[n]] for n in wave]

        with self.adapter.lock:
            if self.path_for(max(map(len, sequences))) == "packed" and self._can_resume:
                return self.run(sequences, [Growth(edited=len(s)) for s in sequences], work)
        numbers = [number for number, listed in enumerate(variants) for _ in listed]
        edits = [variant for listed in variants for variant in listed]
        found = iter(self.score([sequences[n] for n in numbers], [starts[n] for n in numbers], edits))
        return [[next(found) for _ in listed] for listed in variants]

    @cached_property
    def _can_resume(self) -> bool:
        return can_resume(self.adapter)

    def capture(
        self,
        prompts: Sequence[list[int]],
        picks: Sequence[Picks],
        names: Sequence[str],
        edits: Sequence[Edits] | None = None,
    ) -> dict[str, Float[Tensor, "row ..."]]:
        """Returns each hook point's states, with one row for each pick of each prompt, in order."""
        changes = edits or [{}] * len(prompts)

        def work(path: Path, wave: list[int]) -> dict[str, Tensor]:
            tokens, rows, edited = ([column[index] for index in wave] for column in (prompts, picks, changes))
            return capture(path, tokens, rows, names, edited)  # type: ignore[arg-type]

        growth = [Growth(edited=length) for length in map(_branch_length, prompts, changes)]
        offsets = np.cumsum([0, *map(len, picks)])
        found: dict[str, Tensor] = {}
        for wave, values in self._waves(prompts, growth, work):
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
        """Returns, for each token of each prompt's answer, its states, attention and likelihood."""

        def work(path: Path, wave: list[int]) -> list[dict[str, Tensor]]:
            return trace(path, [prompts[i] for i in wave], [bounds[i] for i in wave], names)

        return self.run(prompts, [Growth()] * len(prompts), work)

    def release_keys(self) -> None:
        """Frees the memory that the packed path keeps for keys between calls."""
        self._pool, self._last_path = KeyPool(), None

    def reusing_keys(self) -> AbstractContextManager:
        """Lets `decode` and `score` start from the keys of prompts that were decoded in such a block lately.

        A prompt with a part removed then costs only its tokens from that part on. The model must not change
        between the blocks, and no states may be read in them.
        """
        return patch.object(self, "_reuses_keys", True)

    def path_for(self, longest: int) -> str:
        """Returns the name of the path that sequences of up to `longest` tokens take."""
        return choose_path(self.adapter, longest, self.adapter.has_user_hooks)[0]

    def state_shape(self, name: str) -> torch.Size:
        """Returns the shape of one token's state at a hook point."""
        if name not in self._shapes:
            self._shapes[name] = self.capture([[0, 0]], [[[1]]], [name])[name].shape[1:]
        return self._shapes[name]

    def run(
        self,
        prompts: Sequence[list[int]],
        growth: Sequence[Growth],
        work: Callable[[Path, list[int]], list[T]],
    ) -> list[T]:
        """Returns one result for each prompt, in order.

        `work(path, wave)` is called for each wave, a list of the prompts' indices, and returns its results.
        It is called again, on smaller waves, if memory runs out.
        """
        found: dict[int, T] = {}
        for wave, results in self._waves(prompts, growth, work):
            found.update(zip(wave, results, strict=True))
        return [found[index] for index in range(len(prompts))]

    def _waves(
        self, prompts: Sequence[list[int]], growth: Sequence[Growth], work: Callable[[Path, list[int]], T]
    ) -> Iterator[tuple[list[int], T]]:
        """Checks the prompts, and yields each wave with the result of `work` on it."""
        for index, prompt in enumerate(prompts):
            self.check(prompt, f"Prompt {index}", growth[index].max_new)
        with self.adapter.lock:
            queue = deque(self._plan(prompts, growth, range(len(prompts))))
            while queue:
                name, wave = queue[0]
                if (result := self._attempt(work, self._path(name), wave)) is not None:
                    yield queue.popleft()[1], result
                    continue
                self.budget, self._pool = self.budget.halved(), KeyPool()
                log.warning("Out of memory: going on with %d tokens a pass.", self.budget.per_pass)
                queue = deque(self._plan(prompts, growth, [index for _, wave in queue for index in wave]))

    def _attempt(self, work: Callable[[Path, list[int]], T], path: Path, wave: list[int]) -> T | None:
        """Returns the result of `work`, or None if memory ran out. By then the failed pass has been freed."""
        size_before = len(path.forest)
        try:
            result = work(path, wave)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if self.budget.per_wave == 1:
                raise WackError("Out of memory on one prompt; use bfloat16 or a larger device.") from error
            return None
        self.tokens_computed += len(path.forest) - size_before
        self._last_path = path if self._reuses_keys else None
        return result

    def _plan(
        self, prompts: Sequence[list[int]], growth: Sequence[Growth], indices: Sequence[int]
    ) -> Iterator[tuple[str, list[int]]]:
        """Yields the waves for the prompts at `indices`, each with the name of its path."""
        groups: dict[tuple[str, str], list[int]] = defaultdict(list)
        hooked = self.adapter.has_user_hooks
        for index in indices:
            longest = len(prompts[index]) + growth[index].max_new + growth[index].spare
            groups[choose_path(self.adapter, min(longest, self.adapter.cfg.n_ctx), hooked)].append(index)
        for (name, why), group in groups.items():
            if name not in self.paths:
                self.paths[name] = why
                log.info("Engine path: %s (%s).", name, why)
                if name != "packed":
                    warnings.warn(slow_path_note(name, why), stacklevel=2)
            members = [prompts[index] for index in group]
            if name == "packed":
                waves = tree_waves(members, [growth[index].nodes for index in group], self.budget.per_wave)
            else:
                copies = [growth[index].answers for index in group]
                limit = min(self.budget.per_wave, self.budget.per_pass * 2 * max(copies))
                waves = padded_waves(members, copies, limit if name == "padded" else 1)
            yield from ((name, [group[index] for index in wave]) for wave in waves)

    def _path(self, name: str) -> Path:
        last, self._last_path = self._last_path, None  # a wave that fails leaves keys half written
        if name == "packed" and self._reuses_keys and isinstance(last, Packed):
            if len(last.forest) > self.budget.per_wave:
                last.keep_latest(self.budget.per_wave // 2)
            return last
        if name == "packed":
            return Packed(self.adapter, self._pool, self.budget.per_pass)
        return Single(self.adapter) if name == "single" else Padded(self.adapter)


def _branch_length(tokens: Sequence[int], edits: Edits) -> int:
    """Returns how many tokens a prompt's edits keep it from sharing with other prompts.

    Edits from the first token on count as none, since all prompts then tend to have the same ones.
    """
    return len(tokens) - min(edits) if edits and min(edits) else 0
