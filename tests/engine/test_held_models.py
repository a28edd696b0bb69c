"""The models that users hold, each against plain Hugging Face."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
import torch
import transformers as hf

from tests import toys
from wack_lens import WackError, collect_cache, load_model
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request

PROMPTS = ["The capital of France is", "The capital of Spain", "Hi there"]


def check(model, plain, tolerance=1e-4):
    """The first block's output and four greedy tokens. Returns the path that they took."""
    engine = Engine(model)
    prompts = engine.tokens.encode(PROMPTS)
    answers = engine.decode([Request(prompt, 4) for prompt in prompts])
    with collect_cache(model, PROMPTS, hooks="resid_post", layers=0) as cache, torch.no_grad():
        for prompt, found, (answer,) in zip(prompts, cache["resid_post", 0], answers, strict=True):
            out = plain(torch.tensor([prompt + answer.tokens]), output_hidden_states=True)
            expected = out.hidden_states[1][0, len(prompt) - 1].float()
            assert (found - expected).norm() < tolerance * expected.norm()
            best = out.logits[0, len(prompt) - 1 : -1].float().log_softmax(-1).amax(-1)
            assert answer.logprobs == pytest.approx(best.tolist(), abs=10 * tolerance)
    return set(engine.paths)


def loaded(architecture, folder, **options):
    toys.save_random(architecture, folder)
    return hf.AutoModelForCausalLM.from_pretrained(folder, **options)


def with_lora(model, targets):
    peft = pytest.importorskip("peft")
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=targets, init_lora_weights=False)).eval()


@pytest.mark.parametrize("architecture", ["qwen3", "mixtral", "gemma4", "deepseek_v3"])
def test_todays_architectures_are_packed(tiny, architecture):
    assert check(*tiny(architecture)) == {"packed"}


@pytest.mark.parametrize("architecture", ["qwen3_next", "lfm2"])
def test_a_hybrids_default_hooks_skip_the_layers_that_lack_them(tiny, architecture):
    model, plain = tiny(architecture)
    with pytest.warns(UserWarning, match="path, which takes about .* state-space"):
        check(model, plain)
    with pytest.warns(UserWarning, match="Layers 0 have no attn_out"), collect_cache(model, PROMPTS) as cache:
        assert [("attn_out", layer) in cache for layer in (0, 1)] == [False, True]
        assert len(cache.hook_names) == 5


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "neox"])
def test_a_hugging_face_model_is_shared_and_left_as_it_was(architecture, tmp_path):
    model = loaded(architecture, tmp_path)
    before = repr(model), list(model.state_dict()), model.config._attn_implementation
    assert check(model, model) == {"packed"}
    assert (repr(model), list(model.state_dict()), model.config._attn_implementation) == before
    adapter = Engine(model).adapter
    theirs = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    ours = {weight.untyped_storage().data_ptr() for weight in adapter.model.original_model.parameters()}
    assert ours == theirs or architecture == "neox"  # whose fused q, k and v the bridge splits into copies
    assert (
        adapter.identity["checksum"]
        == Engine(load_model(tmp_path, device="cpu")).adapter.identity["checksum"]
    )
    with torch.no_grad():
        for weight in model.parameters():
            weight.data.mul_(1.1)
    check(model, model)


def test_a_model_made_in_memory_is_told_to_bring_its_tokenizer():
    model = hf.LlamaForCausalLM(toys.CONFIGS["llama"]())
    with pytest.raises(WackError, match="tokenizer="):
        collect_cache(model, PROMPTS)
    check(load_model(model, tokenizer=hf.AutoTokenizer.from_pretrained("gpt2")), model)
    assert model.training


@pytest.mark.parametrize("part", ["mlp", "self_attn", "input_layernorm"])
def test_a_torch_hook_on_a_hugging_face_model_applies(part, tmp_path):
    def double(module, args, out):
        return (2 * out[0], *out[1:]) if isinstance(out, tuple) else 2 * out

    model = loaded("llama", tmp_path)
    check(model, model)
    with model.model.layers[0].get_submodule(part).register_forward_hook(double):
        assert check(model, model) == {"unpadded"}
    assert check(model, model) == {"packed"}


