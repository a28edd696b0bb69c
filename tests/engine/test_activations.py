"""collect_cache against run_with_cache and against plain Hugging Face, one prompt at a time."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from wack_lens import WackError, collect_cache
from wack_lens.engine.core import Engine

PROMPTS = [
    "The capital of France is Paris, and the capital of Italy is the city of Rome, as all of us know",
    "The capital of France",
    "Hi",
    "The capital of France",
    "The capital of Spain is",
    "Ποια είναι η πρωτεύουσα; 中国的首都",
    "one<|endoftext|>two",
]
HOOKS = ("resid_post", "mlp_out", "attn_out")
ARCHITECTURES = ["llama", "mistral", "gemma2", "qwen2", "neox", "bloom"]


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert (found - expected).norm() <= 1e-4 * expected.norm()


def plain_states(plain, tokens):
    """Each hook point's last position, from torch hooks on the unwrapped model."""
    body, kind, found = plain.base_model, plain.config.model_type, {}
    parts = {
        "gpt2": ("mlp", "attn"),
        "gemma2": ("post_feedforward_layernorm", "post_attention_layernorm"),
        "gpt_neox": ("mlp", "attention"),
        "bloom": ("mlp.dense_4h_to_h", "self_attention.dense"),  # its modules add the residual themselves
    }.get(kind, ("mlp", "self_attn"))

    def keep(key):
        return lambda _, __, out: found.update(
            {key: (out[0] if isinstance(out, tuple) else out)[0, -1].clone()}
        )

    handles = [
        block.get_submodule(part).register_forward_hook(keep((hook, layer)))
        for layer, block in enumerate(body.h if hasattr(body, "h") else body.layers)
        for hook, part in zip(HOOKS, ("", *parts), strict=True)
    ]
    with torch.no_grad():
        plain(tokens)
    for handle in handles:
        handle.remove()
    return found


def check_against_both(model, plain, **options):
    with collect_cache(model, PROMPTS, **options) as cache, torch.no_grad():
        for number, prompt in enumerate(PROMPTS):
            expected_states = model.run_with_cache(prompt)[1]
            states = plain_states(plain, model.to_tokens(prompt))
            assert len(states) == len(cache.hook_names)
            for (hook, layer), expected in states.items():
                assert_close(cache[hook, layer][number], expected)
                assert_close(
                    cache[hook, layer][number], expected_states[f"blocks.{layer}.hook_{hook}"][0, -1]
                )


@pytest.mark.models
def test_gpt2(gpt2, plain_gpt2):
    check_against_both(gpt2, plain_gpt2)


@pytest.mark.parametrize("batch_tokens", [None, 3])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_tiny_models(tiny, architecture, batch_tokens):
    check_against_both(*tiny(architecture), batch_tokens=batch_tokens)


@pytest.mark.parametrize(
    ("architecture", "length", "path"),
    [
        *((name, 8, "packed") for name in ARCHITECTURES if name != "bloom"),
        ("mistral", 9, "padded"),
        ("gemma2", 13, "padded"),
        ("bloom", 2, "padded"),
    ],
)
def test_the_fast_path_is_taken_where_it_is_right(tiny, architecture, length, path):
    assert Engine(tiny(architecture)[0]).path_for(length) == path


@pytest.mark.models
def test_gpt2_is_batched(gpt2):
    expected = "packed" if hasattr(gpt2, "original_model") else "padded"
    assert Engine(gpt2).path_for(60) == expected


@settings(max_examples=25)
@given(
    prompts=st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=12), min_size=1, max_size=8),
    batch_tokens=st.integers(1, 40),
)
def test_packed_equals_plain_for_any_token_lists(tiny, prompts, batch_tokens):
    model, plain = tiny("llama")
    found = Engine(model, batch_tokens).capture(
        prompts, [[[len(p) - 1]] for p in prompts], ["blocks.1.hook_resid_post"]
    )
    for state, prompt in zip(found["blocks.1.hook_resid_post"], prompts, strict=True):
        assert_close(state, plain_states(plain, torch.tensor([prompt]))["resid_post", 1])


