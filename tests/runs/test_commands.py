import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from experiments import Run, RunConfig, probe_sweep
from experiments.studies.plan import make_plan
from probes import load_probes
from wack_lens import Labels, Store, WackError, load_questions, measure_knowledge

ROOT = Path(__file__).parents[2]


@pytest.fixture
def copy(toy_run, tmp_path):
    return Path(shutil.copytree(toy_run[0], tmp_path / "copy"))


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr("experiments.runs.compute.load_model", None)


def test_probe_sweep_writes_the_run_and_sums_it_up(toy_run):
    folder, output = toy_run
    record = json.loads((folder / "run.json").read_text())
    assert (record["format_version"], record["model"]["dtype"], record["questions"]["count"]) == (
        3,
        "float32",
        600,
    )
    assert record["options"]["protocol"]["name"] == "default"
    labels = Labels.load(folder / "labels.jsonl")
    assert labels.settings == ["bad_shots", "alice_bob", "typos", "suggestion"]
    assert len(labels) == 5 * 600
    table = pd.read_csv(folder / "results.csv")
    assert set(table["task"]) == {"three_way", "hk_plus_vs_correct", "hk_plus_vs_hk_minus"}
    controls = {
        f"control:{name}"
        for name in (
            "chance",
            "shuffled",
            "text",
            "shots",
            "relation",
            "confidence",
            "surprisal",
            "reader",
            "joint",
        )
    }
    assert set(table["hook"]) == {"resid_post", "mlp_out", "attn_out", "best", *controls}
    setting = "typos"
    with Store.open(folder / f"{setting}.h5") as store:
        assert store.positions == ["question_mean", "pre", "post"]
        assert store.rows["label"].tolist() == [labels.under(setting)[id].label for id in store.rows["id"]]
    assert f"three_way/{setting}/pre/0" in load_probes(folder / "probes.safetensors")
    for said in (
        "Engine path: packed",
        "wrong (HK+)",
        "Example: To",
        "Finding: ",
        "asked as a base model",
        "report.html",
    ):
        assert said in output
    assert (folder / "layers.png").exists()


def test_a_finished_run_is_probed_again_without_the_model_even_if_reordered(wack, small_copy, no_model):
    expected = (small_copy / "results.csv").read_text()
    (small_copy / "results.csv").unlink()
    lines = (small_copy / "labels.jsonl").read_text().splitlines(keepends=True)
    (small_copy / "labels.jsonl").write_text("".join(lines[:5] + lines[:4:-1]))
    assert wack("probe-sweep", "--out", small_copy, "--figure", "svg").exit_code == 0
    assert (small_copy / "results.csv").read_text() == expected
    assert (small_copy / "layers.svg").exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--seed", "1"], "seed 0, not 1"),
        (["--protocol", "paper"], "protocol 'default', not 'paper'"),
        (["--n-shots", "2"], "n_shots unset, not 2"),
        (["--questions", "builtin"], "not 'builtin'"),
        (["--position", "first"], "has the positions"),
        (["--position", "subject", "--limit", "500"], "no subjects"),
        (["--reader", "no/such/reader", "--limit", "500"], "--reader none"),
    ],
)
def test_other_settings_are_named_and_change_nothing(wack, copy, no_model, flags, said):
    before = {path: path.read_bytes() for path in copy.rglob("[!.]*") if path.is_file()}
    result = wack("probe-sweep", "--out", copy, *flags)
    assert (result.exit_code, said in result.output) == (1, True), result.output
    assert {path: path.read_bytes() for path in copy.rglob("[!.]*") if path.is_file()} == before


def test_a_moved_question_file_resumes_and_another_file_is_refused(
    wack, copy, toy_questions, tmp_path, no_model
):
    moved = Path(shutil.copy(toy_questions, tmp_path / "moved.jsonl"))
    assert wack("label", "--out", copy, "--questions", moved).exit_code == 0
    moved.write_text(moved.read_text().replace("Which colour", "What shade"))
    assert (
        "lacks 600 of its 600, such as 'Which colour"
        in wack("label", "--out", copy, "--questions", moved).output
    )


def test_a_setting_mistyped_in_the_labels_is_named(wack, copy, no_model):
    path = copy / "labels.jsonl"
    path.write_text(path.read_text().replace('"setting":"typos"', '"setting":"Typos"', 1))
    assert "rows under the setting 'Typos'" in wack("probe-sweep", "--out", copy).output


def test_a_users_own_file_in_the_folder_is_never_overwritten(wack, copy, toy_questions):
    mine = Path(shutil.copy(toy_questions, copy / "draws.jsonl"))
    assert "would be overwritten" in wack("label", "--out", copy, "--questions", mine).output
    with pytest.warns(UserWarning, match="draws.jsonl.old1"), Run(copy, limit=20, draws=1) as run:
        run.draws()
    assert (copy / "draws.jsonl.old1").read_text() == toy_questions.read_text()


def test_a_busy_folder_is_refused(wack, copy):
    with Run(copy):
        assert "Another process" in wack("label", "--out", copy).output


