"""The guard's files follow the run's labels, judge and prompts: a stale one is made again or refused."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from experiments import Run, ask, calibrate, train_repair
from experiments.extra.mitigation.repair import compare_edits
from experiments.guard.rows import RunRows
from experiments.studies.study import Study
from probes import Detector, Repair, Steering
from probes.guard.repair import distillation
from probes.guard.repair import steering as steering_module
from wack_lens import Protocol, Question, WackError
from wack_lens.labels import grader

RELEASE = Path(__file__).parents[1] / "release"
QUESTION = "Which colour does abcdefgh number 37 have?"
OPTIONS = {"limit": 300, "settings": ["typos"], "hooks": ["resid_post"], "layers": [1]}
OPTIONS["protocol"] = Protocol(min_rows_per_class=10)
TEXTS = [f"Which colour does {chr(97 + n % 26)}wvutsrq number {n} have?" for n in range(60)]


def by_last_word(question, answer, golds):
    """Decides what the default judge is unsure of: whether "red" is right for "dark red"."""
    return golds[0].endswith(answer)


def label(folder, **options):
    with Run(folder, **options) as run:
        return run.label()


@pytest.fixture(scope="module")
def small(toy_folder, toy_questions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stale") / "run"
    label(folder, model=toy_folder, questions=toy_questions, **OPTIONS)
    return folder


@pytest.fixture
def run(small, tmp_path, monkeypatch):
    monkeypatch.setattr(steering_module, "RANDOM_DIRECTIONS", 2)
    return shutil.copytree(small, tmp_path / "run")


def test_a_calibration_is_made_again_under_another_judge(run, toy):
    own = [reply.answer or reply.withheld for reply in ask(run, TEXTS, model=toy, error_rate=1)]
    label(run, judge=by_last_word)
    scores = calibrate(run, [Question(text, f"dark {own[n]}") for n, text in enumerate(TEXTS)], model=toy)
    assert scores.iloc[0][["measure", "value"]].tolist() == ["answers right", 1]
    assert sum(reply.guaranteed for reply in ask(run, TEXTS, model=toy)) > 40  # every answer is right

    label(run, judge=lambda *_: False)
    with pytest.raises(WackError, match=r"calibration in .* is older than"):
        Detector.load(run, toy)
    with pytest.warns(UserWarning, match="No threshold"):
        assert not any(reply.guaranteed for reply in ask(run, TEXTS, model=toy))
    assert len(list(run.glob("calibration*"))) == 1

    label(run, judge="default")
    (run / "calibration" / "questions.json").unlink()
    with pytest.warns(UserWarning, match="cannot be made again"), pytest.raises(WackError, match="calibrate"):
        ask(run, QUESTION, model=toy)


def test_a_function_judges_the_steering_and_the_experiment(
    toy, toy_folder, toy_questions, tmp_path, monkeypatch
):
    run, path = tmp_path / "run", tmp_path / "dark.jsonl"
    path.write_text(toy_questions.read_text().replace('"answer": "', '"answer": "dark '))
    label(run, model=toy_folder, questions=path, judge=by_last_word, **OPTIONS)
    monkeypatch.setattr(steering_module, "RANDOM_DIRECTIONS", 2)
    ask(run, QUESTION, model=toy, error_rate=1)
    monkeypatch.setattr(grader, "_OWN_JUDGES", {})  # as in a new process
    with pytest.raises(WackError, match="pass it again as `judge`"):
        Steering.load(run, model=toy)
    trials, try_edits = [], steering_module.try_edits

    def noting(detector, grader, rows, edits):
        trials.append(([row.label == "correct" for row in rows], try_edits(detector, grader, rows, edits)))
        return trials[-1][1]

    monkeypatch.setattr(steering_module, "try_edits", noting)
    Steering.load(run, model=toy, judge=by_last_word)
    with Run(run) as opened:
        found = compare_edits(Study([opened], tmp_path), RunRows(opened), "typos", 3)
    assert len(trials) == 4 and all(trial.is_correct.tolist() == correct for correct, trial in trials)
    measures = {entry["measure"] for entry in found["estimates"] if entry["method"] == "unedited"}
    assert "correct broken" in measures  # which takes answers that count as right


def test_marks_count_when_a_steering_is_chosen(run, toy, monkeypatch):
    rows = [row for row in label(run).under("typos").values() if row.label == "hk_plus"]
    marks = {
        f"{n}": {"question_id": r.id, "answer": r.generation.strip(), "mark": True}
        for n, r in enumerate(rows[:8])
    }
    (run / "audit.json").write_text(json.dumps({"format_version": 3, "sampled": marks}))
    ask(run, QUESTION, model=toy, error_rate=1)
    seen, try_edits = {}, steering_module.try_edits

    def noting(*arguments):
        trial = try_edits(*arguments)
        seen.update(zip(trial.ids, trial.unedited_right, strict=True))
        return trial

    monkeypatch.setattr(steering_module, "try_edits", noting)
    Steering.load(run, model=toy)
    marked = [seen[row.id] for row in rows[:8] if row.id in seen]
    assert marked and all(marked)


def test_a_steering_follows_an_edited_setting(run, toy, tmp_path):
    setting = tmp_path / "hasty.toml"
    setting.write_text('template = "{good_shots}question: quick {question}\\nanswer:"')
    with Run(run, settings=[setting]) as opened:
        opened.store("hasty")
    ask(run, QUESTION, model=toy, error_rate=1, steer=True)
    old = Steering.load(run)
    setting.write_text('template = "{good_shots}question: {question} now, please\\nanswer:"')
    labels = label(run, settings=[setting])
    with pytest.raises(WackError, match="probe-sweep"):
        Steering.load(run, model=toy)
    ask(run, QUESTION, model=toy, error_rate=1, steer=True)

    with Run(run) as opened:
        training = [labels.under("hasty")[id] for id in RunRows(opened).sides["train"]]
    ((name, direction),) = Steering.load(run).directions.items()

    def mean_state(of):
        prompts = [row.prompt for row in training if row.label == of]
        return torch.stack([toy.run_with_cache(p, names_filter=name)[1][name][0, -1] for p in prompts]).mean(
            0
        )

    torch.testing.assert_close(direction, mean_state("correct") - mean_state("hk_plus"), atol=1e-3, rtol=1e-3)
    assert not torch.allclose(direction, old.directions[name], atol=0.1)


def test_a_stale_repair_is_refused_and_is_tested_again_without_training(run, toy, monkeypatch):
    first = train_repair(run, steps=2, model=toy)
    label(run, judge=by_last_word)
    with pytest.raises(WackError, match="wack-lens repair"):
        Repair.load(run)
    with pytest.warns(UserWarning, match="Going on without it"):
        ask(run, QUESTION, model=toy, error_rate=1)
    monkeypatch.setattr(distillation, "_loss", None)
    second = train_repair(run, steps=2, model=toy)
    torch.testing.assert_close(second.interventions[0].value, first.interventions[0].value)


def test_a_run_with_too_few_questions_says_how_many_it_needs(run, toy):
    label(run, limit=40)
    with pytest.raises(WackError, match=r"needs at least 100 questions, and .* has 40"):
        ask(run, QUESTION, model=toy)
    assert not (run / "detector.safetensors").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_format_1_run_gets_a_new_detector_and_uses_its_repair(tmp_path, monkeypatch):
    shutil.unpack_archive(RELEASE / "format-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(WackError, match="probe-sweep"):
        Detector.load("run")
    train_repair("run", steps=2)
    reply = ask("run", QUESTION, error_rate=1, steer=True)
    assert reply.answer and list(Path("run/kept").glob("routed-*"))
    assert not list(Path("run").glob("steering-*.old*")) and Steering.load("run").info["helps"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_detector_of_the_old_split_is_used_but_fitted_again_before_it_is_tested(tmp_path, monkeypatch):
    shutil.unpack_archive(RELEASE / "format-2.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    path = Path("run/detector.safetensors")
    stored = path.read_bytes()
    ask("run", QUESTION, error_rate=1)
    Path("run/steering-typos.safetensors").unlink()
    with pytest.raises(WackError, match="trained on the questions that test a steering"):
        Steering.load("run")
    assert path.read_bytes() == stored
    calibrate("run", "colours.jsonl", limit=100)
    assert path.read_bytes() != stored

    # The stored repair has seen most of the new router's questions, and those must not vouch for it.
    ask("run", QUESTION, error_rate=1, steer=True)
    seen, rows = (
        Repair.load("run").info["questions"],
        json.loads(Path("run/calibration/router.json").read_text())["rows"],
    )
    (routed,) = Path("run/kept").glob("routed-*")
    n_unseen = sum(row["id"] not in seen for row in rows)
    assert len(json.loads(routed.read_text())["value"]["trust"]) == n_unseen < len(rows)
