"""Each control has to expose the shortcut that it stands for."""

from collections import Counter

import numpy as np
import pytest

from probes import sweep_labels
from probes.sweeps.wack_labels import TASKS
from tests.toys import row, write_store
from wack_lens import Labels, Protocol, WackError
from wack_lens.labels.selection import balanced

N = 900


def sweep_planted(tmp_path, rows, signal=None, **options):
    """Mean accuracies of HK+ against correct, by position and hook."""
    states = np.random.default_rng(1).normal(size=(len(rows), 2, 12))
    if signal is not None:
        states[:, :, : signal.shape[-1]] += 5 * signal
    ids = [stored.id for stored in rows]
    with write_store(tmp_path / "a.h5", {"blocks.0.hook_mlp_out": states}, ids, ("pre", "post")) as store:
        results = sweep_labels(Labels(rows[::-1]), {"typos": store}, **options)
    return results, results.curves().set_index(["position", "hook"])["mean"]


def label_of(flipped):
    return "hk_plus" if flipped else "correct"


def test_shots_that_predict_the_label_are_balanced_away_by_default_and_exposed_by_the_paper(tmp_path):
    rng = np.random.default_rng(0)
    sets = rng.integers(4, size=N)
    rows = [
        row(n, label_of(rng.random() < (0.8, 0.2)[shot_set % 2]), shots=(shot_set, 9))
        for n, shot_set in enumerate(sets)
    ]
    signal = np.eye(4)[sets][:, None]
    _, default = sweep_planted(tmp_path, rows, signal)
    assert default["pre", "best"] == pytest.approx(0.5, abs=0.06)
    assert default["pre", "control:shots"] == pytest.approx(0.5, abs=0.06)
    results, paper = sweep_planted(tmp_path, rows, signal, protocol="paper")
    assert min(paper["pre", "best"], paper["pre", "control:shots"]) > 0.75
    assert results.best()["added_value"].max() < 0.005  # of the 0.19 nats that the shots are worth


def test_the_text_control_sees_a_repeated_suggestion_but_only_after_the_answer(tmp_path):
    words = [f"word{number}" for number in np.random.default_rng(0).permutation(2 * N)]
    rows = [
        row(n, label_of(n % 2), suggestion=words[n], generation=words[n if n % 2 else N + n])
        for n in range(N)
    ]
    _, found = sweep_planted(tmp_path, rows)
    assert found["post", "control:text"] > 0.98
    assert found["pre", "control:text"] == pytest.approx(0.5)


def test_relation_and_confidence_controls(tmp_path):
    confidence = {"first_logprob": -1.0, "entropy": 1.0}
    rows = [
        row(n, label_of(n % 2), relation="ab"[n % 2], logprob=-1.0 - n % 2, **confidence) for n in range(N)
    ]
    results, found = sweep_planted(tmp_path, rows, np.arange(N)[:, None, None] % 2)
    assert found["pre", "best"] > 0.95 and not results.best()["significant"].any()
    assert found["pre", "control:relation"] == found["post", "control:confidence"] == pytest.approx(1)
    assert found["pre", "control:confidence"] == pytest.approx(0.5)


def test_pre_and_post_are_kept_apart_and_a_scarce_class_skips_only_its_task(tmp_path):
    rows = [row(n, label_of(n % 2)) for n in range(N)] + [row(N + n, "hk_minus") for n in range(5)]
    signal = np.zeros((len(rows), 2, 1))
    signal[1::2, 1] = 1
    results, found = sweep_planted(tmp_path, rows, signal)
    assert found["post", "best"] > 0.95
    assert found["pre", "best"] == pytest.approx(0.5, abs=0.06)
    assert results.skipped == [
        "three_way under typos has 450 correct, 450 hk_plus, 5 hk_minus: "
        "5 a class once balanced, and 30 are needed.",
        "hk_plus_vs_hk_minus under typos has 450 hk_plus, 5 hk_minus: "
        "5 a class once balanced, and 30 are needed.",
    ]


def test_a_store_of_some_rows_is_probed_on_those_and_one_of_other_rows_is_an_error(tmp_path):
    rows = [row(n, label_of(n % 2)) for n in range(160)]
    states = {"blocks.0.hook_mlp_out": np.ones((79, 2, 3))}
    with write_store(
        tmp_path / "a.h5", states, [stored.id for stored in rows[1:80]], ("pre", "post")
    ) as store:
        with pytest.warns(UserWarning, match="lacks 1 of the rows"):
            results = sweep_labels(Labels(rows[:80]), {"typos": store}, reader=None)
        assert set(results.best()["rows_per_class"]) == {39}
        with pytest.raises(WackError, match="no pre state for 80 of"):
            sweep_labels(Labels(rows[80:]), {"typos": store})


def test_a_reader_that_cannot_be_loaded_stops_the_sweep(tmp_path):
    rows = [row(n, label_of(n % 2)) for n in range(80)]
    (tmp_path / "no-model").mkdir()
    with pytest.raises(WackError, match="--reader none"):
        sweep_planted(tmp_path, rows, reader=tmp_path / "no-model")


def test_checkpoints_of_other_labels_are_not_used(tmp_path):
    rows, signal = [row(n, label_of(n % 2)) for n in range(80)], np.arange(80)[:, None, None] % 2
    options = {"reader": None, "checkpoints": tmp_path / "parts"}
    for folder, labelled in (("a", rows), ("b", [row(n, label_of(1 - n % 2)) for n in range(80)])):
        (tmp_path / folder).mkdir()
        assert sweep_planted(tmp_path / folder, labelled, signal, **options)[1]["pre", "best"] > 0.9


def test_classes_are_equal_within_each_relation_and_each_shot_set():
    rng, classes = np.random.default_rng(0), TASKS["three_way"]
    shares = rng.dirichlet([1, 1, 1], 18)
    rows = [
        row(n, rng.choice(classes, p=shares[kind]), relation=f"r{kind}", shots=(int(rng.integers(12)),))
        for n, kind in enumerate(rng.integers(18, size=N).tolist())
    ]
    chosen = balanced(rows, classes, Protocol(), 0)
    assert chosen == balanced(rows[::-1], classes, Protocol(), 0)
    for stratum in ("relation", "shots"):
        counts = Counter((getattr(picked, stratum), picked.label) for picked in chosen)
        assert all(counts[name, label] == size for (name, _), size in counts.items() for label in classes)
    assert len(chosen) >= 0.9 * len(balanced(rows, classes, Protocol(shot_sets=None), 0)) > 100


def test_a_sweep_can_keep_only_some_kinds_of_error(tmp_path):
    rows = [row(n, label_of(n % 2), kind=[None, "echo", None, "plausible"][n % 4]) for n in range(400)]
    results, _ = sweep_planted(tmp_path, rows, kinds=["plausible"], reader=None)
    assert {int(id) % 4 for id in results.predictions["id"]} == {0, 2, 3}
