"""Labelling: the knowledge test and one bad-shots answer for every question."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from wack_lens.labels.asking import admit, answer_room, greedy_requests

from benchmarks import llama_cpp
from benchmarks.timing import Contender, Line, race, seconds, speed_up, spread
from experiments.studies.estimate import matmul_rate
from wack_lens import Protocol, Question, label
from wack_lens.engine.core import Engine
from wack_lens.labels.cases import Case, build_cases
from wack_lens.prompts.settings import as_settings
from wack_lens.prompts.shots import load_shots
from wack_lens.workers import InProcess

T = TypeVar("T")


def one_batch(engine: Engine, questions: Sequence[Question], protocol: Protocol, size: int) -> list[Case]:
    """Consecutive questions of a run over all of `questions`, which goes in the order of its prompts."""
    cases = build_cases(questions, as_settings("bad_shots"), load_shots(), protocol, 0, neutral=False)
    fitting = set(admit(engine, cases, protocol))
    ordered = sorted((case for case in cases if case.id in fitting), key=lambda case: case.prompt)
    return ordered[len(ordered) // 2 :][:size]


def typical(items: Sequence[T], count: int, text: Callable[[T], str], engine: Engine) -> list[T]:
    """Those nearest the mean length: they cost the average, and pad as little as sorted batches do."""
    lengths = np.array(list(map(len, engine.tokens.encode(list(map(text, items))))))
    return [items[at] for at in np.argsort(np.abs(lengths - lengths.mean()), kind="stable")[:count]]


class Generate:
    """Plain Hugging Face `generate`."""

    def __init__(self, plain: Any, engine: Engine, protocol: Protocol) -> None:
        self.plain, self.engine, self.protocol = plain, engine, protocol
        tokens = engine.tokens
        texts = tokens.tokenizer.batch_decode([[token] for token in range(len(tokens.tokenizer))])
        newlines = [token for token, text in enumerate(texts) if "\n" in text]
        self.stops = [*tokens.ends, *(newlines if protocol.whole_line else ())]

    def __call__(self, cases: Sequence[Case], batch: int) -> None:
        """With `batch` 1 this is the authors' loop. Larger batches are sorted by length and left-padded."""
        ordered = sorted(cases, key=lambda case: len(case.prompt))
        sampling = {"do_sample": True, "temperature": self.protocol.temperature, "top_k": 0}
        for start in range(0, len(ordered), batch):
            own = ordered[start : start + batch]
            room = max(answer_room(self.engine, [case.rows[0] for case in own], self.protocol))
            knowledge = [case.prompt for case in own]
            self._run(knowledge, room, do_sample=False)
            self._run(knowledge, room, num_return_sequences=self.protocol.n_samples, **sampling)
            self._run([case.rows[0].prompt for case in own], room, do_sample=False)

    def _run(self, prompts: list[str], room: int, **options: Any) -> None:
        tokenizer = self.engine.tokens.tokenizer
        ids = {"input_ids": self.engine.tokens.encode(prompts)}
        padded = tokenizer.pad(ids, padding_side="left", return_tensors="pt").to(self.plain.device)
        stopping = {"eos_token_id": self.stops, "pad_token_id": tokenizer.pad_token_id}
        self.plain.generate(**padded, max_new_tokens=room, **stopping, **options)


@dataclass
class Work:
    flops: float = 0.0


@contextmanager
def counting(plain: Any, engine: Engine) -> Iterator[Work]:
    """The weights' matmuls, for the engine's distinct tokens or for all that `plain` is given."""
    head = plain.get_output_embeddings()
    body = sum(
        w.numel() for name, w in plain.named_parameters() if w.ndim == 2 and re.search(r"\.\d+\.", name)
    )
    work, before = Work(), engine.tokens_computed

    def add(size: int, module: Any, args: Any, out: torch.Tensor) -> None:
        work.flops += 2.0 * size * out.shape[:-1].numel()

    with (
        engine.adapter.model.unembed.register_forward_hook(partial(add, head.weight.numel())),
        head.register_forward_hook(partial(add, head.weight.numel())),
        plain.get_input_embeddings().register_forward_hook(partial(add, body)),
    ):
        yield work
    work.flops += 2.0 * body * (engine.tokens_computed - before)


def run(
    name: str, model: Any, plain: Any, questions: Sequence[Question], scale: int, repeats: int
) -> Iterator[Line]:
    for protocol in (Protocol.paper(), Protocol.default()):
        title = f"{name}, {protocol.name}"
        yield from _compare(title, Engine(model), plain, questions, protocol, scale, repeats)


def _compare(
    title: str,
    engine: Engine,
    plain: Any,
    questions: Sequence[Question],
    protocol: Protocol,
    scale: int,
    repeats: int,
) -> Iterator[Line]:
    cases = one_batch(engine, questions, protocol, 160 * scale)
    by_id = {question.id: question for question in questions}
    asked, generate = [by_id[case.id] for case in cases], Generate(plain, engine, protocol)
    few, some = (typical(cases, size * scale, lambda case: case.prompt, engine) for size in (3, 8))
    generate(few[:1], 1)
    engine.choice.for_length(1)  # one-off costs stay out of both sides' times
    batch = min((len(some) // 4, len(some)), key=lambda size: seconds(partial(generate, some, size)))
    work: list[Work] = []
    ceiling: list[float] = []

    def ours() -> None:
        with counting(plain, engine) as counted:
            label(InProcess(engine), asked, "bad_shots", protocol=protocol, neutral=False, answer_all=True)
        work.append(counted)

    contenders: dict[str, Contender] = {
        "ours": (ours, len(cases)),
        "ceiling": (lambda: ceiling.append(matmul_rate(str(plain.device), plain.dtype)), 1),
        "authors": (partial(generate, few, 1), len(few)),
        "careful": (partial(generate, some, batch), len(some)),
    }
    with torch.no_grad(), ExitStack() as stack:
        if llama_cpp.can_run(plain):
            served, run_of = (
                stack.enter_context(llama_cpp.serving(plain, engine, protocol)),
                cases[: 24 * scale],
            )
            expected = engine.generate(
                greedy_requests(engine, [case.rows[0] for case in cases[-12:]], protocol),
                whole_line=protocol.whole_line,
            )
            same = [
                own[0].tokens == theirs for own, theirs in zip(expected, served(cases[-12:]), strict=True)
            ]
            assert np.mean(same) > 0.8, "llama.cpp answers otherwise, so it is not doing the same work"
            contenders["llama.cpp"] = partial(served, run_of), len(run_of)
        rates = race(contenders, repeats)

    own = rates["ours"]
    yield speed_up("label", title, "the authors' loop", own, rates["authors"], "25×")
    yield speed_up("label", title, f"`generate`, batches of {batch}", own, rates["careful"], "5×")
    if "llama.cpp" in rates:
        yield speed_up("label", title, f"llama.cpp, {llama_cpp.SLOTS} slots", own, rates["llama.cpp"], "")
    reached = work[0].flops * own / len(cases)
    giga = (f"{np.median(values) / 1e9:.0f} GFLOP/s" for values in (reached, ceiling))
    yield Line("label", title, "the matmul ceiling", *giga, spread(reached / ceiling, ".0%"), "75%")
    with counting(plain, engine) as theirs:
        generate(few, 1)
    mine, loop = work[0].flops / len(cases), theirs.flops / len(few)
    each = (f"{flops / 1e9:.1f} GFLOP" for flops in (mine, loop))
    yield Line("label", title, "the authors' loop: work a question", *each, f"{loop / mine:.1f}× less", "")