def test_too_few_rows_keeps_the_labels_and_says_what_to_try(wack, toy_folder, toy_questions, tmp_path):
    flags = [
        "--model",
        toy_folder,
        "--questions",
        toy_questions,
        "--limit",
        30,
        "--setting",
        "typos",
        "--out",
        tmp_path,
    ]
    result = wack("probe-sweep", *flags, "--protocol", "paper")
    assert result.exit_code == 0
    assert "typos has only" in result.output
    assert "--limit" in result.output
    assert len(Labels.load(tmp_path / "labels.jsonl")) == 60
    assert wack("collect", *flags, "--layer", 1, "--hook", "z").exit_code == 0
    with Store.open(tmp_path / "typos.h5") as store:
        assert store.hook_names == ["blocks.1.attn.hook_z"]


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        ("question,gold_text\nWhy?,so\n", [], "answer"),
        ("question,answer\n" + "z " * 900 + ",so\nWhy?,no\n", [], "takes at most 1,024"),
        ("question,answer\nWhy?,so\n", ["--setting", "typo"], "Unknown setting 'typo'"),
        ("question,answer\nWhy?,so\n", ["--position", "subject"], "no subjects"),
        ("question,answer\nWhy?,so\n", ["--reader", "no/such/reader"], "--reader none"),
        ("prompt,response,question,answer\nSay why.,No,Why?,so\n", [], "wack-lens diagnose"),
        ("question,answer\nWhy?,so\n", ["--hook", "resid"], "no hook point"),
        ("question,answer\nWhy?,so\n", ["--model", "no/such/model"], "neither a folder"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_no_folder(wack, toy_folder, tmp_path, text, flags, said):
    (tmp_path / "q.csv").write_text(text)
    common = ["--model", toy_folder, "--questions", tmp_path / "q.csv", "--out", tmp_path / "run"]
    result = wack("probe-sweep", *common, *flags)
    assert result.exit_code == 1
    assert result.output.splitlines()[-1].startswith("Error: ")
    assert said in result.output.splitlines()[-1]
    assert not (tmp_path / "run").exists()
    (tmp_path / "q.csv").write_text("question,answer\n[red]Why?,red\nHow?,blue\n")
    assert wack("label", *common).exit_code == 0


def test_the_disk_that_all_stores_need_is_checked_before_labelling(
    wack, toy_folder, toy_questions, tmp_path, monkeypatch
):
    # Each store alone fits twice over: 360 prompts, 4 positions, 6 hook points and 32 floats are 1.1 MB.
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2_500_000))
    monkeypatch.setattr("wack_lens.labels.answer_cache.sample_rows", None)
    result = wack("collect", "--model", toy_folder, "--questions", toy_questions, "--out", tmp_path / "run")
    assert "states need about 5.5 MB" in result.output


def test_every_option_is_a_flag_a_study_key_and_a_typed_keyword():
    import cli

    names = set(RunConfig.__annotations__)
    assert names <= {parameter.name for parameter in cli.main.commands["probe-sweep"].params}
    for function in (Run, probe_sweep):
        assert "RunConfig" in str(inspect.signature(function).parameters["options"].annotation)
    plan = make_plan({"limit": 5, "runs": [{"model": "m", "layers": [1]}], "experiments": ["counts"]}, "plan")
    assert list(plan.cells(Path()).values()) == [
        {"model": "m", "questions": "builtin", "limit": 5, "layers": [1]}
    ]
    for wrong, said in (({"limit": 0}, "limit takes a whole number from 1"), ({"limits": 1}, "such a key")):
        with pytest.raises(WackError, match=said):
            make_plan(wrong, "plan")
        with pytest.raises(WackError, match="limit"):
            Run("never-made", **wrong)


def test_a_run_scores_knowledge_only_when_asked(wack, toy, toy_folder, toy_questions, tmp_path):
    flags = ["--model", toy_folder, "--questions", toy_questions, "--setting", "typos", "--out", tmp_path]
    wack("label", *flags, "--limit", 10)
    assert not (tmp_path / "knowledge.csv").exists()
    wack("label", *flags, "--score")
    wack("label", *flags, "--limit", 20)
    expected = measure_knowledge(toy, load_questions(toy_questions, limit=20), chat=False)
    assert pd.read_csv(tmp_path / "knowledge.csv")["score"].tolist() == pytest.approx(
        expected["score"].tolist(), abs=1e-3
    )


def test_collect_takes_a_file_of_prompts(wack, toy_folder, tmp_path):
    (tmp_path / "p.csv").write_text("prompt,label,word\nHello there,0,H\nBye,1.0,B\n")
    flags = ["--prompts", tmp_path / "p.csv", "--position", "word", "--position", "-1"]
    assert wack("collect", "--model", toy_folder, "--out", tmp_path, *flags).exit_code == 0
    with Store.open(tmp_path / "prompts.h5") as store:
        assert store["resid_post", 0].shape == (2, 2, 32)
        assert store.rows["label"].tolist() == list("0011")
        assert store.rows["text"][::2].tolist() == ["H", "B"]


def test_argument_bytes_that_are_not_utf_8_are_named(wack, toy_run):
    result = wack("ask", "--run", toy_run[0], "caf\udce9?")
    assert (result.exit_code, "is not UTF-8 text" in result.output) == (2, True)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", ROOT / "cli.py", "probe-sweep", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "pandas", "pydantic", "rich"}


def test_a_terminal_without_unicode_gets_escapes(toy_folder, tmp_path):
    from click.testing import CliRunner

    import cli

    (tmp_path / "é.csv").write_text("question,answer\nWhy?,red\nHow?,blue\n")
    words = ["label", "--model", toy_folder, "--questions", tmp_path / "é.csv", "--out", tmp_path]
    assert (
        "toy on \\xe9\nAsked 2 questions" in CliRunner("ascii").invoke(cli.main, list(map(str, words))).output
    )
