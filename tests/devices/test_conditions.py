"""What real GPUs and containers bring, forced on a CPU: dispatch, TF32, device errors and memory limits."""

import pytest
import torch
import transformers as hf
from accelerate import dispatch_model

from tests import toys
from wack_lens import load_model
from wack_lens.engine import passes
from wack_lens.engine.core import Engine
from wack_lens.generation import generate
from wack_lens.models import devices
from wack_lens.models.kernels.matmul import has_room_to_pack

PROMPTS = ["The capital of France is", "The capital of Spain", "Hi there"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("llama", "gpt2")}
    for name, folder in folders.items():
        toys.save_random(name, folder)
    return folders


def answers(model):
    engine = Engine(model)
    found = generate(engine, PROMPTS, 4, until="end", n_samples=2)
    return found, len(engine.adapter.kernels.blocks), list(engine.paths)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_dispatched_model_answers_exactly_as_on_one_device(folders, architecture):
    model = hf.AutoModelForCausalLM.from_pretrained(folders[architecture], dtype=torch.bfloat16)
    expected = answers(load_model(model))
    assert expected[1:] == (2, ["packed"])
    dispatch_model(model, {"": "cpu"}, force_hooks=True)
    assert answers(load_model(model)) == expected


def test_layers_on_disk_give_the_same_answers(folders, tmp_path, monkeypatch):
    # Weights on disk cannot be packed for oneDNN, which rounds differently.
    monkeypatch.setattr("wack_lens.models.kernels.matmul.onednn_is_faster", lambda _: False)
    model = hf.AutoModelForCausalLM.from_pretrained(folders["llama"], dtype=torch.bfloat16)
    expected = answers(load_model(model))
    places = dict.fromkeys(("model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm"), "cpu")
    dispatch_model(model, places | {"model.layers.1": "disk", "lm_head": "disk"}, "cpu", offload_dir=tmp_path)
    assert answers(load_model(model)) == expected


def test_logits_are_float32_without_kernel_swaps(folders):
    adapter = Engine(load_model(folders["llama"], device="cpu", dtype="bfloat16", kernel_swaps=False)).adapter
    assert adapter.forward(torch.tensor([[1, 2]]), torch.tensor([1]), {}).dtype == torch.float32
    assert not adapter.kernels.blocks


def test_reduced_matmul_precision_is_off_while_the_model_runs(folders):
    expected, seen = answers(load_model(folders["llama"], device="cpu")), set()
    model = load_model(folders["llama"], device="cpu")
    torch.set_float32_matmul_precision("medium")
    try:
        with model.embed.register_forward_pre_hook(lambda *_: seen.add(torch.get_float32_matmul_precision())):
            assert answers(model) == expected
        assert (seen, torch.get_float32_matmul_precision()) == ({"highest"}, "medium")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_the_newer_tf32_switch_is_put_back_too():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with devices.full_precision():
            assert matmul.fp32_precision == "ieee"
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before


@pytest.mark.parametrize(
    ("message", "is_memory"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUDA error: an illegal memory access was encountered", False),
        ("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED", False),
        ("CUDA driver error: invalid argument", False),
    ],
)
def test_a_device_error_in_the_trial_is_raised_and_not_remembered(
    toy_folder, monkeypatch, message, is_memory
):
    def fail(*_):
        raise RuntimeError(message)

    model = load_model(toy_folder, device="cpu")
    with monkeypatch.context() as patched:
        patched.setattr(passes, "pack", fail)
        with pytest.raises(RuntimeError, match=message[:16]) as raised:
            generate(model, ["Why?"])
    assert devices.is_out_of_memory(raised.value) == is_memory
    assert answers(model)[1:] == (2, ["packed"])


def test_any_other_error_in_the_trial_is_named(toy_folder, monkeypatch):
    monkeypatch.setattr(passes, "pack", lambda *_: int("mask"))
    with pytest.warns(UserWarning, match="padded path.* raised ValueError .*'mask'"):
        generate(load_model(toy_folder, device="cpu"), ["Why?"])


@pytest.mark.parametrize(
    ("own", "limited", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "")),
        ("0::/not/mounted", "", ("memory.max", "memory.current", "")),
        ("4:memory:/job\n0::/", "memory/job", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")),
    ],
)
def test_a_containers_memory_limit_is_seen(toy, tmp_path, monkeypatch, own, limited, files):
    monkeypatch.setattr(devices, "CGROUPS", tmp_path)
    monkeypatch.setattr(devices, "OWN_CGROUPS", tmp_path / "own")
    assert has_room_to_pack(toy)
    (tmp_path / "own").write_text(own)
    (tmp_path / limited / "step").mkdir(parents=True)
    (tmp_path / limited / "step" / files[0]).write_text("max\n")
    statistics = f"anon 7000\n{files[2]}inactive_file 300\n{files[2]}active_file 20\n"
    for name, text in [(files[0], "9000\n"), (files[1], "8000\n"), ("memory.stat", statistics)]:
        (tmp_path / limited / name).write_text(text)
    assert devices.free_bytes(torch.device("cpu")) == 1320
    assert not has_room_to_pack(toy)
