"""Has a language model read each answer behind its context, and pools what it computes over each word."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.fitting.linear import unit_rows
from probes.spans.answers import EncodedAnswer, Tensors, context_of, words_of
from probes.spans.backend import Batch
from taxonomy import Sample
from wack_lens.engine.core import Engine
from wack_lens.engine.tracing import ATTENTION, LIKELIHOOD, Bounds
from wack_lens.errors import WackError

WORDS = "words"  # the block of features that need no model
MIN_PART_TOKENS = 64

# By name: a hook point, ATTENTION, LIKELIHOOD or WORDS. A context past the window has several parts.
Blocks = dict[str, Float[Tensor, "part word feature"]]


def blocks_of(answer: EncodedAnswer) -> Blocks:
    """Returns all the blocks of an answer's features."""
    features = answer.features()
    overlaps = torch.from_numpy(answer.words.features)
    return features | {WORDS: overlaps.expand(len(features[LIKELIHOOD]), -1, -1)}


def compute(engine: Engine, batch: Batch, layers: Sequence[int], window: int | None) -> dict[str, Tensors]:
    """Returns each sample's blocks, all but WORDS."""
    parts = {name: prompts_of(engine, sample, window) for name, sample in batch.items()}
    prompts, bounds = zip(*(part for each in parts.values() for part in each), strict=True)
    traces = iter(engine.trace(prompts, bounds, engine.adapter.hook_names("resid_post", layers)))
    found = {}
    for name, sample in batch.items():
        words, (_, offsets) = words_of(sample), engine.tokens.with_offsets(sample.answer)
        first = np.searchsorted([b for _, b in offsets], words.start, "right").clip(max=len(offsets) - 1)
        stop = np.maximum(np.searchsorted([a for a, _ in offsets], words.end), first + 1)
        pooled = [_pooled(next(traces), list(map(range, first, stop))) for _ in parts[name]]
        found[name] = {block: torch.stack([part[block] for part in pooled]) for block in pooled[0]}
        if not all(value.isfinite().all() for value in found[name].values()):
            raise WackError(f"The model overflows on {sample.answer[:40]!r}...; use --dtype float32.")
    return found


def prompts_of(engine: Engine, sample: Sample, window: int | None) -> list[tuple[list[int], Bounds]]:
    """Returns a prompt for each part of the context, with where that part and the answer lie in it."""
    tokens, limit = engine.tokens, min(window or engine.adapter.cfg.n_ctx, engine.adapter.cfg.n_ctx)
    asked = f"Question: {sample.question}\n\n" if sample.question else ""
    head, context, tail = tokens.plain(["Context:\n", context_of(sample), f"\n\n{asked}Answer:\n"])
    head, answer = tokens.bos + head, tokens.with_offsets(sample.answer)[0]
    room = limit - len(head) - len(tail) - len(answer)
    if room < min(len(context), MIN_PART_TOKENS):
        raise WackError(
            f"The answer {sample.answer[:40]!r}... and its question take {limit - room:,} of the "
            f"window's {limit:,} tokens, which leaves no room for the context; split the answer."
        )
    size = min(room, len(context))
    # Neighbouring parts share a quarter or more, so a fact of up to that length stands whole in one of them.
    count = 1 if size == len(context) else 1 - (room - len(context)) // (room - room // 4)
    starts = np.linspace(0, len(context) - size, count).round().astype(int)
    bounds = Bounds(len(head), len(head) + size, len(head) + size + len(tail))
    return [(head + context[at : at + size] + tail + answer, bounds) for at in starts]


def _pooled(traced: Tensors, word_tokens: list[range]) -> Tensors:
    """Returns a row for each word: the mean over its tokens, except that their log-probabilities add up."""
    sizes = torch.tensor(list(map(len, word_tokens)))
    index = torch.tensor([token for tokens in word_tokens for token in tokens])
    means = {
        name: torch.segment_reduce(value[index], "mean", lengths=sizes) for name, value in traced.items()
    }
    blocks = {name: unit_rows(value) for name, value in means.items()}
    means[LIKELIHOOD][:, :2] *= sizes[:, None]
    blocks[LIKELIHOOD] = torch.cat([means[LIKELIHOOD], means[LIKELIHOOD][:, :2].exp()], 1)
    if ATTENTION in means:  # what goes to neither goes to the first token and the template
        context, answer = means[ATTENTION].unbind(-1)
        blocks[ATTENTION] = torch.cat([context, context / (context + answer).clamp(min=1e-6)], 1)
    return blocks
