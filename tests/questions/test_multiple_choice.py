import json

import pytest

from wack_lens.errors import WackError
from wack_lens.questions import as_questions, load_questions

CITIES = ["Rome", "Paris", "Oslo", "Bern"]
NUMBERS = ["3", "2", "1", "0"]


def golds(tmp_path, *rows):
    path = tmp_path / "q.jsonl"
    path.write_text("\n".join(json.dumps({"question": f"Q{n}?", **row}) for n, row in enumerate(rows)))
    return [question.answers for question in load_questions(path)]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": CITIES, "answer": 1},
        {"choices": str(CITIES), "answer": "1"},
        {"choices": CITIES, "answer": "Paris"},
        {"options": CITIES, "answer": "(b)"},
        {"options": dict(zip("ABCD", CITIES, strict=True)), "answer": "B"},
        {"choices": {"text": CITIES, "label": list("1234")}, "answerKey": "2"},
        {"choices": [{"text": "Paris", "label": "B"}, {"text": "Rome", "label": "A"}], "answer": "B"},
        {**dict(zip("ABCD", CITIES, strict=True)), "answer": "B"},
        {"Option A": "Rome", "Option B": "Paris", "Correct Answer": "B. Paris"},
        {"answers": [{"text": "Rome", "correct": False}, {"text": "Paris", "correct": True}]},
    ],
)
def test_the_gold_is_the_text_of_the_right_choice(tmp_path, row):
    with pytest.warns(UserWarning, match="choices are not shown"):
        assert golds(tmp_path, row) == [("Paris",)]
    with pytest.warns(UserWarning, match="choices are not shown"):
        assert as_questions([{"question": "Q?", **row}])[0].answers == ("Paris",)


@pytest.mark.parametrize(("last", "expected"), [(0, ["2", "Rome"]), (4, ["3", "Bern"])])
def test_the_other_rows_show_where_the_count_starts(tmp_path, last, expected):
    with pytest.warns(UserWarning, match=f"counted from {min(last, 1)}"):
        found = golds(tmp_path, {"options": NUMBERS, "answer": 1}, {"options": CITIES, "answer": last})
    assert found == [(gold,) for gold in expected]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"options": CITIES, "answer": 1}, "counted from 0 or a position counted from 1"),
        ({"choices": NUMBERS, "answer": 1}, "the text of a choice or a position"),
        ({"choices": "A) Rome B) Paris", "answer": "B"}, "not a list of quoted texts"),
    ],
)
def test_a_gold_that_may_point_at_several_choices_is_refused(tmp_path, row, cause):
    with pytest.raises(WackError, match=cause):
        golds(tmp_path, row)


def test_a_row_whose_answer_is_no_choice_is_skipped(tmp_path):
    with pytest.warns(UserWarning) as caught:
        found = golds(tmp_path, *({"choices": CITIES, "answer": letter} for letter in "ABF"))
    assert found == [("Rome",), ("Paris",)]
    assert "none of the choices (line 3)" in str(caught[1].message)


@pytest.mark.filterwarnings("error")
def test_columns_named_a_and_b_need_not_be_choices(tmp_path):
    assert golds(tmp_path, {"a": 2, "b": 3, "answer": 5}) == [("5",)]
