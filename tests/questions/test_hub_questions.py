"""The real `datasets` loader, on local repositories with the schemas of the real ones."""

import datasets
import pytest

from wack_lens.errors import WackError
from wack_lens.questions import load, load_questions


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def repository(folder, config="default", features=None, **splits):
    folder.mkdir()
    card = f"---\nconfigs:\n- config_name: {config}\n  data_files:\n"
    for split, rows in splits.items():
        datasets.Dataset.from_list(rows, features=features).to_parquet(folder / f"{split}.parquet")
        card += f"  - split: {split}\n    path: {split}.parquet\n"
    (folder / "README.md").write_text(card + "---\n")
    return str(folder)


def stand_in(monkeypatch, name, folder):
    monkeypatch.setitem(load.PAPER_DATASETS, name, (folder, load.PAPER_DATASETS[name][1]))


def trivia(question, value, *aliases):
    answer = {
        "aliases": list(aliases),
        "normalized_value": value.lower(),
        "type": "WikipediaEntity",
        "value": value,
    }
    return {"question": question, "question_id": "tc_1", "answer": answer}


def test_triviaqa(tmp_path, monkeypatch):
    train = [
        trivia("Unit?", "ERG", "Ergs"),
        trivia("City?", "Bern", "Berne", "Bern"),
        trivia("city ?", "Bärn"),
    ]
    folder = repository(
        tmp_path / "trivia", "rc.nocontext", train=train, test=[trivia("Q?", "<unk>", "<unk>")]
    )
    stand_in(monkeypatch, "triviaqa", folder)
    assert {q.question: q.answers for q in load_questions("TriviaQA")} == {
        "Unit?": ("ERG", "Ergs", "erg"),
        "City?": ("Bern", "Berne", "Bärn"),
    }
    assert ("Bern", "Bärn") in [q.answers for q in load_questions("triviaqa", answer_column="answer.value")]
    with pytest.raises(WackError, match=r"\(test\) has no usable question.*no gold"):
        load_questions("triviaqa", split="test")


def test_nq_keeps_single_answers_and_the_papers_number(tmp_path, monkeypatch):
    rows = [{"question": f"who is {i}", "answer": ["a"]} for i in range(5)]
    stand_in(
        monkeypatch,
        "nq",
        repository(tmp_path / "nq", train=[*rows, {"question": "both", "answer": ["a", "b"]}]),
    )
    monkeypatch.setattr(load, "PAPER_LIMIT", 3)
    assert len(load_questions("nq")) == 3
    assert sorted(q.question for q in load_questions("nq", limit=9)) == [f"who is {i}?" for i in range(5)]


def test_mmlu_gives_the_text_of_the_choice_that_its_class_label_names(tmp_path):
    text = datasets.Value("string")
    letters = datasets.ClassLabel(names=list("ABCD"))
    features = datasets.Features(
        {"question": text, "subject": text, "choices": datasets.Sequence(text), "answer": letters}
    )
    row = {
        "question": "Capital of France?",
        "subject": "geography",
        "choices": ["Rome", "Paris"],
        "answer": 1,
    }
    with pytest.warns(UserWarning, match="choices are not shown"):
        [question] = load_questions(repository(tmp_path / "mmlu", features=features, train=[row]))
    assert (question.answers, question.subject) == (("Paris",), None)


def test_any_dataset_with_named_columns_and_class_labels(tmp_path):
    features = datasets.Features(
        {"Text": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])}
    )
    folder = repository(
        tmp_path / "own", features=features, dev=[{"Text": "A?", "label": 1}, {"Text": "B?", "label": -1}]
    )
    with pytest.warns(UserWarning, match="row 2"):
        [question] = load_questions(folder, split="dev", question_column="text", answer_column="label")
    assert (question.question, question.answers) == ("A?", ("yes",))
    with pytest.raises(WackError, match="no column 'question'; it has 'text', 'label'"):
        load_questions(folder, split="dev")
    with pytest.raises(WackError, match=r"train.*dev"):
        load_questions(folder)