@pytest.mark.models
def test_positions_and_other_hook_points(gpt2):
    prompts = PROMPTS[:3]
    hooks = ["resid_pre", "hook_z", "pattern", "mlp.hook_post", "ln1.hook_scale", "hook_embed"]
    with (
        collect_cache(gpt2, prompts, hooks=hooks, layers=[1], positions=["last", "mean", 1]) as some,
        collect_cache(gpt2, prompts, layers=[1], positions="all") as every,
        torch.no_grad(),
    ):
        for number, prompt in enumerate(prompts):
            expected_states = gpt2.run_with_cache(prompt, stop_at_layer=2)[1]
            for name in set(some) - {"blocks.1.attn.hook_pattern"}:
                value = expected_states[name][0]
                assert_close(some[name][number], torch.stack([value[-1], value[1:].mean(0), value[1]]))
            pattern = expected_states["blocks.1.attn.hook_pattern"][0, :, -1]
            stored = some["pattern", 1, "last"][number]
            assert_close(stored, torch.nn.functional.pad(pattern, (0, stored.shape[-1] - pattern.shape[-1])))
            rows = every.rows.index[every.rows["prompt"] == number]
            assert_close(every.read(("mlp_out", 1), rows), expected_states["blocks.1.hook_mlp_out"][0])
        assert some["z", 1, "last"].shape == (3, 12, 64)


@pytest.mark.models
def test_a_users_hook_applies_and_survives(gpt2):
    def by_index(value, hook):  # wrong under any layout but one prompt a row, unpadded
        return torch.cat([value[:, :1], value[:, 1:2] + 1, value[:, 2:]], 1) if value.shape[1] > 1 else value

    gpt2.add_hook("blocks.0.hook_mlp_out", by_index)
    try:
        with collect_cache(gpt2, PROMPTS[1:3], layers=[0]) as cache:
            found = cache["mlp_out", 0]
        assert len(gpt2.hook_dict["blocks.0.hook_mlp_out"].fwd_hooks) == 1
    finally:
        gpt2.reset_hooks()
    with collect_cache(gpt2, PROMPTS[1:3], layers=[0]) as cache:
        assert (found - cache["mlp_out", 0]).mean(1).tolist() == pytest.approx([0, 1], abs=1e-4)
    assert not any(point.fwd_hooks or "forward" in vars(point) for point in gpt2.hook_dict.values())


@pytest.mark.models
def test_a_hook_that_never_fires_is_an_error(gpt2):
    with pytest.raises(WackError, match="never fires"):
        collect_cache(gpt2, ["Hi"], hooks="result", layers=[0])


def test_opt_gives_its_real_mlp_output(tiny):
    model, plain = tiny("opt")
    seen = []
    with plain.model.decoder.layers[1].fc2.register_forward_hook(lambda _, __, out: seen.append(out)):
        plain(model.to_tokens(PROMPTS[1]))
    with collect_cache(model, PROMPTS[:3], hooks="mlp_out") as cache:
        assert_close(cache["mlp_out", 1][1], seen[0].detach().flatten(0, -2)[-1])


@pytest.mark.parametrize("architecture", toys.CONFIGS)
def test_only_a_users_hook_counts_as_one(tiny, architecture):
    model = tiny(architecture)[0]
    adapter = Engine(model).adapter
    assert adapter.user_hooks() == []
    point = model.hook_dict["blocks.1.hook_resid_post"]
    point.add_hook(lambda states, hook: states, is_permanent=True)
    try:
        assert adapter.has_user_hooks
    finally:
        point.remove_hooks(including_permanent=True)


@pytest.mark.models
def test_later_layers_are_not_run(gpt2):
    Engine(gpt2).path_for(5)  # the trial runs the whole model, once
    calls = []
    with gpt2.blocks[3].register_forward_pre_hook(lambda *_: calls.append(1)):
        collect_cache(gpt2, PROMPTS, layers=[2]).close()
    assert not calls


@pytest.mark.models
def test_too_long_is_an_error_not_a_cut(gpt2):
    with pytest.raises(WackError, match=r"Prompt 1 needs 1,025 tokens.*at most 1,024"):
        collect_cache(gpt2, ["Hi", " a" * 1024])