@pytest.mark.parametrize(
    ("architecture", "targets"), [("llama", ["q_proj", "up_proj"]), ("gpt2", ["c_attn"])]
)
def test_a_peft_adapter_as_an_object_and_as_a_folder(architecture, targets, tmp_path):
    adapted = with_lora(loaded(architecture, tmp_path / "base"), targets)
    adapted.save_pretrained(tmp_path / "adapter")
    from_folder = load_model(tmp_path / "adapter", device="cpu")
    assert check(adapted, adapted) == check(from_folder, adapted) == {"packed"}
    collect_cache(adapted, PROMPTS, tmp_path / "a.h5").close()
    collect_cache(from_folder, PROMPTS, tmp_path / "a.h5").close()
    with adapted.disable_adapter():
        check(adapted, adapted)
        with pytest.raises(WackError, match="other weights"):
            collect_cache(adapted, PROMPTS, tmp_path / "a.h5")


@pytest.mark.parametrize("bits", [4, 8])
def test_bitsandbytes(bits, tmp_path):
    pytest.importorskip("bitsandbytes")
    config = hf.BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
    torch.manual_seed(0)
    wide = {**toys.GATED, "hidden_size": 64, "intermediate_size": 128, "initializer_range": 0.1}
    hf.LlamaForCausalLM(hf.LlamaConfig(**wide)).save_pretrained(tmp_path / "full")
    model = hf.AutoModelForCausalLM.from_pretrained(
        tmp_path / "full", quantization_config=config, device_map="cpu"
    )
    model.save_pretrained(tmp_path / "small")
    for folder in ("full", "small"):
        hf.AutoTokenizer.from_pretrained("gpt2").save_pretrained(tmp_path / folder)
    for held in (model, load_model(tmp_path / "small", device="cpu")):
        assert check(held, model, tolerance=0.03) == {"packed"}
        collect_cache(held, PROMPTS, tmp_path / "a.h5").close()


@pytest.mark.models
def test_a_multimodal_checkpoint_installs_nothing(tmp_path, monkeypatch):
    started = []

    def refuse(command, *_, **__):
        started.append(command)
        raise OSError("no process may start")

    text = hf.Gemma3TextConfig(**toys.GATED, head_dim=8)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = hf.SiglipVisionConfig(**sizes, image_size=28, patch_size=14)
    plain = hf.Gemma3ForConditionalGeneration(
        hf.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    )
    plain.save_pretrained(tmp_path)
    hf.AutoTokenizer.from_pretrained("gpt2").save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"processor_class": "Gemma3Processor"}')
    monkeypatch.setattr(subprocess, "Popen", refuse)
    model = load_model(tmp_path, device="cpu")
    assert not [command for command in started if "install" in command]
    assert check(model, plain.eval()) == {"packed"}


def test_mistral_with_tekken(tmp_path):
    pytest.importorskip("mistral_common")
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    plain = hf.MistralForCausalLM(
        hf.MistralConfig(**{**toys.GATED, "vocab_size": 131072, "eos_token_id": 2})
    ).eval()
    plain.save_pretrained(tmp_path)
    shutil.copy(files("mistral_common") / "data/tekken_240718.json", tmp_path / "tekken.json")
    model = load_model(tmp_path, device="cpu")
    expected = Tekkenizer.from_file(tmp_path / "tekken.json").encode(PROMPTS[0], bos=True, eos=False)
    assert Engine(model).tokens.encode(PROMPTS[:1]) == [expected]
    check(model, plain)


def test_a_folder_wins_over_an_alias(tmp_path, monkeypatch):
    plain = toys.save_random("llama", tmp_path / "gpt2-small")
    monkeypatch.chdir(tmp_path)
    check(load_model("gpt2-small", device="cpu"), plain)


def test_out_of_memory_while_loading_is_a_message(toy_folder, monkeypatch):
    def no_memory(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    monkeypatch.setattr(hf.LlamaForCausalLM, "from_pretrained", no_memory)
    with pytest.raises(WackError, match=r"Out of memory while loading .* --dtype bfloat16"):
        load_model(toy_folder)


def test_two_threads_get_their_own_activations(tiny):
    model = tiny("llama")[0]

    def states(word):
        with collect_cache(model, [f"{word} {n}" for n in range(40)], batch_tokens=8) as cache:
            return cache["resid_post", 1]

    words = ["one", "two", "three", "four"]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(states, words)), list(map(states, words)))
