import subprocess
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.toys import write_store
from wack_lens import Store, WackError, collect_cache, load_model
from wack_lens.files import locked
from wack_lens.store import collection, writer

PROMPTS = [f"Which colour does number {number} have?" for number in range(23)]
NAME = "blocks.1.hook_mlp_out"


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(collection, "BATCH_PROMPTS", 5)


def test_a_kept_store_reads_by_every_name_and_with_plain_h5py(toy, tmp_path):
    path = tmp_path / "acts.h5"
    collect_cache(toy, PROMPTS, path, ids=[f"é{n}" for n in range(23)], labels=range(23)).close()
    with Store.open(path) as store, h5py.File(path) as file:
        expected = torch.from_numpy(file["activations"][NAME][:])
        assert expected.shape == (23, 32)
        for key in (NAME, ("mlp_out", 1), ("hook_mlp_out", -1), ("mlp_out", 1, "last"), (NAME, "last")):
            assert torch.equal(store[key], expected)
        assert torch.equal(store.read(NAME, [7, 2, 7]), expected[[7, 2, 7]])
        assert store.rows.loc[3, ["id", "label", "position"]].tolist() == ["é3", "3", "last"]
        assert file["activations"][NAME].chunks
        with pytest.raises(KeyError, match=r"no blocks\.7"):
            store["mlp_out", 7]


def test_a_temporary_store_is_removed(toy):
    with collect_cache(toy, PROMPTS) as store:
        assert store.path.exists()
    assert not store.path.parent.exists()
    with pytest.raises(WackError, match="closed"):
        store[NAME]


def test_a_generator_is_read_a_batch_at_a_time_and_resumes(toy, tmp_path, small_batches, monkeypatch):
    path, computed, real = tmp_path / "acts.h5", [], collection._compute
    monkeypatch.setattr(
        collection, "_compute", lambda e, batch, **o: computed.append(batch[0].number) or real(e, batch, **o)
    )

    def dies():
        yield from PROMPTS[:17]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collect_cache(toy, dies(), path)
    assert computed == [0, 5, 10]
    with pytest.raises(WackError, match="unfinished"):
        Store.open(path)
    with collect_cache(toy, iter(PROMPTS), path) as resumed:
        assert computed == [0, 5, 10, 15, 20]
        with collect_cache(toy, toy.to_tokens(PROMPTS[12])) as alone:
            torch.testing.assert_close(resumed[NAME][12:13], alone[NAME], rtol=1e-4, atol=1e-4)
        assert resumed.rows["prompt"].tolist() == list(range(23))


def test_an_existing_store_is_reopened_or_refused_but_never_overwritten(toy, tiny, tmp_path, monkeypatch):
    path = tmp_path / "acts.h5"
    collect_cache(toy, PROMPTS, path).close()
    before = path.read_bytes()
    monkeypatch.setattr(collection, "_compute", None)
    collect_cache(toy, PROMPTS, path).close()
    for model, options, said in (
        (toy, {"prompts": PROMPTS[1:]}, "prompts"),
        (toy, {"prompts": PROMPTS, "layers": [0]}, "hooks"),
        (tiny("llama")[0], {"prompts": PROMPTS}, "model"),
    ):
        with pytest.raises(WackError, match=f"differs in its {said}"):
            collect_cache(model, path=path, **options)
    with locked(path), pytest.raises(WackError, match="Another process"):
        collect_cache(toy, PROMPTS, path)
    assert path.read_bytes() == before


def test_foreign_truncated_and_newer_files_are_refused(toy, tmp_path):
    path = tmp_path / "acts.h5"
    collect_cache(toy, PROMPTS, path).close()
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:-100])
    h5py.File(tmp_path / "foreign.h5", "w").close()
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 9
    for name, said in (
        ("cut", "damaged"),
        ("foreign", "not a wack-lens store"),
        ("acts", "upgrade"),
        ("no", "not exist"),
    ):
        with pytest.raises(WackError, match=said):
            Store.open(tmp_path / f"{name}.h5")


@pytest.mark.parametrize(
    ("factor", "dtype", "said"), [(1e6, "float16", "past float16"), (np.nan, "float32", "NaN")]
)
def test_values_that_do_not_fit_are_named(toy, factor, dtype, said):
    with toy.hooks([(NAME, lambda value, hook: value * factor)]), pytest.raises(WackError) as error:
        collect_cache(toy, PROMPTS[:2], hooks=NAME, dtype=dtype, ids="ab")
    assert f"{NAME} at prompt 0 (id a)" in str(error.value)
    assert said in str(error.value)


