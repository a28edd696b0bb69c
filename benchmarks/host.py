"""The host's share of labelling on a GPU, measured on a CPU: all the work that is not arithmetic on tensors.

The engine gets a GPU's batch sizes and a model of one narrow layer. The time inside its passes and its choice
of tokens is taken out. In its place each pass counts as long as a 32-layer model takes for a single token,
which is the time that Python needs to issue a pass.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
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


def run(shallow: Any, deep: Any, questions: Sequence[Question], protocol: str) -> Iterator[Line]:
    """Random weights know nothing, so half of the questions are answered under the settings regardless."""
    one_token = Engine(deep)
    one_token.score([[1, 2]], [1])
    to_issue = seconds(lambda: [one_token.score([[1, 2]], [1]) for _ in range(10)]) / 10
    engine, spent, calls = Engine(shallow), Counter[str](), Counter[str]()
    engine.budget = Budget(GPU_LIMITS[0], H100_KEYS)

    def clocked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            start, result = time.process_time(), function(*args)
            spent[name] += time.process_time() - start  # type: ignore[assignment]
            calls[name] += 1
            return result

        return call

    def work(asked: Sequence[Question]) -> None:
        with TemporaryDirectory() as folder:
            for known in (False, True):
                options = {"protocol": protocol, "answer_all": known, "path": Path(folder, f"{known}.jsonl")}
                label(InProcess(engine), asked[known::2], SETTINGS, **options)  # type: ignore[arg-type]

    work(questions[:8])
    with ExitStack() as stack:
        stack.enter_context(patch.object(passes, "_NARROW", passes._WIDE))
        for owner, name in ((engine.adapter, "forward"), (engine.adapter, "tree_mask")):
            stack.enter_context(patch.object(owner, name, clocked(name, getattr(owner, name))))
        for name in ("most_likely", "sample"):
            stack.enter_context(patch.object(decoding, name, clocked(name, getattr(decoding, name))))
        before, whole = engine.tokens_computed, seconds(lambda: work(questions))
    host = whole - sum(spent.values()) + calls["forward"] * to_issue
    tokens = (engine.tokens_computed - before) / len(questions)
    case = f"{len(questions):,} questions, {protocol}, {tokens:.0f} tokens each, {calls['forward']} passes"
    minutes = f"{PAPER_QUESTIONS * host / len(questions) / 60:.1f} minutes for {PAPER_QUESTIONS:,}"
    yield Line("host", case, "", f"{len(questions) / host:.0f}/s", "", minutes)
