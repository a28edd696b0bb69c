"""A changed model is never taken for the old one."""

import shutil

import pytest
import torch

from wack_lens import WackError, collect_cache, load_model
from wack_lens.models import fingerprints
from wack_lens.models.adapter import Adapter
from wack_lens.models.identity import difference


@pytest.fixture
def model(toy_folder):
    return load_model(toy_folder, device="cpu")


def test_one_number_of_any_parameter_shows(model):
    before = Adapter(model).identity
    for name, weight in model.original_model.named_parameters():
        flat = weight.data.view(-1)  # through .data, which torch does not count as a change
        old = flat[-1].clone()
        flat[-1] = old.nextafter(old + 1)
        assert difference(before, Adapter(model).identity), name
        flat[-1] = old
    assert difference(before, Adapter(model).identity) is None


def test_heads_that_change_places_show(model):
    before, weight = Adapter(model).identity, model.blocks[0].attn.o.weight
    weight.data = weight.data.roll(8, 1)
    assert "other weights" in difference(before, Adapter(model).identity)


def test_precisions_agree_unless_the_weights_differ(model, toy_folder):
    half = Adapter(load_model(toy_folder, device="cpu", dtype="bfloat16")).identity
    assert difference(Adapter(model).identity, half) is None
    assert "dtype" in difference(Adapter(model).identity, half, exact=True)
    model.blocks[1].mlp.gate.weight.data[3] = 0
    assert "other weights" in difference(Adapter(model).identity, half)


def test_a_store_follows_its_weights_and_not_their_folder(model, toy_folder, tmp_path):
    path = tmp_path / "a.h5"
    collect_cache(model, ["Why?"], path).close()
    moved = load_model(shutil.copytree(toy_folder, tmp_path / "moved"), device="cpu")
    collect_cache(moved, ["Why?"], path).close()
    moved.tokenizer.add_tokens(["unheard"])
    with pytest.raises(WackError, match="another tokenizer"):
        collect_cache(moved, ["Why?"], path)
    with torch.no_grad():
        model.blocks[0].ln1.weight[0] += 1
    with pytest.raises(WackError, match="other weights"):
        collect_cache(model, ["Why?"], path)


def test_a_store_is_never_reused_across_hooks(model, tmp_path):
    hook = [("blocks.0.hook_mlp_out", lambda value, hook: 2 * value)]
    collect_cache(model, ["Why?"], tmp_path / "plain.h5").close()
    with model.hooks(hook):
        collect_cache(model, ["Why?"], tmp_path / "hooked.h5").close()
        for name in ("plain", "hooked"):
            with pytest.raises(WackError, match="a hook was attached"):
                collect_cache(model, ["Why?"], tmp_path / f"{name}.h5")
    with pytest.raises(WackError, match="a hook was attached"):
        collect_cache(model, ["Why?"], tmp_path / "hooked.h5")


def test_weights_are_read_again_only_after_a_change(model, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_SMALL_TENSOR", 0)  # as if every matrix were a large one
    read, grid_sums = [], fingerprints._grid_sums
    monkeypatch.setattr(fingerprints, "_grid_sums", lambda *given: read.append(given[0]) or grid_sums(*given))
    adapter, weight = Adapter(model), model.blocks[0].mlp.gate.weight
    before = adapter.identity
    read.clear()
    assert adapter.identity == Adapter(model).identity == before
    assert sum(map(torch.numel, read)) < before["parameters"] / 5
    for written, place in [(weight.detach(), (1, 2)), (weight.data, 1), (weight.data, (..., 2))]:
        old = written[place].clone()
        written[place] += 1
        assert difference(before, adapter.identity), place
        written[place] = old
        assert adapter.identity == before
    # One number written through `.data` shows only in a full reading, which a store always gets.
    collect_cache(model, ["Why?"], tmp_path / "a.h5").close()
    weight.data[1, 2] += 1
    with pytest.raises(WackError, match="other weights"):
        collect_cache(model, ["Why?"], tmp_path / "a.h5")
