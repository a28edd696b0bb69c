"""Labelling: the knowledge test and one bad-shots answer for every question."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.timing import Line, race, seconds, speed_up, spread
from experiments.studies.estimate import matmul_rate
from wack_lens import Protocol, Question, label
from wack_lens.engine.core import Engine
from wack_lens.labels.asking import admit, answer_room
from wack_lens.labels.cases import Case, build_cases
from wack_lens.prompts.settings import as_settings
from wack_lens.prompts.shots import load_shots
from wack_lens.workers import InProcess


def one_batch(engine: Engine, questions: Sequence[Question], protocol: Protocol, size: int) -> list[Case]:
    """Consecutive questions of a run over all of `questions`, which goes in the order of its prompts."""
    cases = build_cases(questions, as_settings("bad_shots"), load_shots(), protocol, 0, neutral=False)
    fitting = set(admit(engine, cases, protocol))
    ordered = sorted((case for case in cases if case.id in fitting), key=lambda case: case.prompt)
    return ordered[len(ordered) // 2 :][:size]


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


def matmul_flops(plain: Any, engine: Engine, work: Any) -> float:
    """Runs `work`, and counts the weights' matmuls for its distinct tokens and its logits."""
    head = plain.get_output_embeddings().weight
    blocks = [
        w
        for name, w in plain.named_parameters()
        if w.ndim == 2 and any(part.isdigit() for part in name.split("."))
    ]
    before, logits = engine.tokens_computed, []
    with engine.adapter.model.unembed.register_forward_hook(lambda _, __, out: logits.append(out.shape[1])):
        work()
    return 2.0 * (
        (engine.tokens_computed - before) * sum(w.numel() for w in blocks) + sum(logits) * head.numel()
    )


def run(
    name: str, model: Any, plain: Any, questions: Sequence[Question], scale: int, repeats: int
) -> Iterator[Line]:
    by_id = {question.id: question for question in questions}
    batch = 0
    for protocol in (Protocol.paper(), Protocol.default()):
        engine = Engine(model)
        cases = one_batch(engine, questions, protocol, 120 * scale)
        asked = [by_id[case.id] for case in cases]
        ours = partial(
            label, InProcess(engine), asked, "bad_shots", protocol=protocol, neutral=False, answer_all=True
        )
        generate = Generate(plain, engine, protocol)
        few, some = cases[::30], cases[::10]
        generate(few[:1], 1)
        engine.choice.for_length(1)  # one-off costs stay out of both sides' times
        batch = batch or min(
            (len(some) // 3, len(some)), key=lambda size: seconds(partial(generate, some, size))
        )
        flops: list[float] = []
        ceiling: list[float] = []
        contenders = {
            "ours": (lambda e=engine, w=ours, f=flops: f.append(matmul_flops(plain, e, w)), len(cases)),
            "ceiling": (lambda c=ceiling: c.append(matmul_rate(str(plain.device), plain.dtype)), 1),
            "authors": (partial(generate, few, 1), len(few)),
            "careful": (partial(generate, some, batch), len(some)),
        }
        with torch.no_grad():
            rates = race(contenders, repeats)  # type: ignore[arg-type]
        case = f"{name}, {protocol.name}"
        yield speed_up("label", case, "the authors' loop", rates["ours"], rates["authors"], "25×")
        yield speed_up(
            "label", case, f"batched `generate` ({batch} questions)", rates["ours"], rates["careful"], "5×"
        )
        reached = np.array(flops) * rates["ours"] / len(cases)
        giga = (f"{np.median(own) / 1e9:.0f} GFLOP/s" for own in (reached, ceiling))
        yield Line("label", case, "the matmul ceiling", *giga, spread(reached / ceiling, ".0%"), "75%")
