"""Each control has to expose the shortcut that it stands for."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from probes import rows_to_probe, sweep_labels
from probes.sweeps.controls import narrowed
from probes.sweeps.wack_labels import label_tasks
from tests.toys import row, write_store
from wack_lens import Labels, Protocol, WackError

N = 900
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def sweep_planted(tmp_path, rows, signal=None, reader=None, **options):
    """Mean accuracies of HK+ against correct, by position and hook."""
    states = np.random.default_rng(1).normal(size=(len(rows), 2, 12))
    if signal is not None:
        states[:, :, : signal.shape[-1]] += 5 * signal
    ids = [stored.id for stored in rows]
    with write_store(tmp_path / "a.h5", {"blocks.0.hook_mlp_out": states}, ids, ("pre", "post")) as store:
        results = sweep_labels(Labels(rows[::-1]), {"typos": store}, reader=reader, **options)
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
    assert results.skipped == ["typos has only 5 hk_minus rows, and a class needs 30."]


def test_a_store_of_some_rows_is_probed_on_those_and_one_of_other_rows_is_an_error(tmp_path):
    rows = [row(n, label_of(n % 2)) for n in range(160)]
    states = {"blocks.0.hook_mlp_out": np.ones((79, 2, 3))}
    with write_store(
        tmp_path / "a.h5", states, [stored.id for stored in rows[1:80]], ("pre", "post")
    ) as store:
        with pytest.warns(UserWarning, match="lacks some of the rows"):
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
    options = {"checkpoints": tmp_path / "parts"}
    for folder, labelled in (("a", rows), ("b", [row(n, label_of(1 - n % 2)) for n in range(80)])):
        (tmp_path / folder).mkdir()
        assert sweep_planted(tmp_path / folder, labelled, signal, **options)[1]["pre", "best"] > 0.9


def knowledge_world(tmp_path, count=600, positions=("subject", "question_mean", "pre", "post"), **fields):
    """A question is known if its subject is familiar, by a measure that has another scale in each relation.

    The state at the subject shows that familiarity, and nothing else of the label.
    """
    rng = np.random.default_rng(0)
    familiar, kind = rng.normal(size=count), np.arange(count) % 3
    known = 2 * familiar + rng.logistic(size=count) > kind - 1
    rows = [
        row(n, label_of(n % 2) if known[n] else "hk_minus", relation=f"r{kind[n]}", subject="Why", **fields)
        for n in range(count)
    ]
    states = rng.normal(size=(count, len(positions), 8))
    states[:, 0, 0] = 3 * familiar
    ids = [line.id for line in rows]
    store = write_store(tmp_path / "a.h5", {"blocks.0.hook_mlp_out": states}, ids, positions)
    table = {"subject_logprob": familiar * (1 + 2 * kind) - 9 * kind, "subject_tokens": 2}
    return Labels(rows), store, pd.DataFrame(table | {"question_logprob": -9.0, "question_tokens": 5}, ids)


def test_a_probe_of_familiarity_adds_nothing_to_surprisal_and_the_main_verdicts_are_fixed(tmp_path):
    labels, store, surprisal = knowledge_world(tmp_path)
    with store:
        blind = sweep_labels(labels, {"typos": store}, reader=None).best().iloc[0]
        store.surprisal = surprisal
        results = sweep_labels(labels, {"typos": store}, reader=None)
    best, first = results.best(), results.best().iloc[0]
    assert (blind["significant"], first["significant"]) == (True, False)
    assert first["joint_accuracy"] == pytest.approx(first["accuracy"], abs=0.03)
    assert first["accuracy"] > 0.7
    main = best[best["main"]]
    assert main[["task", "position"]].values.tolist() == [
        ["hk_plus_vs_hk_minus", "subject"],
        ["hk_plus_vs_correct", "pre"],
    ]
    assert blind["p_value"] == pytest.approx(2 * blind["p_uncorrected"])
    assert "corrected for 12 verdicts" in best["verdict"][1]


def test_known_rows_train_the_probe_of_knowledge_and_only_errors_are_tested(tmp_path):
    labels, store, surprisal = knowledge_world(tmp_path, positions=("question_mean", "post"))
    assert len(rows_to_probe(labels, "typos")) == len(labels)
    with store:
        before, after, *_ = label_tasks(labels, {"typos": store}, Protocol(), 0, None)[0]
        store.surprisal = surprisal
        paper = sweep_labels(labels, {"typos": store}, reader=None, protocol="paper")
    errors = {line.id for line in labels if line.label != "correct"}
    assert (before.is_main, len(before.trials[0].whole.rows)) == (True, len(labels))
    assert set(after.source.groups) == set(before.target.groups[before.trials[0].test]) == errors
    assert paper.best()["main"].all() and "control:surprisal" not in set(paper.table["hook"])


def test_each_relation_has_its_own_result(tmp_path):
    rows = [row(n, label_of(n // 3 % 2), relation=f"r{n % 3}") for n in range(N)]
    rows[:4] = [replace(line, relation="rare") for line in rows[:4]]
    signal = np.array([(line.relation == "r1") * (line.label == "hk_plus") for line in rows])
    results, _ = sweep_planted(
        tmp_path, rows, signal[:, None, None] - np.arange(N)[:, None, None] % 3 % 2 / 2
    )
    table = results.by_relation().query("position == 'pre'").set_index("relation")
    assert table["accuracy"].to_dict() == pytest.approx({"r0": 0.5, "r1": 1, "r2": 0.5}, abs=0.07)
    said = results.predictions.query("position == 'pre'")
    said = said[said["id"].isin([line.id for line in rows if line.relation == "r0"])]
    recall = (said["label"] == said["predicted"]).groupby(said["label"]).mean()
    assert table.loc["r0", "accuracy"] == pytest.approx(recall.mean())


def test_a_wide_control_keeps_its_inner_products():
    matrix = sparse.random(40, 5000, 0.01, "csr", random_state=0)[[*range(40), 0]]
    rows = narrowed(matrix)
    assert rows.shape == (41, 41)
    np.testing.assert_allclose(rows @ rows.T, (matrix @ matrix.T).toarray(), atol=1e-3)


def test_a_sweep_can_keep_only_some_kinds_of_error(tmp_path):
    rows = [row(n, label_of(n % 2), kind=[None, "echo", None, "plausible"][n % 4]) for n in range(400)]
    results, _ = sweep_planted(tmp_path, rows, kinds=["plausible"])
    assert {int(id) % 4 for id in results.predictions["id"]} == {0, 2, 3}
