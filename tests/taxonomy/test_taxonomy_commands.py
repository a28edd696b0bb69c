import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import taxonomy
from taxonomy import TaxonomyError, commands, read_samples
from wack_lens.errors import WackError


def run(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.parametrize("dash", ["-", "_"])
def test_apply_taxonomy(dash, jsonl, row, tmp_path):
    data = jsonl(
        [row(("mill", "structural"), ("forty", "structural")), row(split="Test"), row(("mill", "?"))]
    )
    arguments = ["--source", "code", f"--data{dash}path", data, f"--output{dash}dir", tmp_path / "out"]
    with pytest.raises(TaxonomyError, match="line 3"):
        run(commands.apply_taxonomy, *arguments)
    assert not (tmp_path / "out").exists()

    result = run(commands.apply_taxonomy, *arguments, "--skip-invalid")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["test.jsonl", "train.jsonl"]
    assert "fabricated_reference 2 1 identifier 2" in " ".join(result.stdout.split())
    assert "line 3: '?' is not a label of code" in result.stderr


def test_the_input_is_never_replaced(jsonl, row, tmp_path):
    data = jsonl([row()], "train.jsonl")
    with pytest.raises(WackError, match="would be overwritten"):
        run(commands.apply_taxonomy, "--source", "code", "--data-path", data, "--output-dir", tmp_path)


def test_score(jsonl, row):
    rows = [row(("1902", "x"), task_type="[red]:smile:"), row(answer="Fine.")]
    gold = ["--gold", jsonl(rows), "--predictions"]
    predictions = jsonl([{"spans": [{"start": 19, "end": 21, "text": "19"}]}, {"labels": []}], "p.jsonl")
    example, span, *_ = json.loads(run(commands.score, *gold, predictions, "--json").stdout)
    assert (example["f1"], span["precision"], span["recall"]) == (1, 1, 0.5)
    assert "[red]:smile: span 1 100.0 50.0 66.7" in " ".join(
        run(commands.score, *gold, predictions).stdout.split()
    )

    with pytest.raises(TaxonomyError, match="line 1: its answer is not that of gold sample 1"):
        run(commands.score, *gold, jsonl(rows[::-1], "p.jsonl"))
    with pytest.raises(TaxonomyError, match="1 rows for 2 gold"):
        run(commands.score, *gold, jsonl(rows[:1], "p.jsonl"))


def test_inject(tmp_path):
    (tmp_path / "a.py").write_text("def f(x):\n    return x < len('ab')\n")
    run(commands.inject, tmp_path, "--output-dir", tmp_path / "out", "--seed", 3)
    assert read_samples(tmp_path / "out") == taxonomy.inject(tmp_path, seed=3).samples


def test_the_commands_import_nothing_heavy():
    script = (
        "import sys, click; before = set(sys.modules); import taxonomy.commands;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    root = Path(taxonomy.__file__).parents[1]
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert set(loaded.split()) <= {"taxonomy", "lazy_loader"}


def test_the_public_names():
    names = "Conversion Counts Sample Scores Span Taxonomy TaxonomyError"
    names += " convert inject read_samples score score_table write_samples"
    assert sorted(getattr(taxonomy, name).__name__ for name in taxonomy.__all__) == names.split()
