"""Rounding cannot fail the packed path's trial, and a wrong mask cannot pass it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import toys
from wack_lens import WackError, load_model
from wack_lens.engine import choice, passes
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.models.kernels import blocks, matmul

MASKS = {
    "right": lambda visible: visible,
    "causal by index": lambda visible: np.maximum.accumulate(visible[..., ::-1], -1)[..., ::-1].copy(),
    "all visible": np.ones_like,
    "only itself": lambda visible: visible & (visible[..., ::-1].cumsum(-1)[..., ::-1] == 1),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("llama", "mixtral")}
    for name, folder in folders.items():
        toys.save_random(name, folder)
    return folders | {"real": "HuggingFaceTB/SmolLM2-135M"}


@pytest.mark.parametrize("name", ["llama", "mixtral", "real"])
def test_only_the_right_mask_passes_in_bfloat16(folders, name, monkeypatch):
    model, pack = load_model(folders[name], device="cpu", dtype="bfloat16"), passes.pack
    for mask, change in list(MASKS.items())[: 2 if name == "real" else None]:  # slow on most processors

        def wrong(*args, change=change):
            rows = pack(*args)
            return replace(rows, visible=change(rows.visible))

        monkeypatch.setattr(passes, "pack", wrong)
        engine = Engine(model)
        choice._failures.pop(model, None)
        if name == "real":
            assert (choice.trial_failure(engine.adapter, "packed") is None) == (mask == "right"), mask
        else:
            assert engine.path_for(50) == ("packed" if mask == "right" else "padded"), mask


def test_positions_by_index_fail_in_bfloat16(folders):
    model = load_model(folders["llama"], device="cpu", dtype="bfloat16")

    def by_index(module, args, kwargs):
        if getattr(kwargs.get("past_key_values"), "is_packed", False):
            kwargs["position_ids"] = torch.arange(kwargs["position_ids"].shape[1])[None]

    with model.original_model.register_forward_pre_hook(by_index, with_kwargs=True):
        assert Engine(model).path_for(50) == "padded"


def test_a_faulty_fused_block_is_dropped_and_the_path_stays_packed(folders, monkeypatch):
    monkeypatch.setattr(blocks.LlamaBlock, "_position", blocks.FusedBlock._position)
    with pytest.warns(UserWarning, match="With fused blocks .* gave other logits"):
        assert Engine(load_model(folders["llama"], device="cpu")).path_for(50) == "packed"


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gpt2", "gemma2"])
def test_packed_weights_and_no_swaps_give_the_same_answers(tiny, architecture, monkeypatch):
    def answers():
        engine = Engine(tiny(architecture)[0])
        found = engine.decode([Request([5, 6, n], 3) for n in range(9)])
        return len(engine.adapter.kernels.for_pass()), [
            p for (answer,) in found for p in (*answer.tokens, *answer.logprobs)
        ]

    monkeypatch.setattr(matmul, "PACK_AFTER", 0)
    monkeypatch.setattr(matmul, "onednn_is_faster", lambda _: torch.backends.mkldnn.is_available())
    n_swaps, packed = answers()
    monkeypatch.setenv("WACK_LENS_NO_KERNEL_SWAPS", "1")
    only_the_head, plain = answers()
    assert n_swaps > only_the_head == 1
    assert packed == pytest.approx(plain, abs=1e-3)


def test_logits_keep_float32s_precision_in_bfloat16():
    head, x = torch.nn.Linear(64, 9000, dtype=torch.bfloat16), torch.randn(1, 5, 64).bfloat16()
    expected = torch.nn.functional.linear(x.float(), head.weight.float(), head.bias.float())
    for tokens in (0, matmul.PACK_AFTER):
        with torch.no_grad():
            torch.testing.assert_close(matmul.Head([head], matmul.Workload(True, tokens))(x), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("architecture", ["neox", "gemma2"])
def test_attention_scores_keep_float32s_precision(tiny, architecture, dtype):
    engine = Engine(load_model(tiny(architecture)[0].wack_lens_name, device="cpu", dtype=dtype))
    name = "blocks.0.attn.hook_attn_scores"
    scores = engine.capture([[5, 6, 7], [5, 8]], [[[2]], [[1]]], [name])[name]
    assert list(engine.paths) == ["packed"]
    assert not torch.equal(scores, scores.to(engine.adapter.dtype).float())
    assert scores.abs().max() < 100
    assert not scores[1, :, 2].any()


def test_a_missing_private_part_is_an_error(folders):
    model = load_model(folders["llama"], device="cpu")
    del model._weights_processed
    with pytest.raises(WackError, match=r"transformer-lens \S+ has no `_weights_processed`"):
        Engine(model)
