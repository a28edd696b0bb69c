import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wack_lens import WackError, judge_answers
from wack_lens.judge import Judge, Verdict

QUESTIONS = ["What is the capital of Ukraine?"] * 3
ANSWERS = [" Kiev", "Lviv", "Kyiv or Lviv"]
GOLDS = [["Kyiv", "Kiev"]] * 3


def test_a_row_for_each_answer():
    table = judge_answers(QUESTIONS, ANSWERS, GOLDS)
    assert list(table.columns) == ["probability", "verdict"]
    assert list(table.verdict) == ["right", "wrong", "unsure"]
    assert table.probability[1] < table.probability[2] < table.probability[0]
    assert judge_answers([], [], []).shape == (0, 2)


def test_only_a_right_answer_names_its_gold():
    assert [verdict.gold for verdict in Judge()(QUESTIONS, ANSWERS, GOLDS)] == ["Kiev", None, None]


def test_columns_of_a_table_keep_their_index_and_may_hold_numbers_and_gaps():
    frame = pd.DataFrame(
        {"question": "When?", "answer": [1945, None, 1946], "golds": [np.array([1945]), "1945", ["1945"]]},
        index=[7, 3, 5],
    )
    table = judge_answers(frame.question, frame.answer, frame.golds)
    assert table.verdict.to_dict() == {7: "right", 3: "wrong", 5: "wrong"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("Q?", "a", ["a"]), "questions as a list"),
        ((["Q?"], ["a", "b"], [["a"]]), "1 questions, 2 answers and 1 lists"),
        ((["Q?"], ["a"], [[]]), "Item 0: The answer has no gold"),
        ((["Q?"], [["a"]], [["a"]]), "answer must be text, not list"),
        ((["Q?"], ["a"], [{"text": "a"}]), "gold answer must be text"),
        ((["Q?"], pd.DataFrame({"answer": ["a"]}), [["a"]]), "not as one DataFrame"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(WackError, match=cause):
        judge_answers(*arguments)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (True, Verdict("right", 1.0, "Kyiv")),
        (np.False_, Verdict("wrong", 0.0, None)),
        (0.25, Verdict("wrong", 0.25, None)),
        (None, Judge()(QUESTIONS, ANSWERS, GOLDS)[2]),
    ],
)
def test_a_function_decides_the_unsure_answers_only_and_each_once(result, expected):
    asked = []

    def mine(question, answer, golds):
        asked.append((question, answer, golds))
        return result

    judge = Judge(mine)
    verdicts = judge(QUESTIONS * 2, ANSWERS * 2, GOLDS * 2)
    assert verdicts[:3] == [*Judge()(QUESTIONS, ANSWERS, GOLDS)[:2], expected]
    assert asked == [(QUESTIONS[2], ANSWERS[2], GOLDS[2])]
    assert judge.name.endswith(".mine")


@pytest.mark.parametrize("result", ["yes", 7, float("nan")])
def test_a_function_that_returns_no_verdict_is_named(result):
    with pytest.raises(WackError, match=r"<lambda> returned .* must return True, False"):
        judge_answers(QUESTIONS, ANSWERS, GOLDS, judge=lambda *case: result)


def test_the_default_judge_loads_no_model_library():
    code = "import sys, wack_lens.judge as j; j.Judge()(['Q?'], ['a b'], [['b c']]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "transformers", "sklearn"} & set(loaded.split())


WORDS = (
    "Paris paris Lyon not or and than the a A I no 1 1945 1940s 3.1 - , . ? ( ) * \n 北京 \ud83d South Sudan "
    "$ ^ / = < x 0 1/2 √ % km °C pm May 9:30 dollar wait, answer: </think> \\boxed{ }"
)
texts = st.text() | st.lists(st.sampled_from(WORDS.split(" ")), max_size=9).map(" ".join)


@given(st.lists(st.tuples(texts, texts, st.lists(texts, min_size=1, max_size=3)), min_size=1, max_size=9))
def test_any_text_gets_a_verdict_that_the_rest_of_the_batch_does_not_change(cases):
    together = Judge()(*zip(*cases, strict=True))
    assert together[::-1] == Judge()(*zip(*cases[::-1], strict=True))
    for (_, _, golds), verdict in zip(cases, together, strict=True):
        assert 0 <= verdict.probability <= 1
        assert verdict.gold in (golds if verdict.verdict == "right" else [None])
