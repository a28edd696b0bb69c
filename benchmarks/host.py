"""Labelling on a simulated H100: the host's own time, and how much of it the GPU's time hides.

The engine gets a GPU's batch sizes and a model of one narrow layer. The time inside its passes and its choice
of tokens is taken out. In its place a pass costs the host as long as a 32-layer model takes for one token,
which is the time that Python needs to issue it. It also keeps the simulated GPU busy for as long as its
tokens would. The host waits for that where it would read a real GPU's result.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from benchmarks.timing import Line, seconds
from wack_lens import Question, label
from wack_lens.engine import decoding, passes
from wack_lens.engine.budget import GPU_LIMITS, Budget
from wack_lens.engine.core import Engine
from wack_lens.workers import InProcess

PAPER_QUESTIONS = 180_000
SETTINGS = ["bad_shots", "alice_bob"]  # and the neutral control, so three prompts for a known question
H100_KEYS = 114_000  # a quarter of the memory that Llama-3.1-8B leaves free on 80 GB, in tokens
TOKEN_SECONDS = 2 * 8e9 / 300e12  # 8 billion parameters, at 300 TFLOP/s


@dataclass
class Clock:
    """The time that has passed beside a simulated GPU."""

    to_issue: float  # a pass
    offset: float = 0.0  # from this process's CPU time
    busy_until: float = 0.0
    gpu: float = 0.0
    waited: float = 0.0

    def now(self) -> float:
        return time.process_time() + self.offset

    def free(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a function that does the same, and takes no time."""

        def call(*args: Any) -> Any:
            start, result = time.process_time(), function(*args)
            self.offset -= time.process_time() - start
            return result

        return call

    def queued(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a forward pass that joins the GPU's queue."""

        def call(tokens: Any, *args: Any) -> Any:
            self.gpu += tokens.numel() * TOKEN_SECONDS
            self.busy_until = max(self.busy_until, self.now()) + tokens.numel() * TOKEN_SECONDS
            self.offset += self.to_issue
            return self.free(forward)(tokens, *args)

        return call

    def wait(self, _: object) -> None:
        delay = max(0.0, self.busy_until - self.now())
        self.offset, self.waited = self.offset + delay, self.waited + delay


def run(shallow: Any, deep: Any, questions: Sequence[Question], protocol: str) -> Iterator[Line]:
    """Random weights know nothing, so half of the questions are answered under the settings regardless."""
    one_token = Engine(deep)
    one_token.score([[1, 2]], [1])
    clock = Clock(seconds(lambda: [one_token.score([[1, 2]], [1]) for _ in range(10)]) / 10)
    engine = Engine(shallow)
    engine.budget = Budget(GPU_LIMITS[0], H100_KEYS)

    def work(asked: Sequence[Question]) -> None:
        with TemporaryDirectory() as folder:
            for known in (False, True):
                options = {"protocol": protocol, "answer_all": known, "path": Path(folder, f"{known}.jsonl")}
                label(InProcess(engine), asked[known::2], SETTINGS, **options)  # type: ignore[arg-type]

    work(questions[:8])
    stand_ins = [
        (passes, "_NARROW", passes._WIDE),
        (engine.adapter, "forward", clock.queued(engine.adapter.forward)),
        (engine.adapter, "tree_mask", clock.free(engine.adapter.tree_mask)),
        (decoding, "most_likely", clock.free(decoding.most_likely)),
        (decoding, "sample", clock.free(decoding.sample)),
        (decoding, "is_busy", lambda _: clock.now() < clock.busy_until),
        (decoding, "check_finite", clock.wait),  # it is given the values that a step reads from the GPU
    ]
    with ExitStack() as stack:
        for stand_in in stand_ins:
            stack.enter_context(patch.object(*stand_in))
        start = clock.now()
        work(questions)
    elapsed, scale = clock.now() - start, PAPER_QUESTIONS / len(questions) / 60
    tokens = clock.gpu / TOKEN_SECONDS / len(questions)
    case = f"{len(questions):,} questions, {protocol}, {tokens:.0f} tokens each"
    host, gpu, both = (f"{scale * part:.1f}" for part in (elapsed - clock.waited, clock.gpu, elapsed))
    yield Line(
        "host", case, f"minutes for {PAPER_QUESTIONS:,}", f"host {host}", f"GPU {gpu}", f"{both} in all"
    )
