import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wack_lens.errors import WackError
from wack_lens.questions import Question, as_questions, load_questions
from wack_lens.questions import question as question_module


def test_golds_become_distinct_text():
    assert Question(" A\xa0Q?\u200b", " a ") == Question("A Q?", ["a"])
    assert Question("Q?", [1945, 1945.0, "", None, float("nan"), "b"]).answers == ("1945", "b")
    assert Question("Q?", np.array([0, 7])).answers == ("0", "7")


@pytest.mark.parametrize(
    ("question", "answers", "cause"),
    [
        (" \u200b", "a", "is empty"),
        ("Q?", [], "no gold"),
        ("Q?", ["", " "], "no gold"),
        ("Q?", {"value": "a"}, "must be text"),
        ("Q?", {"a", "b"}, "must be text"),
        ("Q\ud83d?", "a", "half of a Unicode"),
        pytest.param("Q" * 100_001, "a", "longer than 100,000", id="long"),
    ],
)
def test_a_bad_question_is_refused(question, answers, cause):
    with pytest.raises(WackError, match=cause):
        Question(question, answers)


def test_the_id_does_not_change_between_releases():
    # printf 'what is the capital of peru' | sha256sum
    assert Question("What is the capital of Peru?", "Lima").id == "818a9b9c3f2af103"


def test_spelling_variants_are_one_question_with_all_the_golds():
    items = [
        ("Who wrote 'Émile'?", "Rousseau"),
        {"Question": "Other?", "Answer": 1},
        ("who  wrote “E\u0301mile” ", ["Jean-Jacques", "Rousseau"], "author"),
    ]
    assert as_questions(items) == [
        Question("Who wrote 'Émile'?", ["Rousseau", "Jean-Jacques"], relation="author"),
        Question("Other?", "1"),
    ]


def test_a_subject_must_occur_in_its_question():
    with pytest.raises(WackError, match="'Chile' does not occur"):
        Question("Capital of Peru?", "Lima", subject="Chile")


def test_repeats_pool_their_paraphrases_and_take_a_subject_that_fits_the_first_wording():
    records = [
        {"question": "Capital of Peru?", "answer": "Lima", "subject": {"id": 3}, "paraphrases": "A?"},
        {"question": "capital of peru", "answer": "Lima", "subject": "peru", "paraphrases": ["B?", "A?"]},
        {
            "question": "Capital of Peru",
            "answer": "Lima",
            "subject": "Peru",
            "paraphrases": "Capital of Peru?",
        },
    ]
    assert as_questions(records) == [
        Question("Capital of Peru?", "Lima", subject="Peru", paraphrases=("A?", "B?"))
    ]


def test_symbols_tell_questions_apart():
    texts = ["2+2?", "2-2?", "Who made C?", "Who made C++?", "5!?", "5?", "1,5?", "1.5?", "15?", "x²?", "x2?"]
    assert len(as_questions((text, "a") for text in texts)) == len(texts)


def test_odd_text_stays_one_question():
    text = "First line\n{braces} <|endoftext|>?"
    assert [q.question for q in as_questions([(text, "a")])] == [text]


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ("Q?", "as a list"),
        ([("Q?", "a"), "Q?"], "Item 1"),
        ([{"question": "Q?"}], "no column 'answers'"),
        ([Question("A?", "a", id="x"), Question("B?", "b", id="x")], "'x' is given to both"),
    ],
)
def test_bad_items_are_refused(items, cause):
    with pytest.raises(WackError, match=cause):
        as_questions(items)


def test_many_repeats_of_a_question_are_merged_in_one_step(monkeypatch):
    repeats = [Question("Q?", f"gold {number}") for number in range(300)]
    cleaned = []
    monkeypatch.setattr(question_module, "clean_text", lambda value, *_: cleaned.append(value) or value or "")
    [merged] = question_module.deduplicate(repeats)
    assert len(merged.answers) == 300
    assert len(cleaned) < 310


def test_unrelated_golds_in_a_list_are_pooled_with_a_warning():
    with pytest.warns(UserWarning, match=r"unrelated golds \(item 1\)"):
        [question] = as_questions(
            [("Who directed Home?", "Tim Johnson"), ("who directed Home", "Ursula Meier")]
        )
    assert question.answers == ("Tim Johnson", "Ursula Meier")


@pytest.mark.filterwarnings("ignore:.*unrelated golds")
@given(st.lists(st.tuples(st.text("aAb ?'", min_size=1).filter(str.strip), st.sampled_from("xyz"))))
def test_deduplication_keeps_every_gold_under_a_unique_id(items):
    questions = as_questions(items)
    by_id = {q.id: q for q in questions}
    assert len(by_id) == len(questions)
    assert all(gold in by_id[Question(text, gold).id].answers for text, gold in items)
    assert as_questions(questions) == questions


@given(order=st.permutations(range(30)), small=st.integers(1, 40), seed=st.integers())
def test_a_sample_ignores_row_order_and_grows_by_appending(tmp_path_factory, order, small, seed):
    def sample(rows, limit):
        path = tmp_path_factory.getbasetemp() / "sampled.json"
        path.write_text(json.dumps([{"question": f"Q{i}?", "answer": i} for i in rows]))
        return load_questions(path, limit=limit, seed=seed)

    assert sample(order, small) == sample(range(30), 40)[:small]


def test_the_seed_changes_the_sample():
    assert set(load_questions(limit=20)) != set(load_questions(limit=20, seed=1))


@pytest.mark.parametrize("options", [{"limit": 0}, {"limit": 0.5}, {"split": "test"}, {"source": ""}])
def test_options_that_cannot_apply_are_refused(options):
    with pytest.raises(WackError):
        load_questions(**options)
