"""`compare` and its command, on a model whose changed facts are known by construction."""

import gc
import json
import shutil
import weakref

import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from wack_lens import load_model
from wack_lens.knowledge import answers
from wack_lens.knowledge.comparison import compare, compare_scores

COLOURS = ("red", "blue", "pink")
HOSTILE = '=1+1 <img src=x onerror="document.title=1"></script>\x1b[31m?'
QUESTIONS = [
    {
        "question": f"Which colour is number {number}?",
        "answer": COLOURS[number % 3],
        "relation": f"r{number % 3}",
    }
    for number in range(8)
] + [{"question": HOSTILE, "answer": "red"}]
EXPECTED = ["lost", "gained", "same"] * 2 + ["lost", "gained", "lost"]


@pytest.fixture(scope="module")
def models(toy_folder, tmp_path_factory):
    """The folders of a model that always says red, and of one that always says blue."""
    tokenizer, folders = AutoTokenizer.from_pretrained(toy_folder), []
    for colour in COLOURS[:2]:
        model = AutoModelForCausalLM.from_pretrained(toy_folder)
        colours = [tokenizer.encode(" " + name)[0] for name in ("red", "green", "blue")]
        with torch.no_grad():
            model.model.embed_tokens.weight[:, 1] = 100
            model.model.embed_tokens.weight[colours, 1] = 0
            model.lm_head.weight[colours] = 0
            model.lm_head.weight[tokenizer.encode(" " + colour)[0], 1] = 10
        folders.append(tmp_path_factory.mktemp(colour))
        model.save_pretrained(folders[-1])
        tokenizer.save_pretrained(folders[-1])
    return folders


@pytest.fixture(scope="module")
def run(wack, tmp_path_factory):
    path = tmp_path_factory.mktemp("questions") / "questions.jsonl"
    path.write_text("\n".join(map(json.dumps, QUESTIONS)))
    return lambda *words: wack("compare", "--questions", path, *words)


@pytest.fixture(scope="module")
def finished(run, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    return folder, run(*models, "--out", folder, "--chat", "after", "--fail-above", "0.4")


@pytest.fixture
def loads(monkeypatch):
    """For each model that is loaded, how many earlier ones are still in memory."""
    loaded, alive = [], []

    def watched(*arguments, **options):
        alive.append(sum(weight() is not None for weight in loaded))
        model = load_model(*arguments, **options)
        loaded.append(weakref.ref(next(model.parameters())))
        return model

    monkeypatch.setattr("wack_lens.knowledge.scores.load_model", watched)
    monkeypatch.setattr("experiments.runs.compute.load_model", watched)
    gc.disable()
    yield alive
    gc.enable()


def test_named_models_are_compared_one_at_a_time(models, loads):
    table = compare(*models, QUESTIONS + QUESTIONS[:1], chat=(False, True))
    assert table["change"].tolist() == [*EXPECTED, "lost"]
    assert (set(table["answer_before"]), set(table["answer_after"])) == ({"red"}, {"blue"})
    assert loads == [0, 0]


def test_a_change_must_exceed_the_noise_and_the_undecided_answers():
    def scores(score, uncertainty=0.0, unsure=0.0):
        texts = dict.fromkeys(("question", "answer", "gold", "relation", "id"), "x")
        return pd.DataFrame([{"score": score, "uncertainty": uncertainty, "unsure": unsure, **texts}])

    def changes(one, other):
        return [compare_scores(*pair)["change"].item() for pair in ((one, other), (other, one))]

    assert changes(scores(0.9, 0.05), scores(0.5, 0.05)) == ["lost", "gained"]
    assert changes(scores(0.9, 0.15), scores(0.5, 0.15)) == ["same", "same"]
    assert changes(scores(0.9), scores(0.7)) == ["same", "same"]
    assert changes(scores(0.9), scores(0.1, unsure=0.7)) == ["same", "same"]


def test_the_command_reports_and_fails_above_the_share(finished):
    folder, result = finished
    assert result.exit_code == 3
    assert "Of 9 facts: 4 lost (44.4%), 3 gained (33.3%), 2 the same." in result.output
    assert "(float32, asked in plain text)" in result.output.partition("After:")[0]
    assert "1.00 → 0.00" in result.output
    assert "\x1b[31m" not in result.output
    table = pd.read_csv(folder / "comparison.csv")
    assert table["change"].tolist() == EXPECTED
    assert table["question"].iloc[-1] == "'" + HOSTILE


def test_the_command_asks_only_what_it_has_not_kept(finished, run, models, tmp_path, monkeypatch, loads):
    folder = shutil.copytree(finished[0], tmp_path / "copy")
    asked, listing = [], answers.likely_answers
    monkeypatch.setattr(
        answers, "likely_answers", lambda e, rows, p: asked.extend(rows) or listing(e, rows, p)
    )
    part = sorted(folder.glob("answers/*/*.json"))[0]
    n_lost = len(json.loads(part.read_text()))
    part.write_text("{")
    assert run(*models, "--out", folder, "--chat", "after", "--fail-above", "0.5").exit_code == 0
    assert len(asked) == n_lost
    assert loads == [0, 0]
    assert pd.read_csv(folder / "comparison.csv")["change"].tolist() == EXPECTED


def test_a_model_that_was_trained_again_in_its_folder_is_asked_again(run, models, tmp_path):
    tuned = shutil.copytree(models[0], tmp_path / "tuned")
    assert "0 lost" in run(models[0], tuned, "--out", tmp_path / "out").output
    shutil.copytree(models[1], tuned, dirs_exist_ok=True)
    assert "4 lost" in run(models[0], tuned, "--out", tmp_path / "out").output


def test_workers_give_the_same_table(finished, run, models, tmp_path):
    pytest.importorskip("ray", reason="needs Ray")
    run(*models, "--out", tmp_path, "--chat", "after", "--workers", 1)
    found, expected = (pd.read_csv(folder / "comparison.csv") for folder in (tmp_path, finished[0]))
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_the_page_plots_counts_and_searches(finished, page):
    page.goto((finished[0] / "comparison.html").as_uri())
    assert page.locator("circle.lost").count() == 4
    assert "The largest loss:" in page.inner_text("body") and page.is_visible("a[href='#facts']")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    first = page.locator(".relations tbody tr").first.inner_text().split()
    assert first == ["r0", "3", "0", "0", "100%", "0%"]
    page.fill("#facts input", "onerror")
    assert HOSTILE in page.locator("#facts tr.lost").text_content()
    assert page.locator("img").count() == 0
