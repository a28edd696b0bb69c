"""Long prompts take passes of their own, and keys are used again between calls. Neither changes a result."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from wack_lens.engine import passes
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.engine.tracing import Bounds
from wack_lens.models.kernels import attention

TOKENS = torch.randint(100, 50000, (460,), generator=torch.Generator().manual_seed(0)).tolist()
# A run from the first token, one behind a shared beginning, and short branches before and between them.
PROMPTS = [
    [*TOKENS[:5], 7, 8],
    TOKENS[:230],
    [*TOKENS[:228], 9, 10, 11],
    TOKENS[:20] + TOKENS[250:],
    TOKENS[200:],
]


def plain_logprobs(plain, tokens, start):
    with torch.no_grad():
        logits = plain(torch.tensor([tokens]), logits_to_keep=len(tokens) - start + 1).logits[0, :-1]
    return logits.log_softmax(-1)[range(len(logits)), tokens[start:]].tolist()


@pytest.fixture(params=["fused", "in blocks"])
def kernel(request, monkeypatch):
    """Each way to attend on a CPU, whichever of them this processor is faster at."""
    monkeypatch.setattr(attention, "_LEAST_LEAD", {"fused": math.inf, "in blocks": -1}[request.param])
    monkeypatch.setattr(attention, "_BLOCK_ROWS", 64)
    return request.param


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "neox", "mixtral", "opt"])
def test_scores_equal_plain_transformers(tiny, architecture, kernel):
    model, plain = tiny(architecture)
    engine, starts = Engine(model, 100), [len(prompt) - 3 for prompt in PROMPTS]
    for found, prompt, start in zip(engine.score(PROMPTS, starts), PROMPTS, starts, strict=True):
        assert found == pytest.approx(plain_logprobs(plain, prompt, start), abs=1e-3)
    assert list(engine.paths) == ["packed"]


def test_past_a_sliding_window_a_block_of_queries_reads_only_its_own_keys(tiny, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK_ROWS", 64)
    model, plain = tiny("mistral")
    engine, starts = Engine(model), [len(prompt) - 3 for prompt in PROMPTS]
    with torch.profiler.profile(record_shapes=True) as profile:
        scores = engine.score(PROMPTS, starts)
    for found, prompt, start in zip(scores, PROMPTS, starts, strict=True):
        assert found == pytest.approx(plain_logprobs(plain, prompt, start), abs=1e-3)
    calls = [event.input_shapes for event in profile.events() if event.name.endswith("product_attention")]
    assert any(queries[2] == 64 < keys[2] < 100 for queries, keys, *_ in calls)


@pytest.mark.parametrize("architecture", ["llama", "neox"])
def test_runs_give_the_states_and_attention_of_a_tree_mask(tiny, architecture, kernel, monkeypatch):
    def read():
        engine, prompts = Engine(tiny(architecture)[0], 100), PROMPTS[1:]
        names = ["blocks.1.hook_resid_post", "blocks.0.attn.hook_pattern"]
        states = engine.capture(prompts, [[[3], range(150, 220)]] * 4, names)
        return states, engine.trace(prompts, [Bounds(2, 100, 210)] * 4, names[:1])

    as_runs = read()
    monkeypatch.setitem(passes._NARROW, "run", 1000)
    torch.testing.assert_close(as_runs, read(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "neox"])
def test_a_long_prompt_needs_no_mask_and_no_table_of_scores(tiny, architecture, kernel):
    engine = Engine(tiny(architecture)[0])
    engine.path_for(300)
    with torch.profiler.profile(record_shapes=True) as profile:
        engine.score([TOKENS[:300]], [299])
    name = {"fused": "attention", "in blocks": "softmax"}[kernel]
    shapes = [shape for event in profile.events() if name in event.name for shape in event.input_shapes]
    assert any(299 in shape for shape in shapes)
    assert not any(shape[-2:] == [299, 299] for shape in shapes)


prompts = st.lists(st.lists(st.integers(5, 6), min_size=2, max_size=12), min_size=1, max_size=4)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.booleans(), prompts), min_size=4, max_size=8))
def test_reused_keys_give_what_fresh_ones_do(tiny, calls):
    reusing, fresh = Engine(tiny("llama")[0], 2), Engine(tiny("llama")[0])  # room for 32 keys

    def results(engine, decodes, prompts):
        if decodes:
            return [p for (said,) in engine.decode([Request(p, 2) for p in prompts]) for p in said.logprobs]
        return [p for scores in engine.score(prompts, [len(p) // 2 for p in prompts]) for p in scores]

    for call in calls:
        with reusing.reusing_keys():
            assert results(reusing, *call) == pytest.approx(results(fresh, *call), abs=1e-3)


def test_a_variant_costs_only_its_own_tokens_until_other_work_takes_the_keys(tiny):
    engine = Engine(tiny("llama")[0], 20)  # room for 320 keys

    def cost(tokens):
        before = engine.tokens_computed
        with engine.reusing_keys():
            engine.score([tokens], [len(tokens) - 1])
        return engine.tokens_computed - before

    with engine.reusing_keys():
        engine.decode([Request(TOKENS[:100], 1)])
    assert (cost(TOKENS[:101]), cost(TOKENS[:60] + TOKENS[70:101])) == (1, 30)
    assert (cost(TOKENS[200:]), cost(TOKENS[:101])) == (259, 1)  # what was decoded outlasts what was scored
    engine.score([TOKENS[300:310]], [9])
    assert cost(TOKENS[:101]) == 100
