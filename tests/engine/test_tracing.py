import pytest
import torch

from wack_lens.engine.core import Engine
from wack_lens.engine.tracing import Bounds

# The third prompt's answer is part of the second's context, and the first two share their context.
PROMPTS = [[5, 9, 14, 3, 8, 2, 7, 7, 21], [5, 9, 14, 3, 8, 2, 7, 30, 4, 4, 11], [5, 9, 14, 3, 8]]
BOUNDS = [Bounds(1, 5, 6), Bounds(1, 5, 6), Bounds(1, 2, 3)]


def check(model, plain, batch_tokens=None):
    engine = Engine(model, batch_tokens)
    found = engine.trace(PROMPTS, BOUNDS, ["blocks.0.hook_resid_post"])
    for prompt, (low, high, start, *_), traced in zip(PROMPTS, BOUNDS, found, strict=True):
        with torch.no_grad():
            out = plain(torch.tensor([prompt]), output_attentions=True, output_hidden_states=True)
        pattern = torch.cat(out.attentions, 1)[0, :, start:].transpose(0, 1)
        logprobs = out.logits[0, start - 1 : -1].log_softmax(-1)
        said = logprobs[range(len(logprobs)), prompt[start:]]
        expected = {
            "blocks.0.hook_resid_post": out.hidden_states[1][0, start:],
            "likelihood": torch.stack([said, logprobs.amax(-1), -(logprobs.exp() * logprobs).sum(-1)], 1),
            "attention": torch.stack([pattern[..., low:high].sum(-1), pattern[..., start:].sum(-1)], -1),
        }
        torch.testing.assert_close(traced, expected, rtol=1e-3, atol=1e-3)
    return engine


@pytest.mark.parametrize("batch_tokens", [None, 3])
@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen2", "gemma2", "bloom"])
def test_a_trace_equals_plain_hugging_face(tiny, architecture, batch_tokens):
    check(*tiny(architecture), batch_tokens)


@pytest.mark.models
def test_a_trace_of_gpt2_equals_plain_hugging_face(gpt2):
    from transformers import AutoModelForCausalLM

    check(gpt2, AutoModelForCausalLM.from_pretrained("gpt2", attn_implementation="eager").eval())


@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen2"])
def test_attention_is_fused_unless_a_hook_listens_inside_it(tiny, architecture, monkeypatch):
    engine, calls = Engine(tiny(architecture)[0]), []
    assert engine.path_for(5) == "packed"
    fused = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *args, **options: calls.append(1) or fused(*args, **options),
    )
    engine.capture(PROMPTS[2:], [[[4]]], ["blocks.1.hook_resid_post"])
    assert len(calls) == 2
    engine.capture(PROMPTS[2:], [[[4]]], ["blocks.0.attn.hook_pattern", "blocks.1.hook_resid_post"])
    assert len(calls) == 3
