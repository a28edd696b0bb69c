"""`wack-lens diagnose`, from the command line to its files."""

import json
from unittest.mock import patch

import pytest

from wack_lens.diagnosis.logs import EXAMPLE_LOG, read_log

QUESTION = "Which colour does grass have?"


def written(folder):
    return [json.loads(line) for line in (folder / "diagnosis.jsonl").read_text("utf-8").splitlines()]


def test_named_columns_a_template_file_and_a_limit(wack, toy_folder, tmp_path):
    row = {"user_input": QUESTION, "found": ["Sky is blue."], "truth": "green", "model": "someone/else"}
    lines = [json.dumps(row | {"response": "green"}), "{broken", json.dumps(row | {"response": "pink"}), "{}"]
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    (tmp_path / "template.txt").write_text("Notes: {passages}\n{question}\n")
    result = wack(
        *("diagnose", tmp_path / "log.jsonl", "--model", toy_folder, "--out", tmp_path / "out", "--limit", 3),
        *("--passages-column", "found", "--golds-column", "truth", "--template", tmp_path / "template.txt"),
    )
    assert result.exit_code == 0, result.output
    assert "someone/else" in result.stdout.splitlines()[0]
    right, broken, wrong = written(tmp_path / "out")
    assert (right["verdict"], broken["verdict"], wrong["reproduced"]) == ("right", "skipped", False)
    page = (tmp_path / "out" / "diagnosis.html").read_text("utf-8")
    assert "Notes: " in page


def test_the_example_runs_with_any_model(wack, toy_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = wack("diagnose", "--example", "--model", toy_folder, "--limit", 2)
    assert result.exit_code == 0, result.output
    rows = read_log(EXAMPLE_LOG).rows
    assert not any(row.skipped for row in rows)
    found = written(tmp_path / "runs" / "example-toy")
    assert [(row["id"], row["answer"]) for row in found] == [(row.id, row.response) for row in rows[:2]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--model m", "either a LOG or --example"),
        ("diagnosis.jsonl", "with --model"),
        ("missing.csv --model m", "cannot be read"),
        ("diagnosis.jsonl --model m --out .", "diagnosis.jsonl"),
        ("diagnosis.jsonl --model m --out diagnosis.jsonl", "names a folder"),
        ("diagnosis.jsonl --model m --golds-column truth", "no column 'truth'"),
        ("diagnosis.jsonl --model m --template {question}", "must hold both"),
    ],
)
def test_bad_input_is_refused_before_a_model_is_loaded(wack, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    log = tmp_path / "diagnosis.jsonl"
    log.write_bytes(EXAMPLE_LOG.read_bytes())
    with patch("experiments.runs.compute.Compute.load", side_effect=AssertionError):
        result = wack("diagnose", *words.split())
    assert result.exit_code != 0
    assert message in result.output
    assert list(tmp_path.iterdir()) == [log]
    assert log.read_bytes() == EXAMPLE_LOG.read_bytes()
