import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from wack_lens import Intervention, WackError, load_model
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.generation import generate

SHOT = "question: What is the capital of France?\nanswer: Paris\n"
TEXTS = [SHOT + f"question: What is the capital of {land}?\nanswer:" for land in ("Italy", "New Zealand")]
TEXTS += ["Once upon", "Once upon a", "Once upon"]


def check_greedy(model, plain):
    engine = Engine(model)
    found = generate(model, TEXTS, 5, until="end", n_samples=2, read=["blocks.0.hook_resid_post"])
    for prompt, greedy in zip(engine.tokens.encode(TEXTS), found, strict=True):
        tokens = torch.tensor([prompt])
        options = {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 50256}
        out = plain.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=5, do_sample=False, **options
        )
        logprobs = torch.cat(out.logits).log_softmax(-1)
        assert list(greedy.emitted) == out.sequences[0, len(prompt) :].tolist()
        assert greedy.logprobs == pytest.approx(logprobs.amax(-1).tolist(), abs=1e-3)
        assert greedy.entropies == pytest.approx((-logprobs.exp() * logprobs).sum(-1).tolist(), abs=1e-3)
        assert engine.score([[*prompt, *greedy.emitted]], [len(prompt)])[0] == pytest.approx(
            greedy.logprobs, abs=1e-3
        )
        states = plain(out.sequences, output_hidden_states=True).hidden_states[1][0, len(prompt) - 1 : -1]
        assert (greedy.states["blocks.0.hook_resid_post"] - states).norm() < 1e-4 * states.norm()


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
    drawn = [answer.tokens[0] for answers in engine.decode(requests) for answer in answers[1:]]
    logits = plain_gpt2(torch.tensor([prompt])).logits[0, -1].detach().double()

    def fit(temperature):
        expected = (logits / temperature).softmax(-1).numpy() * len(drawn)
        seen, common = np.bincount(drawn, minlength=len(expected)), expected > 10
        return chisquare(*([*counts[common], counts[~common].sum()] for counts in (seen, expected))).pvalue

    assert fit(0.5) > 0.01
    assert fit(0.55) < 1e-4  # the test can tell


@pytest.mark.models
def test_samples_do_not_depend_on_the_batch(gpt2):
    def tokens(engine, prompts):
        found = generate(engine, prompts, 3, n_samples=3, temperature=0.5, keys=prompts)
        return [[said.tokens for said in (greedy, *greedy.samples)] for greedy in found]

    prompts = ["I like", *TEXTS[1:3]]
    together = tokens(Engine(gpt2), prompts)
    assert together == [tokens(Engine(gpt2, 16), [prompt])[0] for prompt in prompts]
    assert len(set(together[0])) > 1


def test_each_prompt_gets_its_own_interventions_as_plain_hooks_apply_them(tiny):
    model, plain = tiny("llama")
    torch.manual_seed(0)
    down, bias, up, shift = torch.randn(32, 4), torch.randn(4), torch.randn(4, 32), 5 * torch.randn(32)
    repair = Intervention("low_rank", "resid_post", 0, (down, bias, up))
    steering = Intervention("add", "resid_post", 0, shift, position="answer")
    [prompt] = Engine(model).tokens.encode(TEXTS[:1])
    from_last = (torch.arange(len(prompt) + 4) >= len(prompt) - 1)[:, None]
    hooks = [lambda x: x, lambda x: x + (x @ down + bias).relu() @ up, lambda x: x + from_last * shift]
    found = generate(model, [prompt] * 3, 4, until="end", interventions=[[], [repair], [steering]])
    for said, hook in zip(found, hooks, strict=True):
        with plain.model.layers[0].register_forward_hook(lambda *passed, hook=hook: hook(passed[2])):
            logits = plain(torch.tensor([[*prompt, *said.emitted]])).logits[0, len(prompt) - 1 : -1]
        assert said.logprobs == pytest.approx(logits.log_softmax(-1).amax(-1).tolist(), abs=1e-3)
    assert len({said.tokens for said in found}) == 3
    with pytest.raises(WackError, match="has the shape"):
        generate(
            model,
            [prompt],
            interventions=[Intervention("low_rank", "resid_post", 0, (down[1:], bias, up[:, 1:]))],
        )


def test_each_distinct_token_is_computed_once(toy):
    engine = Engine(toy)
    prompts = engine.tokens.encode([TEXTS[0], TEXTS[0] + " Rome\nanswer:"])
    found = [(said, *said.samples) for said in generate(engine, prompts, 9, n_samples=5, temperature=0.5)]
    assert all(len(said.emitted) == 2 for answers in found for said in answers)  # a colour and the newline
    branches = sum(len({answer.tokens[0] for answer in answers}) for answers in found)
    assert engine.tokens_computed == len(prompts[1]) + branches


def test_out_of_memory_halves_the_budget_and_keeps_finished_waves(tiny):
    model = tiny("llama")[0]
    requests = [Request([number] * (4 + number), 2) for number in range(1, 30)]
    expected = Engine(model).decode(requests)
    engine, sizes = Engine(model, 16), []

    def shrinking_memory(_, args):
        sizes.append(args[0].numel())
        if len(sizes) > 20 and sizes[-1] > 4:
            raise torch.OutOfMemoryError

    with model.embed.register_forward_pre_hook(shrinking_memory):
        found = engine.decode(requests)
    assert [answers[0].tokens for answers in found] == [answers[0].tokens for answers in expected]
    assert engine.budget.per_pass == 4
    assert engine.tokens_computed == sum(len(request.tokens) + 1 for request in requests)


def test_out_of_memory_on_one_token_is_a_message(tiny):
    def no_memory(*_):
        raise torch.OutOfMemoryError

    engine = Engine(tiny("llama")[0])
    engine.path_for(3)
    with (
        engine.adapter.model.embed.register_forward_pre_hook(no_memory),
        pytest.raises(WackError, match="memory"),
    ):
        engine.decode([Request([1, 2], 1)])


def test_bfloat16_is_packed_and_close_to_float32(toy, toy_folder):
    engines = Engine(toy), Engine(load_model(toy_folder, device="cpu", dtype="bfloat16"))
    [prompt] = engines[0].tokens.encode(TEXTS[:1])
    name = "blocks.0.hook_resid_post"
    full, half = (engine.capture([prompt], [[[len(prompt) - 1]]], [name])[name] for engine in engines)
    assert 0 < (full - half).norm() < 0.1 * full.norm()
    assert engines[1].path_for(60) == "packed"
    assert engines[0].adapter.identity["weights"] == engines[1].adapter.identity["weights"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"prompts": "Why?"}, "put it in a list"),
        ({"until": "newline"}, "until is"),
        ({"temperature": 0}, "above 0"),
        ({"max_tokens": [3, 4]}, "Each of the 1 prompts"),
        ({"read": ["nothing"]}, "no hook point 'nothing'"),
    ],
)
def test_bad_arguments_to_generate_are_named(toy, options, said):
    with pytest.raises(WackError, match=said):
        generate(toy, **{"prompts": ["Why?"]} | options)
