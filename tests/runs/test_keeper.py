"""States that are kept while answers are generated equal those of a pass of their own."""

import json

import pandas as pd
import pytest
import torch

from experiments import Run
from experiments.runs import keeper
from probes.guard.detection.features import candidate_hooks, read_features
from wack_lens import Protocol, collect_answers


@pytest.fixture
def options(toy_folder, tmp_path):
    write_questions(tmp_path / "questions.jsonl", "thing {}")
    return {"model": toy_folder, "questions": tmp_path / "questions.jsonl", "settings": "typos"}


def write_questions(path, subject):
    asked = ({"question": f"Which colour has thing {n}?", "subject": subject.format(n)} for n in range(40))
    path.write_text("\n".join(json.dumps(fields | {"answer": ["red", "green", "blue"]}) for fields in asked))


def assert_as_collected(run, model):
    store, rows = run.store("typos"), run.labels.under("typos")
    with collect_answers(model, [rows[id] for id in store.ids], positions=store.positions) as expected:
        pd.testing.assert_frame_equal(store.rows, expected.rows)
        pd.testing.assert_frame_equal(store.surprisal, expected.surprisal, atol=1e-3)
        for name in expected:
            torch.testing.assert_close(store[name], expected[name], atol=1e-4, rtol=1e-4)


def test_a_store_and_the_detector_need_no_second_pass_also_after_a_stop(options, toy, tmp_path, work):
    with pytest.raises(KeyboardInterrupt), Run(tmp_path / "run", positions="answer_first", **options) as run:
        run.check_ahead(probing=False)
        rows = [row for row in run.labels.under("typos").values() if row.tokens is not None]
        hooks = candidate_hooks(toy.cfg.n_layers)
        expected = read_features(run.workers().engine, [(r.prompt, r.tokens) for r in rows], False, hooks)
        for row, read in zip(rows, expected, strict=True):
            kept = run.keeper.features[row.prompt, row.tokens]
            torch.testing.assert_close(vars(kept), vars(read), atol=1e-4, rtol=1e-4)
        raise KeyboardInterrupt
    with Run(tmp_path / "run", positions="answer_first") as run:
        assert run.store("typos").positions == [
            "subject",
            "question_mean",
            "pre",
            "answer_first",
            "post",
        ]
        assert not work["collected"]
        assert_as_collected(run, toy)
    assert not list((tmp_path / "run").glob("*.parts"))


def test_a_large_run_keeps_a_share_and_collects_the_rest(options, toy, tmp_path, work):
    with Run(tmp_path / "run", protocol=Protocol(rows_per_class=4), **options) as run:
        run.check_ahead(probing=False)
        n_stored = len(run.store("typos"))
        assert n_stored / 2 < len({tokens for tokens, _ in work["collected"]}) < n_stored
        assert_as_collected(run, toy)


def test_nothing_is_kept_without_the_memory_for_it(options, tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "free_bytes", lambda _: 1000)
    with Run(tmp_path / "run", **options) as run:
        run.check_ahead(probing=False)
        assert run.labels and not (tmp_path / "run/states.parts").exists()


def test_a_batch_that_is_too_large_for_memory_is_kept_in_halves(options, toy, tmp_path, monkeypatch, work):
    monkeypatch.setattr(keeper, "_FEWEST_ROWS", 10)
    monkeypatch.setattr(keeper.StateKeeper, "_has_memory", lambda _, rows: len(rows) <= 20)
    with Run(tmp_path / "run", **options) as run:
        run.check_ahead(probing=False)
        assert run.store("typos") and not work["collected"]
        assert_as_collected(run, toy)


def test_rows_that_were_answered_before_can_be_answered_again(options, tmp_path):
    with Run(tmp_path / "run", **options) as run:
        run.check_ahead(probing=False)
        rows = [row for row in run.labels.under("typos").values() if row.tokens]
        (tmp_path / "run/answer-cache.jsonl").write_text("damaged")
        assert [row.tokens for row in run.answer(rows)] == [row.tokens for row in rows]


def test_in_half_precision_every_class_is_collected_in_the_same_passes(options, tmp_path, work):
    for limit in (30, 40):
        work["collected"].clear()
        with Run(tmp_path / "run", dtype="float16", limit=limit, **options) as run:
            run.check_ahead(probing=False)
            assert len(run.store("typos")) == len({tokens for tokens, _ in work["collected"]}) > 0
            assert not run.keeper.features


def test_a_corrected_subject_is_read_again(options, toy, tmp_path):
    with Run(tmp_path / "run", **options) as run:
        run.store("typos")
    write_questions(options["questions"], "colour")
    with Run(tmp_path / "run", **options) as run:
        assert set(run.store("typos").subjects) == {"colour"}
        assert_as_collected(run, toy)


def test_answers_that_are_all_in_the_cache_do_not_rewrite_it(options, tmp_path):
    with Run(tmp_path / "run", **options) as run:
        rows = [row for row in run.labels if row.tokens is not None]
        before = (tmp_path / "run/answer-cache.jsonl").stat()
        assert [row.tokens for row in run.answer(rows)] == [row.tokens for row in rows]
        assert (tmp_path / "run/answer-cache.jsonl").stat().st_mtime_ns == before.st_mtime_ns


def test_further_draws_keep_no_states(options, tmp_path):
    with Run(tmp_path / "run", draws=2, **options) as run:
        run.check_ahead(probing=False)
        n_features = run.labels and len(run.keeper.features)
        parts = set((tmp_path / "run/states.parts").rglob("*.h5"))
        assert parts and run.draws() and len(run.keeper.features) == n_features
        assert set((tmp_path / "run/states.parts").rglob("*.h5")) == parts


def test_a_run_shows_its_counts_in_a_notebook_and_starts_no_work(options, tmp_path, work):
    with Run(tmp_path / "run", **options) as run:
        assert "no labels yet" in run._repr_html_() and not work["generated"]
        expected = run.labels._repr_html_()
    work["generated"].clear()
    with Run(tmp_path / "run", settings="alice_bob") as run:
        assert run._repr_html_().endswith(expected) and not (work["generated"] or run.compute._loaded)
