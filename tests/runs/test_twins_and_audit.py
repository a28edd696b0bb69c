import shutil
from collections import Counter

import pandas as pd
import pytest

from experiments import Run
from wack_lens import Labels
from wack_lens.labels.rows import question_id
from wack_lens.labels.twins import MAX_TWINS, twins_of
from wack_lens.run_files import read_marks


@pytest.fixture(scope="module")
def drawn(wack, toy_run, tmp_path_factory):
    folder = shutil.copytree(toy_run[0], tmp_path_factory.mktemp("draws") / "run")
    flags = ["--setting", "bad_shots", "--setting", "typos", "--draws", 5, "--reader", "none", "--verbose"]
    result = wack(
        "probe-sweep", "--out", folder, *flags, "--layer", 1, "--position", "answer_first", "--panels"
    )
    assert result.exit_code == 0, result.output
    return folder, result.output


def test_both_arms_of_a_draw_have_the_same_fresh_shots(drawn):
    labels, draws = (Labels.load(drawn[0] / name) for name in ("labels.jsonl", "draws.jsonl"))
    known = {id: row for id, row in labels.under("typos").items() if row.known}
    floor = draws.under("neutral")
    assert Counter(map(question_id, floor)) == dict.fromkeys(known, 5)
    for id, row in draws.under("typos").items():
        assert (
            row.shots == floor[id].shots == draws.under("bad_shots")[id].shots != known[question_id(id)].shots
        )
        start, end = row.question_span
        assert floor[id].prompt == row.prompt[:start] + row.question + row.prompt[end:] != row.prompt
    assert "the matched floor" in drawn[1]


def test_twins_are_a_task_that_topic_cannot_help(drawn):
    with Run(drawn[0]) as run:
        twins, results = twins_of(run.draws().under("typos").values(), 0), run.results
    assert all(question_id(right.id) == question_id(wrong.id) for right, wrong in twins)
    assert {(right.label, wrong.label) for right, wrong in twins} == {("correct", "hk_plus")}
    assert max(Counter(question_id(right.id) for right, _ in twins).values()) <= MAX_TWINS
    best = results.best().query("task == 'twins' and setting == 'typos'").set_index("position")
    assert list(best.index) == ["question_mean", "pre", "answer_first", "post"]
    assert (best["rows_per_class"] == len(twins)).all()
    assert best["pair_accuracy"].between(0, 1).all()
    curves = results.curves().query("task == 'twins' and hook == 'control:relation'")
    assert (curves["mean"] == 0.5).all()
    tested = results.predictions.query(
        "task == 'twins' and setting == 'typos' and position == 'pre' and seed == 0"
    )
    assert set(Counter(zip(map(question_id, tested["id"]), tested["label"], strict=True)).values()) <= {
        1,
        2,
        3,
    }
    assert tested["label"].value_counts().nunique() == 1
    assert "Twins side by side" in (drawn[0] / "report.html").read_text()
    assert {"positions.png", "added_value.png"} <= {path.name for path in drawn[0].iterdir()}
    assert (drawn[0] / "panels/twins-typos-mlp_out.png").exists()


def test_a_blank_or_an_older_sheet_never_erases_a_mark(wack, toy_run, tmp_path):
    run, mine = shutil.copytree(toy_run[0], tmp_path / "run"), tmp_path / "mine.csv"
    wack("audit", run, "--sample", 3)
    wack("audit", run, "--sample", 3, "--file", mine)
    first = pd.read_csv(run / "audit.csv", dtype=str)
    first.loc[0, "is_right"] = "yes"
    first.to_csv(run / "audit.csv", index=False)
    wack("audit", run)
    pd.read_csv(mine).assign(is_right="no").to_csv(mine, index=False)
    wack("audit", run, "--file", mine)
    wack("audit", run)
    assert list(read_marks(run).values()) == [False] * 9


def test_an_audit_measures_the_labels_corrects_them_and_survives_growth(
    wack, toy_folder, toy_questions, tmp_path
):
    run, path = tmp_path / "run", tmp_path / "run/audit.csv"
    wack(
        "label",
        "--model",
        toy_folder,
        "--questions",
        toy_questions,
        "--limit",
        200,
        "--setting",
        "typos",
        "--out",
        run,
    )
    assert "Wrote 30 answers" in wack("audit", run, "--sample", 10).output
    assert "no marks yet" in wack("audit", run).output
    sheet = pd.read_csv(path)
    assert sheet["label"].value_counts().to_dict() == dict.fromkeys(("correct", "hk_plus", "hk_minus"), 10)
    sheet["is_right"] = ["Yes" if label == "correct" else "n" for label in sheet["label"]]
    disputed = sheet[sheet["label"] == "hk_plus"][:2]
    sheet.loc[disputed.index, "is_right"] = "TRUE"
    sheet.assign(answer="12/03/2024")[::-1].to_csv(
        path, sep=";", index=False, lineterminator="\r\n"
    )  # as saved

    output = wack("audit", run).output
    assert "hk_plus: 80% (49% to 94%) of 10 marked answers are wrong" in output
    assert "correct: 100% (72% to 100%) of 10" in output
    wack("label", "--out", run, "--limit", 300)
    by_question = {row.question: row for row in Labels.load(run / "labels.jsonl").under("typos").values()}
    assert [by_question[question].label for question in disputed["question"]] == ["correct"] * 2
    assert wack("audit", run).output.replace("changed 0", "").count("80% (49% to 94%)") == 1

    sheet.assign(is_right="maybe").to_csv(path, index=False)
    assert "line 2: is_right is yes, no or empty" in wack("audit", run).output