def test_free_space_is_checked_first(toy, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr(collection, "_compute", None)
    with pytest.raises(WackError, match=r"needs 35\.3 kB, .* has 1\.0 kB free"):
        collect_cache(toy, PROMPTS)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"prompts": "one"}, "one string"),
        ({"prompts": []}, "no prompts"),
        ({"prompts": [[]]}, "no tokens"),
        ({"prompts": [[10**6]]}, "token id outside"),
        ({"prompts": [None]}, "neither a string"),
        ({"hooks": "resid"}, "no hook point 'resid'"),
        ({"layers": [2]}, "Layer 2"),
        ({"positions": "first"}, "positions is"),
        ({"positions": 99}, "no position 99"),
        ({"prompts": ["half \ud83d"]}, "half of a character"),
        ({"prompts": pd.DataFrame({"prompt": PROMPTS})}, "whole table"),
        ({"labels": ["a\0"] * 23}, "NUL"),
        ({"labels": np.eye(23)}, "one-hot"),
        ({"layers": 0.5}, "whole number"),
        ({"labels": [1]}, "fewer labels"),
        ({"ids": range(99)}, "more ids"),
        ({"dtype": "int8"}, "not int8"),
    ],
)
def test_bad_arguments_are_named(toy, options, said):
    with pytest.raises(WackError, match=said):
        collect_cache(toy, **{"prompts": PROMPTS, **options})


@settings(max_examples=20)
@given(arrays(np.float32, st.tuples(st.integers(1, 40), st.just(1), st.integers(1, 5))), st.data())
def test_a_store_returns_what_was_written(tmp_path_factory, values, data):
    ids = [f"id {number}" for number in range(len(values))]
    rows = data.draw(st.lists(st.integers(0, len(values) - 1)))
    with write_store(tmp_path_factory.mktemp("store") / "a.h5", {NAME: values}, ids) as store:
        np.testing.assert_array_equal(store.read(NAME, rows), values[rows, 0])
        assert store.rows["id"].tolist() == ids


@pytest.mark.skipif(not psutil.LINUX, reason="counts bytes with Linux's /proc")
def test_reading_one_hook_point_reads_about_its_own_bytes(tmp_path):
    values = {f"blocks.{layer}.hook_mlp_out": np.ones((2000, 1, 256)) for layer in range(8)}
    with write_store(tmp_path / "a.h5", values, list(map(str, range(2000)))) as store:
        before = psutil.Process().io_counters().read_chars
        size = store[NAME].nbytes
        assert size <= psutil.Process().io_counters().read_chars - before < 1.1 * size


def test_labels_have_one_spelling_and_a_series_goes_by_id(toy):
    def stored(**options):
        with collect_cache(toy, PROMPTS[:4], layers=np.int64(1), **options) as store:
            return store.rows["label"].tolist()

    assert stored(labels=[None, 1, 1.0, np.nan]) == ["", "1", "1", ""]
    assert stored(ids="abcd", labels=pd.Series([3, 2, 1, 0], index=list("dcba"))) == list("0123")
    table = pd.DataFrame({"prompt": PROMPTS, "label": range(23)}).sample(frac=1, random_state=0)
    with collect_cache(toy, table["prompt"], labels=table["label"]) as store:
        assert [PROMPTS[int(label)] for label in store.rows["label"]] == store.texts


def test_a_store_that_another_process_writes_is_not_called_damaged(toy, tmp_path):
    collect_cache(toy, PROMPTS, tmp_path / "a.h5").close()
    script = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "a.h5"], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(WackError, match="Another process has"):
            Store.open(tmp_path / "a.h5")
        holder.communicate(b"\n")


def test_patterns_are_sized_by_their_real_rows(toy, monkeypatch):
    prompts, sizes, compute = [[5] * 10] * 6 + [[6] * 100] * 4, [], collection._compute
    needed = []

    def measured(engine, batch, **options):
        found = compute(engine, batch, **options)
        sizes.append(sum(array.nbytes for array in found[-1].values()))
        return found

    monkeypatch.setattr(collection, "BATCH_BYTES", 400_000)
    monkeypatch.setattr(collection, "_compute", measured)
    monkeypatch.setattr(collection, "check_space", lambda _, size, what: needed.append(size / 2))
    with collect_cache(toy, prompts, hooks="pattern", positions="all") as store:
        assert needed == [sum(store[name].nbytes for name in store)]
    assert len(sizes) > 2
    assert max(sizes) <= 2 * 400_000


@pytest.mark.parametrize("options", [{}, {"positions": "all"}, {"hooks": "pattern"}])
def test_half_precision_mixes_the_batches_and_keeps_the_order(
    toy, toy_folder, tmp_path, small_batches, monkeypatch, options
):
    batches, real, half = [], collection._compute, load_model(toy_folder, dtype="float16")
    prompts = [prompt + " Say it." * (number % 3) for number, prompt in enumerate(PROMPTS)]
    options = options | {"labels": [number < 10 for number in range(23)]}
    with collect_cache(toy, prompts, **options) as expected:
        monkeypatch.setattr(collection, "_compute", lambda e, b, **o: batches.append(b) or real(e, b, **o))
        monkeypatch.setattr(writer, "JOIN_BYTES", 1000)
        for _ in range(2):  # the second call reopens the store
            with collect_cache(half, iter(prompts), tmp_path / "acts.h5", **options) as store:
                assert store.rows.equals(expected.rows) and store.texts == prompts
                assert store.info["content"] == expected.info["content"]
                for name in expected:
                    found, wanted = store[name].flatten(1), expected[name].flatten(1)
                    assert ((found - wanted).norm(dim=1) <= 0.03 * wanted.norm(dim=1)).all()
    assert len(batches) == 5
    assert sum(len({item.label for item in batch}) == 2 for batch in batches) >= 4
