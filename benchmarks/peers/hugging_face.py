"""Transformers: the authors' loop, `generate` on a cached prefix, and continuous batching."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from transformers import ContinuousBatchingConfig, DynamicCache, GenerationConfig

from benchmarks.work import Job, common_prefix
from wack_lens import Protocol


class Transformers:
    """Each method labels `jobs`, and returns the greedy answers under the setting."""

    def __init__(self, plain: Any, protocol: Protocol, stops: list[int]) -> None:
        self.plain, self.protocol = plain, protocol
        self.stopping = {"eos_token_id": stops, "pad_token_id": stops[0]}
        self.sampling = {"do_sample": True, "temperature": protocol.temperature, "top_k": 0}

    def authors_loop(self, jobs: Sequence[Job], _: int = 1) -> list[list[int]]:
        """Three `generate` calls a question."""

        def generate(prompt: list[int], room: int, **options: Any) -> list[int]:
            tokens = torch.tensor([prompt], device=self.plain.device)
            options |= {"attention_mask": torch.ones_like(tokens), "max_new_tokens": room, **self.stopping}
            return self.plain.generate(tokens, **options)[0, len(prompt) :].tolist()

        for job in jobs:
            generate(job.knowledge, job.room, do_sample=False)
            generate(job.knowledge, job.room, num_return_sequences=self.protocol.n_samples, **self.sampling)
        return [generate(job.setting, job.room, do_sample=False) for job in jobs]

    def cached_prefix(self, jobs: Sequence[Job], batch: int) -> list[list[int]]:
        """The shots run once, each question once, and its greedy answer and samples share one batch."""
        self._from_prefix([job.knowledge for job in jobs], jobs, batch, 1 + self.protocol.n_samples)
        return self._from_prefix([job.setting for job in jobs], jobs, 4 * batch, 1)

    def _from_prefix(
        self, prompts: list[list[int]], jobs: Sequence[Job], batch: int, copies: int
    ) -> list[list[int]]:
        device, shared = self.plain.device, common_prefix([prompt[:-2] for prompt in prompts])
        prefix, answers = DynamicCache(config=self.plain.config), {}
        if shared:
            self.plain.base_model(torch.tensor([shared], device=device), past_key_values=prefix)

        def first_is_greedy(_: Any, scores: torch.Tensor) -> torch.Tensor:
            best = scores[::copies].argmax(-1, keepdim=True)
            scores[::copies] = scores[::copies].scatter(1, best, 1e4)
            return scores

        order = sorted(range(len(prompts)), key=lambda index: (jobs[index].room, len(prompts[index])))
        for members in (order[start : start + batch] for start in range(0, len(order), batch)):
            gaps = [max(len(prompts[at]) for at in members) - len(prompts[index]) for index in members]
            padded = [
                [*shared, *[-1] * gap, *prompts[at][len(shared) :]]
                for at, gap in zip(members, gaps, strict=True)
            ]
            tokens = torch.tensor(padded, device=device)
            mask, tokens, cache = (tokens >= 0).long(), tokens.clamp(min=0), deepcopy(prefix)
            cache.batch_repeat_interleave(len(members))
            new = slice(len(shared), -1)
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, new]
            self.plain.base_model(
                tokens[:, new], attention_mask=mask[:, :-1], position_ids=positions, past_key_values=cache
            )
            cache.batch_repeat_interleave(copies)
            found = self.plain.generate(
                tokens.repeat_interleave(copies, 0),
                attention_mask=mask.repeat_interleave(copies, 0),
                past_key_values=cache,
                max_new_tokens=max(jobs[at].room for at in members),
                **(
                    {**self.sampling, "logits_processor": [first_is_greedy]}
                    if copies > 1
                    else {"do_sample": False}
                ),
                **self.stopping,
            )
            answers |= dict(zip(members, found[::copies, tokens.shape[1] :].tolist(), strict=True))
        return [answers[index] for index in range(len(prompts))]

    def continuous(self, jobs: Sequence[Job], batch_tokens: int) -> list[list[int]]:
        """With small pages, so that the shots are shared, and the samples forked from one prefill."""
        pages = ContinuousBatchingConfig(
            page_size=16, num_blocks=32 * len(jobs), max_batch_tokens=batch_tokens
        )

        def generate(prompts: list[tuple[list[int], int]], **options: Any) -> list[list[int]]:
            config = GenerationConfig(**options, **self.stopping)
            with self.plain.continuous_batching_context_manager(
                config, continuous_batching_config=pages, warmup=False
            ) as manager:
                names = [manager.add_request(prompt, max_new_tokens=room) for prompt, room in prompts]
                found = {}
                while len(found) < len(prompts) * options.get("num_return_sequences", 1):
                    if (result := manager.get_result(timeout=1)) is not None:
                        found[result.request_id] = result.generated_tokens
                    elif not manager.is_running():
                        raise RuntimeError("Continuous batching stopped.")
            return [found[name] for name in names]

        knowledge, setting = (
            [(getattr(job, side), job.room) for job in jobs] for side in ("knowledge", "setting")
        )
        generate(knowledge, num_return_sequences=self.protocol.n_samples, **self.sampling)
        return generate([*knowledge, *setting], do_sample=False)[len(jobs) :]
