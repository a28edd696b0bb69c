"""Labelling, against every peer on the same questions."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.peers import llama_cpp
from benchmarks.peers.hugging_face import Transformers
from benchmarks.timing import Line, fastest, race, seconds, speed_up, spread
from benchmarks.work import Job, consecutive_jobs, stop_tokens
from wack_lens import Labels, Protocol, Question, label
from wack_lens.engine.core import Engine
from wack_lens.models.kernels.matmul import matmul_rate
from wack_lens.workers import InProcess

Peer = Callable[[Sequence[Job]], list[list[int]]]


@dataclass
class Work:
    flops: float = 0.0


@contextmanager
def counting(plain: Any, engine: Engine) -> Iterator[Work]:
    """The weights' matmuls for the engine's distinct tokens. The last block is counted only where it runs."""
    sizes = {
        name: w.numel() for name, w in plain.named_parameters() if w.ndim == 2 and re.search(r"\.\d+\.", name)
    }
    last = f".{engine.adapter.cfg.n_layers - 1}."
    late = sum(
        size for name, size in sizes.items() if last in name and not re.search("[qkv]_proj|c_attn", name)
    )
    head, work, before = plain.get_output_embeddings().weight.numel(), Work(), engine.tokens_computed

    def add(module: Any, args: Any, logits: torch.Tensor) -> None:
        work.flops += 2.0 * (head + late) * logits.shape[:-1].numel()

    with engine.adapter.model.unembed.register_forward_hook(add):
        yield work
    work.flops += 2.0 * (sum(sizes.values()) - late) * (engine.tokens_computed - before)


def label_jobs(engine: Engine, jobs: Sequence[Job], protocol: Protocol) -> Labels:
    questions = [job.question for job in jobs]
    return label(InProcess(engine), questions, "bad_shots", protocol=protocol, neutral=False, answer_all=True)


def run(
    title: str,
    model: Any,
    plain: Any,
    questions: Sequence[Question],
    protocol: Protocol,
    size: int,
    repeats: int,
    all_peers: bool = True,
) -> Iterator[Line]:
    engine = Engine(model)
    jobs, stops = consecutive_jobs(engine, questions, protocol, size), stop_tokens(engine, protocol)
    transformers = Transformers(plain, protocol, stops)
    on_cuda = plain.device.type == "cuda"
    if on_cuda:
        torch.cuda.reset_peak_memory_stats()
    expected = [list(row.tokens or ()) for row in label_jobs(engine, jobs, protocol)]  # also warms ours up
    if on_cuda:
        yield Line("label", title, "peak memory", f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB", "", "")
    mean_length = np.mean([len(job.knowledge) for job in jobs])
    typical = sorted(jobs, key=lambda job: abs(len(job.knowledge) - mean_length))[:3]
    work: list[Work] = []
    ceiling: list[float] = []

    def ours() -> None:
        with counting(plain, engine) as counted:
            label_jobs(engine, jobs, protocol)
        work.append(counted)

    with torch.no_grad(), ExitStack() as stack:
        transformers.authors_loop(typical[:1])
        peers = dict(_tuned_peers(transformers, engine, jobs, stack, all_peers))
        agreement: dict[str, float] = {}

        def checked(name: str) -> None:
            said = peers[name](jobs)
            agreement[name] = np.mean(
                [theirs[: len(mine)] == mine for theirs, mine in zip(said, expected, strict=True)]
            )

        rates = race(
            {
                "ours": (ours, len(jobs)),
                "ceiling": (lambda: ceiling.append(matmul_rate(plain.device.type, plain.dtype)), 1),
                "authors": (partial(transformers.authors_loop, typical), len(typical)),
                **{name: (partial(checked, name), len(jobs)) for name in peers},
            },
            repeats,
        )
    yield speed_up("label", title, "the authors' loop", rates["ours"], rates["authors"])
    for name in sorted(peers, key=lambda name: -np.median(rates[name])):
        yield speed_up(
            "label", title, f"{name}; {agreement[name]:.0%} same answers", rates["ours"], rates[name]
        )
    reached = work[0].flops * rates["ours"] / len(jobs)
    giga = (f"{np.median(values) / 1e9:.0f} GFLOP/s" for values in (reached, ceiling))
    yield Line("label", title, "the matmul ceiling", *giga, spread(reached / ceiling, ".0%"))


def _tuned_peers(
    transformers: Transformers, engine: Engine, jobs: Sequence[Job], stack: ExitStack, all_peers: bool
) -> Iterator[tuple[str, Peer]]:
    """Each at its best batch size, found on half of the questions."""
    plain, protocol, some = transformers.plain, transformers.protocol, jobs[: len(jobs) // 2]
    batch = fastest(partial(transformers.cached_prefix, some), [len(jobs) // part for part in (8, 4, 2)])
    yield f"`generate` on a cached prefix, {batch} a batch", partial(transformers.cached_prefix, batch=batch)
    if not all_peers:
        return
    if plain.config.model_type != "gpt2":  # which continuous batching does not run
        paged = Transformers(deepcopy(plain), protocol, transformers.stopping["eos_token_id"])
        tokens = fastest(partial(paged.continuous, some), [32, 64, 128, 256, 1024])
        yield f"continuous batching, {tokens} tokens", partial(paged.continuous, batch_tokens=tokens)
    if llama_cpp.can_run(plain):
        times = {}
        for slots in (5, 10, 20, 40):
            with llama_cpp.serving(plain, engine, protocol, slots) as served:
                times[slots] = seconds(partial(served, some))
            if times[slots] > 1.1 * min(times.values()):
                break
        slots = min(times, key=times.__getitem__)
        yield (
            f"llama.cpp, {slots} slots",
            stack.enter_context(llama_cpp.serving(plain, engine, protocol, slots)),
        )
