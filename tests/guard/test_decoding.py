"""A steering gives the same tokens however Hugging Face's `generate` cuts its work into passes."""

import copy
from functools import cache

import pytest
import torch
from transformers import AutoModelForCausalLM

from probes import Steering
from wack_lens import WackError

PROMPT = [5, 6, 7, 8, 5, 6, 7, 9, 5, 6, 7]
DIRECTION = torch.randn(32, generator=torch.Generator().manual_seed(0))
STEERING = Steering({"blocks.0.hook_resid_post": DIRECTION}, 3)
GREEDY = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 50256}


@pytest.fixture(scope="module")
def plain(tiny):
    """Gives an architecture's plain model, loaded from its folder so that its tokenizer can be found."""
    return cache(lambda name: AutoModelForCausalLM.from_pretrained(tiny(name)[0].original_model.name_or_path))


def by_hand(model, prompt):
    """The steered answer, from a plain torch hook and no cache."""

    def steer(module, inputs, state):
        return state + 3 * DIRECTION * (torch.arange(state.shape[1]) >= len(prompt) - 1)[:, None]

    tokens = list(prompt)
    with model.model.layers[0].register_forward_hook(steer):
        for _ in range(GREEDY["max_new_tokens"]):
            tokens.append(int(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax()))
    return tokens


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {}),
        ("llama", {"use_cache": False}),
        ("llama", {"prefill_chunk_size": 4}),
        ("llama", {"prefill_chunk_size": 5}),  # whose last chunk is one token, like a step of the answer
        ("llama", {"prompt_lookup_num_tokens": 3}),
        ("llama", {"assistant_model": True}),
        ("llama", {"cache_implementation": "static"}),
        ("mistral", {"prefill_chunk_size": 4}),  # a sliding window
        ("lfm2", {}),  # a cache with convolution layers
    ],
    ids=str,
)
def test_every_way_of_decoding_gives_the_steered_answer(plain, architecture, options):
    model, prompt = plain(architecture), torch.tensor([PROMPT])
    if "assistant_model" in options:
        options = {"assistant_model": copy.deepcopy(model)}
        options["assistant_model"].generation_config.assistant_confidence_threshold = 0
    expected = by_hand(model, PROMPT)
    with STEERING.applied(model):
        found = model.generate(prompt, **GREEDY, **options)
    assert found[0].tolist() == expected != model.generate(prompt, **GREEDY)[0].tolist()
    assert "generate" not in vars(model)


def test_padded_batches_are_steered_at_each_prompts_last_real_token(plain):
    model, prompts = plain("llama"), [PROMPT, PROMPT[:4]]
    left, right = (torch.tensor([PROMPT, row]) for row in ([0] * 7 + prompts[1], prompts[1] + [0] * 7))
    expected = [by_hand(model, prompt)[len(prompt) :] for prompt in prompts]
    with STEERING.applied(model):
        assert model.generate(left, attention_mask=(left > 0).long(), **GREEDY)[:, 11:].tolist() == expected
        logits = model(right, attention_mask=(right > 0).long()).logits
        torch.testing.assert_close(logits[1, :4], model(right[1:, :4]).logits[0], atol=1e-4, rtol=0)
        with pytest.raises(WackError, match="padded on the right"):
            model.generate(right, attention_mask=(right > 0).long(), **GREEDY)
    assert [int(logits[0, -1].argmax()), int(logits[1, 3].argmax())] == [answer[0] for answer in expected]
