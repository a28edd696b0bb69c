import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from wack_lens import WackError, load_model
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request

SHOT = "question: What is the capital of France?\nanswer: Paris\n"
TEXTS = [SHOT + f"question: What is the capital of {land}?\nanswer:" for land in ("Italy", "New Zealand")]
TEXTS += ["Once upon", "Once upon a", "Once upon"]


def check_greedy(model, plain):
    engine = Engine(model)
    prompts = engine.tokens.encode(TEXTS)
    found = engine.generate([Request(prompt, 5, n_samples=2) for prompt in prompts], whole_line=False)
    for prompt, (greedy, *_) in zip(prompts, found, strict=True):
        tokens = torch.tensor([prompt])
        options = {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 50256}
        out = plain.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=5, do_sample=False, **options
        )
        logprobs = torch.cat(out.logits).log_softmax(-1)
        assert greedy.tokens == out.sequences[0, len(prompt) :].tolist()
        assert greedy.logprobs == pytest.approx(logprobs.amax(-1).tolist(), abs=1e-3)
        assert greedy.entropies == pytest.approx((-logprobs.exp() * logprobs).sum(-1).tolist(), abs=1e-3)
        assert engine.score([prompt + greedy.tokens], [len(prompt)])[0] == pytest.approx(
            greedy.logprobs, abs=1e-3
        )


@pytest.mark.models
def test_greedy_equals_generate_on_gpt2(gpt2, plain_gpt2):
    check_greedy(gpt2, plain_gpt2)


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma2", "qwen2", "neox", "bloom"])
def test_greedy_equals_generate_on_tiny_models(tiny, architecture):
    check_greedy(*tiny(architecture))


@pytest.mark.models
def test_first_tokens_follow_the_tempered_softmax(gpt2, plain_gpt2):
    engine = Engine(gpt2)
    [prompt] = engine.tokens.encode(["My favourite animal is the"])
    requests = [Request(prompt, 1, 500, 0.5, key=f"0:{number}") for number in range(20)]
    drawn = [
        answer.tokens[0] for answers in engine.generate(requests, whole_line=False) for answer in answers[1:]
    ]
    logits = plain_gpt2(torch.tensor([prompt])).logits[0, -1].detach().double()

    def fit(temperature):
        expected = (logits / temperature).softmax(-1).numpy() * len(drawn)
        seen, common = np.bincount(drawn, minlength=len(expected)), expected > 10
        return chisquare(*([*counts[common], counts[~common].sum()] for counts in (seen, expected))).pvalue

    assert fit(0.5) > 0.01
    assert fit(0.55) < 1e-4  # the test can tell


@pytest.mark.models
def test_samples_do_not_depend_on_the_batch(gpt2):
    prompts = Engine(gpt2).tokens.encode(["I like", *TEXTS[1:3]])
    requests = [Request(prompt, 3, 3, 0.5, key=str(number)) for number, prompt in enumerate(prompts)]

    def tokens(engine, requests):
        return [
            [answer.tokens for answer in answers] for answers in engine.generate(requests, whole_line=True)
        ]

    together = tokens(Engine(gpt2), requests)
    assert together == [tokens(Engine(gpt2, 16), [request])[0] for request in requests]
    assert len({tuple(answer) for answer in together[0]}) > 1


def test_each_distinct_token_is_computed_once(toy):
    engine = Engine(toy)
    prompts = engine.tokens.encode([TEXTS[0], TEXTS[0] + " Rome\nanswer:"])
    found = engine.generate([Request(prompt, 9, 5, 0.5) for prompt in prompts], whole_line=True)
    assert all(len(answer.tokens) == 2 for answers in found for answer in answers)  # a colour and the newline
    branches = sum(len({answer.tokens[0] for answer in answers}) for answers in found)
    assert engine.tokens_computed == len(prompts[1]) + branches


def test_out_of_memory_halves_the_budget_and_keeps_finished_waves(tiny):
    model = tiny("llama")[0]
    requests = [Request([number] * (4 + number), 2) for number in range(1, 30)]
    expected = Engine(model).generate(requests, whole_line=False)
    engine, sizes = Engine(model, 16), []

    def shrinking_memory(_, args):
        sizes.append(args[0].numel())
        if len(sizes) > 20 and sizes[-1] > 4:
            raise torch.OutOfMemoryError

    with model.embed.register_forward_pre_hook(shrinking_memory):
        found = engine.generate(requests, whole_line=False)
    assert [answers[0].tokens for answers in found] == [answers[0].tokens for answers in expected]
    assert engine.budget.per_pass == 4
    assert engine.tokens_computed == sum(len(request.tokens) + 1 for request in requests)


def test_out_of_memory_on_one_token_is_a_message(tiny):
    def no_memory(*_):
        raise torch.OutOfMemoryError

    engine = Engine(tiny("llama")[0])
    engine.choice.for_length(3)
    with (
        engine.adapter.model.embed.register_forward_pre_hook(no_memory),
        pytest.raises(WackError, match="memory"),
    ):
        engine.generate([Request([1, 2], 1)], whole_line=False)


def test_bfloat16_is_packed_and_close_to_float32(toy, toy_folder):
    engines = Engine(toy), Engine(load_model(toy_folder, device="cpu", dtype="bfloat16"))
    [prompt] = engines[0].tokens.encode(TEXTS[:1])
    name = "blocks.0.hook_resid_post"
    full, half = (engine.capture([prompt], [[[len(prompt) - 1]]], [name])[name] for engine in engines)
    assert 0 < (full - half).norm() < 0.1 * full.norm()
    assert engines[1].choice.for_length(60)[0] == "packed"
    assert engines[0].adapter.identity["weights"] == engines[1].adapter.identity["weights"]
