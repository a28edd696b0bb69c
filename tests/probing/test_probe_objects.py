"""Heads, arrays, a separate test store, continuous targets, and what a probe can do once trained."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import normalize

from probes import Results, load_probes, plot_layers, plot_map, plot_panel, save_probes, sweep
from probes.fitting.linear import RIDGE_PENALTIES
from probes.splits import fold_of
from tests.toys import write_store
from wack_lens import WackError, collect_cache
from wack_lens.store.arrays import as_store

N = 300
Y = np.arange(N) % 2


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def planted(dimension=0, seed=0, sign=1):
    states = noise(N, 3, 10, seed=seed)
    states[:, 1, dimension] += sign * 4 * (Y - 0.5)
    return states


def test_a_sweep_over_z_finds_the_head(tmp_path):
    states = noise(3, N, 4, 6)
    states[2, :, 1, 0] += 3 * Y
    arrays = {("z", layer): value for layer, value in enumerate(states)}
    results = sweep(arrays, Y)
    assert results.best().loc[0, "chosen"] == "z 2 head 1"
    assert sweep(arrays, Y, heads=False).best().loc[0, "chosen"] == "z 2"
    save_probes(results.probes, tmp_path / "p.safetensors")
    probe = load_probes(tmp_path / "p.safetensors")["labels//last/0"]
    assert probe.evaluate(as_store(arrays), Y)["accuracy"] > 0.85
    assert probe.direction()[0] > 0.9
    grid = plot_map(results, tmp_path / "heads.png").axes[0].images[0].get_array()
    assert np.unravel_index(grid.argmax(), grid.shape) == (2, 1)
    assert len(plot_layers(results).axes) == 2


@pytest.mark.parametrize("plot", [plot_layers, plot_panel])
def test_a_legend_fits_a_narrow_figure(plot):
    table = sweep(planted(), Y).table
    figure = plot(Results.join(Results(table.assign(position=name)) for name in ("pre", "post")))
    figure.draw_without_rendering()
    [legend] = figure.legends
    assert len(legend.texts) == 5
    assert 0 <= legend.get_window_extent().x0 < legend.get_window_extent().x1 <= figure.bbox.width


def test_a_probe_is_scored_elsewhere_and_compared():
    first, alike, unlike = (
        sweep(states, Y).probes["labels//last/0"]
        for states in (planted(), planted(seed=1), planted(5, seed=2))
    )
    assert first.direction().norm() == pytest.approx(1)
    torch.testing.assert_close(first.direction(0), -first.direction())
    assert first.cosine(alike) > 0.8 > 0.3 > abs(first.cosine(unlike))
    found = first.evaluate(as_store(planted(seed=3)), Y)
    assert 0.9 < found["low"] < found["accuracy"] < found["auroc"]
    assert first.evaluate(as_store(planted(seed=3, sign=-1)), Y)["auroc"] < 0.1
    with pytest.raises(WackError, match="reads 10 numbers"):
        first.evaluate(as_store(noise(N, 3, 7)), Y)


def test_a_test_store_chooses_nothing():
    elsewhere = planted(seed=1, sign=-1)
    elsewhere[:, 2, 3] += 9 * Y  # a better layer, which only the test rows show
    results = sweep(planted(), Y, test=elsewhere, test_labels=Y)
    [best] = results.best().to_dict("records")
    assert (best["chosen"], best["significant"]) == ("states 1", False)
    assert best["accuracy"] < 0.1
    assert len(results.predictions) == N
    assert sweep(planted(), Y, test=planted(seed=1), test_labels=Y).best().loc[0, "accuracy"] > 0.9


def test_a_continuous_target_is_ridge_regression(tmp_path):
    states = noise(N, 3, 10)
    target = 100 + 20 * states[:, 2, 4] + 5 * noise(N, seed=1)
    results = sweep(states, target, groups=range(N), confounds={"other": noise(N, seed=2)})
    [best] = results.best().to_dict("records")
    assert (best["chosen"], best["significant"]) == ("states 2", True)
    x, folds = normalize(states[:, 2]), np.array([fold_of(str(n), 5, 0) for n in range(N)])
    expected = r2_score(
        target, cross_val_predict(RidgeCV(RIDGE_PENALTIES), x, target, cv=PredefinedSplit(folds))
    )
    found = results.table.query("hook == 'best' and metric == 'r2' and seed == 0")["value"].item()
    assert found == pytest.approx(expected, abs=5e-3)
    assert results.probes["labels//last/0"].direction()[4] > 0.95
    assert not sweep(states, target, confounds={"cause": states[:, 2, 4]}).best().loc[0, "significant"]
    assert "R²" in plot_panel(results, tmp_path / "panel.pdf").axes[0].get_ylabel()


def test_a_series_is_read_by_its_ids_and_one_number_is_one_class(tmp_path):
    ids = [f"q{number}" for number in range(N)]
    with write_store(tmp_path / "a.h5", {"blocks.0.hook_mlp_out": planted()[:, 1:2]}, ids) as store:
        labels = pd.Series([float(y) if n % 3 else y for n, y in enumerate(Y)], ids, object).sample(
            frac=1, random_state=0
        )
        results = sweep(store, labels)
    assert results.probes["labels//last/0"].classes == ("0", "1")
    assert results.best().loc[0, "accuracy"] > 0.9
    with pytest.raises(WackError, match="left from a shuffle"):
        sweep(planted(), pd.Series(Y).sample(frac=1, random_state=0))


@pytest.mark.models
def test_a_long_name_is_no_finding_and_its_map_shows_the_tokens(gpt2):
    rng = np.random.default_rng(0)
    names = sorted(
        {"".join(rng.choice(list("aeiklmnorstu"), rng.integers(3, 12))).title() for _ in range(200)}
    )
    prompts = [f"Where does {name} live?" for name in names]
    with collect_cache(
        gpt2, prompts, hooks="resid_post", layers=[1, 3], positions=[{"name": names}, "last"]
    ) as store:
        results = sweep(store, [len(name) > 7 for name in names])
        labels = [label.get_text() for label in plot_map(results, store=store).axes[0].get_xticklabels()]
    assert {"control:text", "control:reader", "control:joint"} < set(results.table["hook"])
    assert results.best()["accuracy"].max() > 0.75
    assert not results.best()["significant"].any()
    assert labels[1] == "last  '?'"
