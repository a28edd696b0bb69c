"""A changed option redoes what depends on it and nothing else, and the result is a fresh run's."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from experiments import Run, probe_sweep
from experiments.guard.detector_examples import Examiner
from probes import Detector
from tests.toys import assert_same_table
from wack_lens import Labels, Store, WackError
from wack_lens.engine.core import Engine

RELEASE = Path(__file__).parents[1] / "release"


@pytest.fixture
def work(monkeypatch):
    """The prompts that were generated from, and the (tokens, hook point) pairs that were collected.

    What the detector's stage asks for is listed apart.
    """
    done, stage = {"generated": [], "collected": [], "detector": []}, []
    generate, capture, examples = Engine.generate, Engine.capture, Examiner.examples

    def noting_generate(self, requests, **options):
        done[stage[-1] if stage else "generated"] += [(tuple(r.tokens), r.n_samples) for r in requests]
        return generate(self, requests, **options)

    def noting_capture(self, prompts, picks, names, *rest):
        found = [(tuple(tokens), name) for tokens in prompts if len(tokens) > 2 for name in names]
        done[stage[-1] if stage else "collected"] += found
        return capture(self, prompts, picks, names, *rest)

    def noting_examples(*arguments):
        stage.append("detector")
        found = examples(*arguments)
        stage.pop()
        return found

    monkeypatch.setattr(Engine, "generate", noting_generate)
    monkeypatch.setattr(Engine, "capture", noting_capture)
    monkeypatch.setattr(Examiner, "examples", noting_examples)
    return done


@pytest.fixture
def copy(toy_run, tmp_path):
    return Path(shutil.copytree(toy_run[0], tmp_path / "copy"))


def rows_of(path):
    return [replace(row, logprob=None, first_logprob=None, entropy=None) for row in Labels.load(path)]


def assert_same_run(grown, fresh):
    assert rows_of(grown / "labels.jsonl") == rows_of(fresh / "labels.jsonl")
    for path in fresh.glob("*.h5"):
        with Store.open(path) as expected, Store.open(grown / path.name) as found:
            assert found.rows.equals(expected.rows)
            assert found.texts == expected.texts
            for name in expected:
                torch.testing.assert_close(found[name], expected[name], rtol=1e-3, atol=1e-3)
    assert_same_table(grown / "results.csv", fresh / "results.csv")


def test_a_run_grown_in_three_steps_is_a_fresh_one_and_computes_nothing_twice(
    toy_folder, toy_questions, tmp_path, work
):
    common = {"model": toy_folder, "questions": toy_questions, "hooks": "resid_post", "reader": "none"}
    last = {"limit": 600, "settings": ["suggestion", "typos"], "layers": [0, 1]}
    probe_sweep(tmp_path / "grown", **common, limit=450, settings="suggestion", layers=1)
    probe_sweep(tmp_path / "grown", limit=520, settings=last["settings"])
    probe_sweep(tmp_path / "grown", **last)
    in_steps = {kind: list(found) for kind, found in work.items()}
    assert all(len(found) == len(set(found)) > 0 for found in in_steps.values())
    work["generated"].clear()
    probe_sweep(tmp_path / "fresh", **common, **last)
    in_one_step = list(work["generated"])
    assert_same_run(tmp_path / "grown", tmp_path / "fresh")
    grown, fresh = (Detector.load(tmp_path / name) for name in ("grown", "fresh"))
    prompt = fresh.frame("Which colour does it have?")
    assert grown.predict(prompt, " red") == pytest.approx(fresh.predict(prompt, " red"), abs=0.01)
    # Beyond a fresh run's work, it has only asked some HK- rows that a larger run no longer picks.
    assert set(in_one_step) <= set(in_steps["generated"])
    assert len(in_steps["generated"]) < 1.05 * len(in_one_step)


@pytest.mark.parametrize("name", ["base", "chat"])
def test_a_run_of_the_first_release_grows_into_what_that_release_gives(name, tmp_path, monkeypatch, work):
    shutil.unpack_archive(RELEASE / "format-1.zip", tmp_path)
    shutil.unpack_archive(RELEASE / "growth-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    old = {(row.prompt, row.generation) for row in Labels.load(f"{name}/labels.jsonl") if row.generation}
    with Run(name, limit=120, protocol="default") as run:
        found = [[r.id, r.setting, r.label, r.prompt, r.generation, list(r.knowledge)] for r in run.labels]
        assert run.protocol.match == "words"
    expected = json.loads(Path(f"{name}-120.json").read_text())
    assert found == expected
    assert sum(samples > 0 for _, samples in work["generated"]) == 120 - 60
    new = {(prompt, answer) for _, _, _, prompt, answer, _ in expected if answer} - old
    assert sum(samples == 0 for _, samples in work["generated"]) <= len(new)


def test_the_first_releases_store_is_extended_and_its_scores_kept_aside(tmp_path, monkeypatch, work):
    shutil.unpack_archive(RELEASE / "format-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    published = Path("run/results.csv").read_text()
    assert probe_sweep("run").best()["verdict"].str.startswith("No verdict").all()
    assert Path("run/results.csv").read_text() == published
    with pytest.warns(UserWarning, match="results.csv.old1"):
        assert probe_sweep("run", layers=[0, 1]).best()["p_value"].notna().all()
    assert Path("run/results.csv.old1").read_text() == published
    assert ({name for _, name in work["collected"]}, work["generated"]) == ({"blocks.0.hook_resid_post"}, [])


def test_a_dropped_setting_and_another_judge_cost_no_generation(copy, work):
    before = rows_of(copy / "labels.jsonl")
    with Run(copy, settings="typos", limit=300) as run:
        assert (run.labels.settings, len(run.labels)) == (["typos"], 600)
    work["generated"].clear()
    with Run(
        copy, settings=["bad_shots", "alice_bob", "typos", "suggestion"], limit=600, judge=lambda *_: None
    ) as run:
        assert set(rows_of(run.labels and copy / "labels.jsonl")) == set(before)
    assert not work["generated"]
    with pytest.raises(WackError, match="pass it again"), Run(copy, limit=500) as run:
        run.label()


def test_the_looser_knowledge_test_asks_only_the_questions_that_become_known(wack, copy, work):
    before = Labels.load(copy / "labels.jsonl").under("typos")
    result = wack("label", "--out", copy, "--knowledge", "greedy")
    after = Labels.load(copy / "labels.jsonl").under("typos")
    assert all(row.known == (row.knowledge[0] == " " + row.answers[0]) for row in after.values())
    assert (
        f"The strict test would know {sum(row.known for row in before.values())} questions" in result.output
    )
    assert {samples for _, samples in work["generated"]} == {0}


def test_another_classifier_probes_again_without_the_model(wack, copy, monkeypatch):
    monkeypatch.setattr("experiments.runs.compute.load_model", None)
    before = (copy / "results.csv").read_text()
    assert wack("probe-sweep", "--out", copy, "--classifier", "means").exit_code == 0
    assert (copy / "results.csv").read_text() != before
    assert not list(copy.glob("*.old*"))


@pytest.mark.parametrize("name", ["results.csv", "typos.h5", "detector.safetensors"])
def test_a_cut_file_is_kept_aside_and_made_again(wack, copy, name):
    whole = (copy / name).read_bytes()
    cut = b"".join(whole.splitlines(True)[:50]) if name.endswith("csv") else whole[: len(whole) // 2]
    (copy / name).write_bytes(cut)
    assert f"{name}.old1" in wack("probe-sweep", "--out", copy).output
    assert (copy / f"{name}.old1").read_bytes() == cut
    assert len((copy / name).read_bytes()) == pytest.approx(len(whole), rel=0.01)


def test_an_edited_prompt_is_collected_again_and_an_edited_label_survives_growth(wack, copy, work):
    with Store.open(copy / "typos.h5") as store:
        first, second = store.ids[:2]
    rows = {(row.id, row.setting): row for row in Labels.load(copy / "labels.jsonl")}
    rows[first, "typos"] = replace(rows[first, "typos"], prompt="Another prompt:", question_span=None)
    Labels(rows.values()).save(copy / "labels.jsonl")
    with Run(copy) as run:
        assert "Another prompt:" in run.store("typos").texts[0]
    assert len({tokens for tokens, _ in work["collected"]}) == 1

    flipped = "mixed" if rows[second, "typos"].known else "correct"
    rows[second, "typos"] = replace(rows[second, "typos"], label=flipped)
    Labels(rows.values()).save(copy / "labels.jsonl")
    edited = (copy / "labels.jsonl").read_text()
    assert "labels.jsonl.old1" in wack("label", "--out", copy, "--setting", "typos").output
    assert (copy / "labels.jsonl.old1").read_text() == edited
    wack("label", "--out", copy, "--setting", "typos", "--setting", "bad_shots")
    assert Labels.load(copy / "labels.jsonl").under("typos")[second].label == flipped


def test_a_model_is_known_by_its_weights(wack, toy_folder, toy_questions, tmp_path, tiny):
    home = Path(shutil.copytree(toy_folder, tmp_path / "home"))
    flags = ["--questions", toy_questions, "--setting", "typos", "--out", tmp_path / "run"]
    assert wack("label", "--model", home, "--limit", 20, *flags).exit_code == 0
    moved = home.rename(tmp_path / "moved")
    refused = wack("label", "--model", tiny("llama")[0].wack_lens_name, *flags)
    assert (refused.exit_code, "is not the model that began" in refused.output) == (1, True)
    assert wack("probe-sweep", "--model", moved, "--limit", 600, *flags).exit_code == 0
    again = moved.rename(tmp_path / "again")
    run = ["--run", tmp_path / "run", "--model", again]
    assert wack("experiment", "stability", *run, "--sample", 5, "--out", tmp_path / "study").exit_code == 0
    assert not list(tmp_path.glob("study/*/*/run.json"))
    assert wack("ask", *run[:2], "Why?").exit_code == 0
    (again / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert wack("label", "--out", tmp_path / "run", "--setting", "bad_shots").exit_code == 0


def test_a_chat_run_refuses_another_template(wack, toy_folder, toy_questions, tmp_path):
    home = Path(shutil.copytree(toy_folder, tmp_path / "home"))
    flags = ["label", "--model", home, "--questions", toy_questions, "--chat", "--out", tmp_path / "run"]
    assert wack(*flags, "--limit", 10).exit_code == 0
    assert "QUESTION" in json.loads((tmp_path / "run/run.json").read_text())["chat_example"]
    (home / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert "another chat template" in wack(*flags, "--limit", 20).output


def test_a_file_that_gains_questions_grows_the_run(wack, toy_folder, toy_questions, tmp_path, work):
    lines = toy_questions.read_text().splitlines(True)
    flags = ["label", "--model", toy_folder, "--questions", tmp_path / "q.jsonl", "--out", tmp_path / "run"]
    for count in (20, 30):
        (tmp_path / "q.jsonl").write_text("".join(lines[:count]))
        assert f"{count} questions" in wack(*flags).output
    assert sum(samples > 0 for _, samples in work["generated"]) == 30


def test_a_slower_path_is_recorded(wack, tiny, toy_questions, tmp_path):
    flags = ["--questions", toy_questions, "--limit", 3, "--setting", "typos", "--out", tmp_path]
    wack("label", "--model", tiny("bloom")[0].wack_lens_name, *flags)
    assert list(json.loads((tmp_path / "run.json").read_text())["engine_paths"]) == ["padded"]
    assert "padded path, which takes about" in wack("label", "--out", tmp_path).output
