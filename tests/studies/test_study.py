import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from experiments.studies.estimate import estimate
from experiments.studies.names import EXPERIMENTS
from experiments.studies.plan import read_plan
from wack_lens import Labels, Store

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def study(wack, toy_folder, toy_questions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    shutil.copytree(toy_folder, folder / "toy")
    shutil.copy(toy_questions, folder / "colours.jsonl")
    (folder / "hasty.toml").write_text('template = "{story}Quick! {typo_question}\\nanswer:"')
    (folder / "plan.toml").write_text(
        """
        models = ["toy"]
        questions = ["colours.jsonl"]
        settings = ["typos", "hasty.toml"]
        generator = "toy"
        samples = { stability = 20, spectrum = 60, logit-lens = 12, mitigation = 40, patching = 12 }
        runs = [{ model = "toy", questions = "colours.jsonl", chat = true, limit = 60 }]
        """
    )
    result = wack("study", folder / "plan.toml", "--out", folder / "out")
    assert result.exit_code == 0, result.output
    return folder


def test_a_study_writes_every_experiment_and_one_report(study):
    page = (study / "out/report.html").read_text()
    for name in EXPERIMENTS:
        table = pd.read_csv(study / f"out/experiments/{name}.csv")
        assert list(table.columns[:3]) == ["model", "dataset", "protocol"], name
        # One data set, with too few rows in each relation, leaves cross-domain nothing to compare.
        assert table["value"].notna().any() == (name != "cross-domain"), name
        assert f'<section id="{name}">' in page
    assert "trained on hasty" in set(pd.read_csv(study / "out/experiments/transfer.csv")["task"])


def test_the_generic_set_pairs_the_gold_with_an_invention_under_each_setting(study, toy):
    [path] = (study / "out/toy/colours").glob("generic-hasty-*.jsonl")
    rows = Labels.load(path)
    for true, false in zip(rows[::2], rows[1::2], strict=True):
        assert (true.label, false.label, true.prompt) == ("correct", "hk_plus", false.prompt)
        assert (
            toy.tokenizer.decode(true.tokens) == " " + true.answers[0] != toy.tokenizer.decode(false.tokens)
        )
    asked = Labels.load(path.with_name("labels.jsonl")).under("hasty")
    assert all(row.prompt == asked[row.id.partition("/")[0]].prompt for row in rows)


def test_a_second_time_nothing_is_computed(study, wack, monkeypatch):
    before = {path: path.read_text() for path in study.glob("out/experiments/*.csv")}
    monkeypatch.setattr("experiments.runs.compute.load_model", None)
    monkeypatch.setattr("probes.fitting.linear.solve", None)
    assert wack("study", study / "plan.toml", "--out", study / "out").exit_code == 0
    assert {path: path.read_text() for path in before} == before
    result = wack("experiment", "transfer", "--run", study / "out/toy/colours", "--out", study / "one")
    assert "trained on hasty" in result.output


def test_a_dry_run_bounds_the_disk_and_writes_nothing(study, wack):
    result = wack("study", study / "plan.toml", "--out", study / "dry", "--dry-run")
    assert "toy-chat on colours" in result.output
    assert not (study / "dry").exists()
    ceiling = estimate(read_plan(study / "plan.toml"), study / "dry", "cpu", False)["GB"].sum() * 1e9
    used = 0
    for path in study.glob("out/*/*/*.h5"):
        with Store.open(path) as store:
            used += sum(store[name].nbytes for name in store)
    assert ceiling / 10 < used <= ceiling


def test_the_shipped_studies_are_valid():
    paper = read_plan(ROOT / "studies/paper.toml").cells(Path())
    assert [(cell["protocol"], cell["limit"]) for cell in paper.values()] == [("paper", 30000)] * 6
    assert len(read_plan(ROOT / "studies/laptop.toml").cells(Path())) == 4


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"modles": ["a"]}, "modles"),
        ({"experiments": ["generic"]}, "needs a generator"),
        ({"experiments": ["count"]}, "'count' is not one of"),
        ({"limit": -1}, "limit"),
        ({"format_version": 9}, "upgrade"),
        ({"experiments": ["counts"], "models": ["a/same", "b/same"]}, "would share"),
    ],
)
def test_a_bad_plan_is_named(wack, tmp_path, values, said):
    (tmp_path / "plan.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())
    )
    result = wack("study", tmp_path / "plan.toml", "--out", tmp_path)
    assert (result.exit_code, said in result.output) == (1, True), result.output
