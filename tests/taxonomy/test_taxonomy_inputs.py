"""Files and values as people, other programs and prompted models write them."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from taxonomy import Sample, Span, Taxonomy, TaxonomyError, commands, convert, read_samples
from taxonomy.files import read_predictions
from taxonomy.samples import CATEGORIES, context_text


def score_command(gold, predictions):
    return CliRunner().invoke(commands.score, ["--gold", str(gold), "--predictions", str(predictions)])


def test_score_spells_out_escape_codes():
    path = Path(__file__).with_name("esc_task.jsonl")
    output = score_command(path, path).output
    assert "\x1b" not in output
    assert r"qa\x1b[31m[bold]" in output


@pytest.mark.parametrize(
    "spelling", ["Unsupported addition", " unsupported-addition.", "ｕnsupported_addition"]
)
def test_a_category_has_one_spelling(spelling):
    assert Span(start=0, end=1, category=spelling, label=None).category == "unsupported_addition"
    assert Taxonomy().categories == CATEGORIES


def test_score_names_a_category_that_can_never_be_right(jsonl, row):
    predictions = jsonl([{"spans": [{"start": 0, "end": 3, "category": "conflict"}]}], "predictions.jsonl")
    assert "'conflict' is no category" in score_command(jsonl([row()]), predictions).stderr


def test_a_files_content_decides_what_it_is(tmp_path, row):
    path = tmp_path / "samples.jsonl"
    path.write_bytes(gzip.compress(json.dumps(row()).encode()))
    assert read_samples(path)[0].answer == row()["answer"]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    with pytest.raises(TaxonomyError, match="it is a spreadsheet"):
        read_samples(path)


def test_a_code_fence_is_passed_over_and_other_text_is_named(tmp_path, row):
    path = tmp_path / "fenced.json"
    path.write_text(f"```json\n{json.dumps([row()], indent=1)}\n```\n")
    assert read_samples(path) == [Sample(**row())]
    path.write_text('```\n{"spans": []}\n```')
    assert read_predictions(path, [Sample(**row())]) == [[]]
    path.write_text(f"Here they are:\n{json.dumps([row()], indent=1)}")
    with pytest.raises(TaxonomyError, match="An array begins on line 2"):
        read_samples(path)


def test_a_lone_surrogate_is_named(tmp_path, jsonl, row):
    path = tmp_path / "half.jsonl"
    for half in ("\ud83d", "\udcff"):
        path.write_text(json.dumps(row(answer=f"Fine {half}")))
        with pytest.raises(TaxonomyError, match=r"line 1: .*surrogate"):
            read_samples(path)
    with pytest.raises(TaxonomyError, match=r"in language, character 1 .* not UTF-8"):
        convert("code", jsonl([row()]), language="\udcff")


def test_a_record_as_context_keeps_its_values(jsonl, row):
    record = {"city": "Köln", "open": {"Monday": False}}
    assert json.loads(read_samples(jsonl([row(context=record)]))[0].context) == record
    assert context_text(["One.", "Two."]) == "One.\n\nTwo."
    assert context_text({"stars": np.int64(4)}) == '{"stars": 4}'
    assert context_text(pd.DataFrame({"stars": [4, 5]})) == '[{"stars": 4}, {"stars": 5}]'
    with pytest.raises(TaxonomyError, match="a context is a text"):
        context_text(None)
