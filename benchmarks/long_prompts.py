"""Long prompts that share nothing, against plain transformers with SDPA: collection, scoring, generation."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks.collection import with_cached_prefix
from benchmarks.timing import Line, race, speed_up
from wack_lens import collect_cache, generate, score_answers
from wack_lens.engine.core import Engine
from wack_lens.workers import InProcess

LENGTHS = (500, 3000, 8000)
SCORED, WRITTEN = 4, 16  # the tokens of an answer that is scored, and of one that is generated


def plain_scores(plain: Any, prompts: Sequence[list[int]], answer: list[int]) -> list[float]:
    """One prompt at a time, which needs no mask, with logits only where they are read."""
    found = []
    for prompt in prompts:
        tokens = torch.tensor([prompt + answer[:-1]], device=plain.device)
        logits = plain(tokens, use_cache=False, logits_to_keep=len(answer)).logits[0].float()
        found.append(float(logits.log_softmax(-1)[range(len(answer)), answer].sum()))
    return found


def plain_answers(plain: Any, prompts: Sequence[list[int]]) -> None:
    """One batch. The prompts are equally long, so that it has no padding."""
    tokens = torch.tensor(prompts, device=plain.device)
    plain.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=WRITTEN, do_sample=False)


def run(
    title: str, model: Any, plain: Any, lengths: Sequence[int], tokens: int, repeats: int
) -> Iterator[Line]:
    """Each contender reads about `tokens` random tokens, or one prompt if that is longer."""
    workers, draw = InProcess(Engine(model)), torch.Generator().manual_seed(0)

    def random_prompts(count: int, length: int) -> list[list[int]]:
        return torch.randint(100, model.cfg.d_vocab - 100, (count, length), generator=draw).tolist()

    [answer] = random_prompts(1, SCORED)
    jobs = {
        "collect": (
            lambda prompts: collect_cache(workers, prompts).close(),
            lambda prompts: [with_cached_prefix(plain.base_model, [prompt], 1, False) for prompt in prompts],
        ),
        "score": (
            lambda prompts: score_answers(workers, prompts, [answer] * len(prompts)),
            lambda prompts: plain_scores(plain, prompts, answer),
        ),
        "generate": (
            lambda prompts: generate(workers, prompts, WRITTEN, until="end"),
            partial(plain_answers, plain),
        ),
    }
    with torch.no_grad():
        for work in (work for pair in jobs.values() for work in pair):  # warms both up
            work(random_prompts(1, 300))
        for length in (length for length in lengths if length + WRITTEN <= model.cfg.n_ctx):
            prompts = random_prompts(max(1, tokens // length), length)
            size = len(prompts) * length
            workers.engine.path_for(length + WRITTEN)  # a model's first use of a path runs a trial
            for name, (ours, theirs) in jobs.items():
                turns = {"ours": (partial(ours, prompts), size), "theirs": (partial(theirs, prompts), size)}
                case = f"{title}, {len(prompts)} × {length:,} tokens"
                yield speed_up(name, case, "transformers with SDPA", *race(turns, repeats).values())
