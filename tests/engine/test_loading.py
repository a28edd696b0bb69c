import copy
import shutil

import httpx
import pytest
import torch
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from wack_lens import WackError, collect_cache, load_model
from wack_lens.models.adapter import Adapter
from wack_lens.models.identity import load_same_model


@pytest.mark.parametrize(
    ("cause", "said"), [(GatedRepoError, "is gated"), (RepositoryNotFoundError, "neither a folder")]
)
def test_the_hubs_refusals_become_one_sentence(monkeypatch, cause, said):
    def refuse(*_, **__):
        raise cause("no", response=httpx.Response(403, request=httpx.Request("GET", "http://localhost")))

    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", refuse)
    with pytest.raises(WackError, match=said):
        load_model("owner/model")


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(WackError, match="Cannot load model"):
        load_model(tmp_path)
    with pytest.raises(WackError, match="device 'gpu'"):
        load_model("gpt2", device="gpu")
    with pytest.raises(WackError, match="dtype 'int4'"):
        load_model("gpt2", dtype="int4")
    with pytest.raises(WackError, match="not Linear"):
        collect_cache(torch.nn.Linear(1, 1), ["Hi"])


def test_a_model_prints_as_one_line_and_is_still_a_bridge(toy_folder):
    from transformer_lens.model_bridge import TransformerBridge

    model = load_model(toy_folder, device="cpu", dtype="bfloat16")
    expected = (
        f"<TransformerBridge of {toy_folder}: 2 layers, 4 heads, d_model 32, n_ctx 1,024, bfloat16 on cpu, "
    )
    assert str(model) == repr(model) == f"{expected}{len(model.hook_dict)} hook points>"
    assert isinstance(model, TransformerBridge)
    assert TransformerBridge.__repr__ is torch.nn.Module.__repr__


def test_bos_is_the_models_own(tiny):
    for architecture, expected in (("llama", True), ("qwen2", False), ("neox", False)):
        model = tiny(architecture)[0]
        adapter = Adapter(model)
        assert adapter.identity["bos"] is expected
        assert adapter.tokens.encode(["Hi there"]) == model.to_tokens("Hi there").tolist()


@pytest.mark.models
def test_weight_processing_is_recorded(gpt2):
    if hasattr(gpt2, "original_model"):
        processed = load_model("gpt2", device="cpu")
        processed.enable_compatibility_mode(disable_warnings=True)
    else:
        processed = type(gpt2).from_pretrained("gpt2", device="cpu")
    assert Adapter(gpt2).identity["processed_weights"] is False
    with collect_cache(processed, ["The cat sat", "The"]) as cache:
        assert cache.info["model"]["processed_weights"] is True
        expected = processed.run_with_cache("The cat sat")[1]["blocks.5.hook_resid_post"][0, -1]
        assert (cache["resid_post", 5][0] - expected).norm() < 1e-4 * expected.norm()


def test_a_recorded_commit_is_loaded_after_the_hubs_model_has_changed(toy, toy_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--owner--toy"
    (repository / "refs").mkdir(parents=True)

    def publish(commit):
        (repository / "refs/main").write_text(commit)
        return shutil.copytree(toy_folder, repository / "snapshots" / commit)

    publish("a" * 40)
    recorded = Adapter(load_model("owner/toy", device="cpu", dtype="float16")).identity
    newer, tokenizer = publish("b" * 40), copy.deepcopy(toy.tokenizer)
    tokenizer.add_tokens(["unheard"])
    tokenizer.save_pretrained(newer)
    assert Adapter(load_model("owner/toy", device="cpu")).identity["tokenizer"] != recorded["tokenizer"]
    assert recorded["revision"] == "a" * 40
    assert Adapter(load_same_model(recorded)).identity == recorded
