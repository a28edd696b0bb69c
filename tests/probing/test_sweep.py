from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import hmean
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize, scale
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from probes import Results, load_probes, plot_layers, save_probes, sweep
from probes.splits import fold_of, split_groups
from tests.toys import write_store
from wack_lens import Protocol, WackError, collect_cache, load_questions

N = 600
Y = np.arange(N) % 3
IDS = [f"q{number}" for number in range(N)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Noise, but for layer 2."""
    states = np.random.default_rng(0).normal(size=(4, N, 1, 24))
    states[2, np.arange(N), 0, Y] += 3
    named = {f"blocks.{layer}.hook_resid_post": array for layer, array in enumerate(states)}
    with write_store(
        tmp_path_factory.mktemp("sweep") / "a.h5", named, IDS, labels=list(map(str, Y))
    ) as opened:
        yield opened


@pytest.fixture(scope="module")
def results(store):
    return sweep(store, name="=1+1 $x_$")


def test_a_planted_signal_is_found_at_its_layer(results):
    [best] = results.best().to_dict("records")
    assert best["chosen"] == "resid_post 2"
    assert 0.9 < best["low"] < best["accuracy"] < best["high"]
    assert "beats" in best["verdict"]
    curves = results.curves().set_index("hook")
    noise = curves[curves["layer"].isin([0, 1, 3])]
    assert noise["mean"].tolist() == pytest.approx([1 / 3] * 3, abs=0.06)
    assert curves.loc["control:chance", "mean"] == pytest.approx(1 / 3)


def test_threads_that_share_the_hook_points_give_the_same_table(store, results):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        pd.testing.assert_frame_equal(sweep(store, name="=1+1 $x_$").table, results.table)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_shuffled_labels_score_at_chance(store):
    results = sweep(store, np.random.default_rng(0).permutation(Y))
    assert results.curves()["mean"].tolist() == pytest.approx([1 / 3] * 7, abs=0.07)
    assert "beats" not in results.best().loc[0, "verdict"]


def test_the_shuffled_control_is_at_chance_even_at_the_planted_layer(store):
    curves = sweep(store, protocol=replace(Protocol(), n_seeds=5), layers=2).curves().set_index("hook")
    assert curves.loc["control:shuffled", "mean"] == pytest.approx(1 / 3, abs=0.07)


def test_choosing_among_noise_flatters_only_the_paper_protocol(tmp_path):
    rng = np.random.default_rng(0)
    named = {f"blocks.{layer}.hook_mlp_out": rng.normal(size=(N, 1, 4)) for layer in range(60)}
    with write_store(tmp_path / "noise.h5", named, IDS) as noise:
        default, paper = (sweep(noise, Y % 2, protocol=name).best().loc[0] for name in ("default", "paper"))
    assert default["low"] < 0.5 < default["high"]
    assert paper["accuracy"] > 0.54


@pytest.mark.models
def test_paper_accuracies_on_real_activations_are_linear_svcs(gpt2):
    questions = [q for q in load_questions() if q.relation == "city_country"][:180]
    y = np.argsort(np.argsort([q.answers[0] + q.id for q in questions])) // 60
    groups = [question.id for question in questions]
    with collect_cache(gpt2, [q.question for q in questions], layers=[1, 3]) as store:
        table = sweep(store, y, groups=groups, protocol="paper").table.query("metric == 'accuracy'").dropna()
        assert len(table) == 6 * 3
        for line in table.itertuples():
            split = split_groups(groups, Protocol.paper(), line.seed)
            x = normalize(store[line.hook, line.layer].numpy())
            counts = np.bincount(y[split.train])
            svm = LinearSVC(random_state=0).fit(
                x[split.train], y[split.train], (hmean(counts) / counts)[y[split.train]]
            )
            assert line.value == pytest.approx(
                balanced_accuracy_score(y[split.test], svm.predict(x[split.test]))
            )


def test_cross_fitted_predictions_are_scikit_learns(store):
    """Each fold is scored by the mean of the four fits that leave it out together with one other fold."""
    results = sweep(store, Y == 0, groups=IDS, layers=2)
    x, y = normalize(store["resid_post", 2].double().numpy()), (Y == 0).astype(int)
    x, folds = scale(x) / np.sqrt(x.shape[1]), np.array([fold_of(id, 5, 0) for id in IDS])
    expected = np.zeros(N)
    for pair in combinations(range(5), 2):
        left_out = np.isin(folds, pair)
        counts = np.bincount(y[~left_out])
        svm = LinearSVC(C=Protocol().C).fit(
            x[~left_out], y[~left_out], (hmean(counts) / counts)[y[~left_out]]
        )
        expected[left_out] += svm.decision_function(x[left_out]) / 4
    [best] = results.best().to_dict("records")
    assert best["accuracy"] == pytest.approx(balanced_accuracy_score(y, expected > 0), abs=0.004)
    assert best["auroc"] == pytest.approx(roc_auc_score(y, expected), abs=0.001)
    assert "0.9" in repr(results) and "<table" in results._repr_html_()


@pytest.mark.parametrize(
    "options",
    [
        {"classifier": "logistic"},
        {"classifier": "means"},
        {"solver": "sklearn"},
        {"classifier": KNeighborsClassifier()},  # which takes no weights
        {"classifier": DecisionTreeClassifier(random_state=0)},
    ],
)
def test_other_classifiers_and_labels_by_id(store, options):
    labels = {id: "ab"[y] for id, y in reversed(list(zip(IDS, Y, strict=True))) if y < 2}
    best = sweep(store, labels, layers=[1, -2], hooks="resid_post", **options).best().loc[0]
    assert (best["chosen"], best["rows_per_class"]) == ("resid_post 2", 200)
    assert best["accuracy"] > 0.9


def test_unbalanced_chance_is_the_commonest_class(store):
    curves = sweep(store, Y == 0, balance=False).curves().set_index("hook")
    assert curves.loc["control:chance", "mean"] == pytest.approx(2 / 3, abs=0.04)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"labels": [1, 2]}, "2 values"),
        ({"labels": np.eye(3)[Y]}, "one-hot"),
        ({"labels": ["a\0"] * N}, "NUL"),
        (
            {"groups": ["one"] * N},
            "^labels would have only 0 .* rows of the class '0': its rows form 1 groups",
        ),
        ({"labels": [1] * N}, "two classes"),
        ({"labels": [0] * 5 + [1] * (N - 5)}, "Class '0' has 5 rows"),
        ({"labels": {"nobody": 1}}, "id 'nobody'"),
        ({"hooks": "mlp_out"}, "no hook point"),
        ({"layers": [9]}, "no layer 9"),
        ({"classifier": "forest"}, "classifier is"),
    ],
)
def test_bad_arguments_are_named(store, options, said):
    with pytest.raises(WackError, match=said):
        sweep(store, **options)


@pytest.mark.parametrize("seed", range(5))
def test_a_few_large_groups_still_reach_every_side(store, seed):
    results = sweep(store, groups=np.arange(N) // 120, layers=2, seed=seed)
    assert results.best().loc[0, "accuracy"] > 0.9


def test_results_and_probes_round_trip(results, store, tmp_path):
    results.save(tmp_path / "results.csv")
    header, first, *_ = (tmp_path / "results.csv").read_text().splitlines()
    assert header == "task,setting,position,hook,layer,seed,metric,value,format_version"
    assert first.startswith("'=1+1")
    pd.testing.assert_frame_equal(
        Results.load(tmp_path / "results.csv").table, results.table, check_dtype=False
    )
    save_probes(results.probes, tmp_path / "probes.safetensors")
    probe = load_probes(tmp_path / "probes.safetensors")["=1+1 $x_$//last/0"]
    said = dict(zip(IDS, probe.predict(store[probe.hook_name]), strict=True))
    tested = results.predictions.query("seed == 0")
    assert sorted(tested["id"]) == sorted(IDS)
    assert (tested["id"].map(said) == tested["predicted"]).mean() > 0.95  # it has seen a fifth more rows
    accuracy = results.table.query("hook == 'best' and metric == 'accuracy' and seed == 0")["value"].item()
    assert np.average(tested["label"] == tested["predicted"], weights=tested["weight"]) == pytest.approx(
        accuracy
    )


@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_the_plot_draws_the_table_and_keeps_text_as_text(results, tmp_path, kind, start):
    figure = plot_layers(results, tmp_path / f"layers.{kind}", title="$\\nonsense$")
    assert (tmp_path / f"layers.{kind}").read_bytes().startswith(start)
    curve, control, chance = figure.axes[0].lines
    assert list(curve.get_ydata()) == results.curves().dropna(subset="layer")["mean"].tolist()
    assert control.get_ydata()[0] == results.best().loc[0, "control_accuracy"]
    assert chance.get_ydata()[0] == pytest.approx(1 / 3)
