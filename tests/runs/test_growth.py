"""A changed option redoes what depends on it and nothing else, and the result is a fresh run's."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from experiments import Run, probe_sweep
from probes import Detector
from tests.runs.checks import assert_same_run, rows_of
from wack_lens import Labels, Question, Store, WackError, load_model
from wack_lens.labels import grader


@pytest.fixture
def copy(toy_run, tmp_path):
    return Path(shutil.copytree(toy_run[0], tmp_path / "copy"))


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
    grader._OWN_JUDGES.clear()  # as in a new process
    with pytest.raises(WackError, match="pass it again"), Run(copy, limit=500) as run:
        run.label()


def test_the_looser_knowledge_test_asks_only_the_questions_that_become_known(wack, copy, work):
    before = Labels.load(copy / "labels.jsonl").under("typos")
    result = wack("label", "--out", copy, "--knowledge", "greedy", "--verbose")
    after = Labels.load(copy / "labels.jsonl").under("typos")
    assert all(row.known == (row.knowledge[0] == " " + row.answers[0]) for row in after.values())
    assert (
        f"The strict test would know {sum(row.known for row in before.values())} questions" in result.output
    )
    assert {samples for _, samples in work["generated"]} == {0}


def test_another_classifier_probes_again_without_the_model(wack, small_copy, monkeypatch):
    monkeypatch.setattr("experiments.runs.compute.load_model", None)
    before = (small_copy / "results.csv").read_text()
    assert wack("probe-sweep", "--out", small_copy, "--classifier", "means").exit_code == 0
    assert (small_copy / "results.csv").read_text() != before
    assert not list(small_copy.glob("*.old*"))


@pytest.mark.parametrize("name", ["results.csv", "typos.h5", "detector.safetensors"])
def test_a_cut_file_is_kept_aside_and_made_again(wack, small_copy, small_run, name):
    whole = (small_copy / name).read_bytes()
    cut = b"".join(whole.splitlines(True)[:50]) if name.endswith("csv") else whole[: len(whole) // 2]
    (small_copy / name).write_bytes(cut)
    assert f"{name}.old1" in wack("probe-sweep", "--out", small_copy).output
    assert (small_copy / f"{name}.old1").read_bytes() == cut
    assert_same_run(small_copy, small_run[0])
    assert name.endswith("h5") or (small_copy / name).stat().st_size == pytest.approx(len(whole), rel=0.01)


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
    assert wack("probe-sweep", "--model", moved, "--limit", 600, "--reader", "none", *flags).exit_code == 0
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
    config = json.loads((home / "tokenizer_config.json").read_text())
    (home / "tokenizer_config.json").write_text(json.dumps(config | {"eos_token": "red"}))
    assert "is not the model that began" in wack(*flags, "--limit", 20).output
    (home / "tokenizer_config.json").write_text(json.dumps(config))
    (home / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert "another chat template" in wack(*flags, "--limit", 20).output


@pytest.mark.parametrize("limit", [None, 150])
def test_a_file_that_gains_rows_gives_a_fresh_run_and_redoes_little(toy_folder, tmp_path, work, limit):
    lines = [
        json.dumps({"question": f"Which colour has {n}?", "answer": [f"x{n}x", "red"][: 1 + n % 2]})
        for n in range(220)
    ]
    options = {
        "model": toy_folder,
        "questions": tmp_path / "q.jsonl",
        "settings": "suggestion",
        "limit": limit,
    }
    prompts = []
    for count, folder in ((200, "run"), (220, "run"), (220, "fresh")):
        options["questions"].write_text("\n".join(lines[:count]))
        with Run(tmp_path / folder, **options) as run:
            prompts.append({row.id: row.prompt for row in run.labels.under("suggestion").values()})
        assert folder == "fresh" or len(work["generated"]) == len(set(work["generated"]))
    assert rows_of(tmp_path / "run/labels.jsonl") == rows_of(tmp_path / "fresh/labels.jsonl")
    assert sum(prompts[1].get(id, prompt) != prompt for id, prompt in prompts[0].items()) < 0.15 * 200


def test_a_limit_on_triviaqa_changes_no_suggestion(toy_folder, tmp_path, monkeypatch):
    source = [Question(f"Which colour has {number}?", f"x{number}x") for number in range(60)]
    monkeypatch.setattr("wack_lens.questions.load.hub_questions", lambda *_: source)
    monkeypatch.setattr("experiments.runs.questions.PAPER_LIMIT", 20)
    with Run(tmp_path, model=toy_folder, questions="triviaqa", settings="suggestion") as run:
        before = {row.prompt for row in run.labels}
    with Run(tmp_path, limit=40) as run:
        assert len(before) == 2 * 20
        assert before < {row.prompt for row in run.labels}


def test_a_corrected_gold_relabels_that_question_alone(wack, copy, toy_questions, tmp_path, work):
    before = Labels.load(copy / "labels.jsonl").under("typos")
    row = next(row for row in before.values() if row.label == "hk_minus" and len(set(row.knowledge)) == 1)
    lines = [json.loads(line) for line in toy_questions.read_text().splitlines()]
    next(line for line in lines if line["question"] == row.question)["answer"] = row.knowledge[0].strip()
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert wack("label", "--out", copy, "--questions", tmp_path / "q.jsonl").exit_code == 0
    after = Labels.load(copy / "labels.jsonl").under("typos")
    assert [id for id in after if after[id].label != before[id].label] == [row.id]
    assert after[row.id].known
    assert len(work["generated"]) < 20


def test_a_resumed_run_loads_the_commit_that_it_began_with(toy_folder, toy_questions, tmp_path, monkeypatch):
    asked, toy = [], load_model(toy_folder, device="cpu")
    toy.wack_lens_revision = "0ld"  # the commit that the Hub's model had then

    def load(name, revision, **_):
        asked.append(revision)
        return toy

    monkeypatch.setattr("experiments.runs.compute.load_model", load)
    with Run(tmp_path, model="hub/toy", questions=toy_questions, limit=5, settings="typos") as run:
        run.label()
    for limit, revision in ((6, None), (7, "a-tag")):
        with Run(tmp_path, limit=limit, revision=revision) as run:
            assert len(run.labels) == 2 * limit
    assert asked == [None, "0ld", "a-tag"]


def test_only_the_pictures_of_the_present_results_remain(wack, small_copy):
    common = ["probe-sweep", "--out", small_copy, "--setting", "typos", "--layer", 1, "--reader", "none"]
    wack(*common, "--hook", "z")
    assert (small_copy / "heads.png").exists()
    wack(*common, "--hook", "resid_post", "--figure", "svg")
    assert {path.name for path in small_copy.iterdir() if path.suffix in (".png", ".svg")} == {
        "layers.svg",
        "added_value.svg",
    }


def test_a_store_that_probing_has_replaced_is_checked_again(small_copy):
    with Run(small_copy, settings="typos", layers=0, positions="pre") as run:
        run.store("typos")
    with Run(small_copy, layers=1, positions="answer_first", reader="none", classifier="means") as run:
        run.probe()
    with Run(small_copy, layers=0, positions="pre") as run:
        assert ("resid_post", 0) in run.store("typos")


def test_a_slower_path_is_recorded(wack, tiny, toy_questions, tmp_path):
    flags = ["--questions", toy_questions, "--limit", 3, "--setting", "typos", "--out", tmp_path]
    wack("label", "--model", tiny("bloom")[0].wack_lens_name, *flags)
    assert list(json.loads((tmp_path / "run.json").read_text())["engine_paths"]) == ["padded"]
    assert "padded path, which takes about" in wack("label", "--out", tmp_path, "--verbose").output
