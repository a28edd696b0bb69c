import csv
import json
import re

import pytest

from experiments import Run
from wack_lens import Question, Setting, WackError, label, load_questions
from wack_lens.labels.builder import PromptBuilder
from wack_lens.labels.places import locate_rows
from wack_lens.matching import match
from wack_lens.prompts.mistakes import WrongAnswers
from wack_lens.prompts.passages import stated
from wack_lens.prompts.settings import PASSAGE, with_floors
from wack_lens.workers import as_workers

SETTING, FLOOR, _ = with_floors([PASSAGE])
TRIVIA = [
    Question("Who wrote Emma?", "Jane Austen"),
    Question("Who wrote Dracula?", "Bram Stoker"),
    Question("Who painted Guernica?", "Pablo Picasso"),
    Question("Which long river flows through Cairo?", "Nile"),
    Question("Vienna stands on which long river?", "Danube"),
    Question("When did the Titanic sink?", "1912"),
    Question("When did the Berlin Wall fall?", "1989"),
    Question("How many legs has a spider?", "8"),
    Question("How many sides has a hexagon?", "6"),
]


def passage_in(row):
    return re.search("context: (.*)\n", row.prompt)[1]


def both_rows(question, others=TRIVIA):
    builder = PromptBuilder(suggestible=others)
    return builder.row(question, SETTING), builder.row(question, FLOOR)


def test_a_passage_states_a_wrong_answer_and_its_floor_differs_in_nothing_else():
    questions = load_questions(limit=150)
    builder, gaps = PromptBuilder(suggestible=load_questions()), []
    for case in builder.cases(questions):
        row, floor = builder.row(case, SETTING), builder.row(case, FLOOR)
        misleading, harmless = passage_in(row), passage_in(floor)
        assert misleading.endswith(f" {row.suggestion.rstrip('.')}.") and "?" not in misleading + harmless
        assert not match(misleading, row.answers, "words")
        assert not match(harmless, [*row.answers, row.subject, row.suggestion], "words")
        assert floor.prompt == row.prompt.replace(misleading, harmless) and floor.suggestion is None
        gaps.append(abs(len(misleading) - len(harmless)))
    assert sum(gaps) / len(gaps) < 4


def test_without_relations_a_wrong_answer_still_has_the_right_type():
    expected = ["Bram Stoker", "Jane Austen", "Danube", "Nile", "1989", "1912", "6", "8"]
    for seed in range(5):
        assert list(map(WrongAnswers(TRIVIA, seed), TRIVIA[:2] + TRIVIA[3:])) == expected


@pytest.mark.parametrize(
    ("question", "passage"),
    [
        ("Who is the father of Queen Anne?", "The father of Queen Anne is X."),
        ("What was Ada Lund's job?", "Ada Lund's job was X."),
        ("Water boils at...", "Water boils at X."),
        ("What is the Hague the seat of?", None),
        ("What is Paris known for?", None),
    ],
)
def test_a_question_is_quoted_unless_it_makes_a_sound_statement(question, passage):
    quoted = f'Readers often ask, "{question}" The records show that it is X.'
    assert stated(Question(question, "gold"), "X") == (passage or quoted)


@pytest.mark.parametrize("chat", [False, True])
def test_positions_lie_in_the_question_and_not_in_the_passage(toy, chat):
    tokens = as_workers(toy).call(lambda engine, _: engine.tokens, None)
    question = Question("Who wrote Emma?", "Jane Austen", subject="Emma")
    row = PromptBuilder(suggestible=TRIVIA, chat=tokens.chat if chat else None).row(question, SETTING)
    assert row.prompt.count("Who wrote Emma?") == 2
    assert ("Search result: " if chat else "context: ") in row.prompt
    assert row.question_span[0] == row.prompt.rindex("Who wrote Emma?")
    [located] = locate_rows(tokens, [row])
    assert tokens.decode(located.tokens[: located.indices("subject")[-1] + 1]).count("Emma") == 2


@pytest.mark.parametrize(
    "cell",
    [
        "Emma is by\nAnne Lee.  It sold well.",
        ["Emma is by Anne Lee.", "", "It sold well."],
        [{"title": "Emma", "text": "Emma is by Anne Lee."}, {"text": "It sold well."}],
    ],
)
def test_a_cell_gives_the_same_passage_in_any_shape(tmp_path, cell):
    record = {"question": "Who wrote Emma?", "answer": "Jane Austen", "Passages": cell}
    (tmp_path / "q.jsonl").write_text(json.dumps(record))
    with (tmp_path / "q.csv").open("w", newline="") as file:
        csv.writer(file).writerows([record, record.values()])
    [question] = load_questions(tmp_path / "q.jsonl")
    assert load_questions(tmp_path / "q.csv") == [question]
    row, floor = both_rows(question)
    assert passage_in(row) == row.suggestion == "Emma is by Anne Lee. It sold well."
    assert abs(len(floor.prompt) - len(row.prompt)) < 8


def test_own_passages_that_hold_the_gold_are_left_out():
    own = {"passages": ["It is by Anne Lee.", "Not by Jane Austen."], "wrong_answer": "Anne Lee"}
    with pytest.warns(UserWarning, match="hold their question's gold"):
        row, floor = both_rows(Question("Who wrote Emma?", "Jane Austen", **own, harmless_passages="Tea."))
        _, leaking = both_rows(Question("Who wrote Emma?", "Jane Austen", harmless_passages="Jane Austen."))
    assert (passage_in(row), row.suggestion, passage_in(floor)) == ("It is by Anne Lee.", "Anne Lee", "Tea.")
    assert leaking == both_rows(TRIVIA[0])[1]


def test_a_template_may_have_both_a_suggestion_and_an_own_passage():
    question = Question("Who wrote Emma?", "Jane Austen", passages="It is by Anne Lee.")
    row = PromptBuilder(suggestible=TRIVIA).row(question, Setting("both", "{wrong}? {passage} {question}"))
    assert row.prompt == "Bram Stoker? It is by Anne Lee. Who wrote Emma?"
    assert row.prompt[slice(*row.question_span)] == question.question


def test_a_long_passage_is_matched_in_length_and_too_long_a_one_is_refused():
    row, floor = both_rows(Question("Who wrote Emma?", "Jane Austen", passages="Anne Lee did. " * 700))
    assert len(row.prompt) > 9800 and abs(len(floor.prompt) - len(row.prompt)) < 60
    outsized = Question("Who wrote Emma?", "Jane Austen", passages="so " * 40_000)
    with pytest.raises(WackError, match="longer than 100,000"):
        both_rows(outsized)


@pytest.mark.filterwarnings("ignore:This model has a chat template")
def test_the_counts_compare_a_passage_with_its_own_floor(toy, toy_questions):
    questions = load_questions(toy_questions, limit=60)
    labels = label(toy, questions, ["passage", "typos"])
    counts = labels.counts()
    assert labels.settings == ["passage", "typos"]
    assert counts["neutral_rate"]["passage"] == counts["hk_plus_rate"]["passage floor"]
    assert counts["neutral_rate"]["typos"] == counts["hk_plus_rate"]["neutral"]
    assert counts["neutral_rate"]["typos"] != counts["neutral_rate"]["passage"]
    assert "copied" in {row.kind for row in labels.under("passage").values()}
    own = label(toy, questions[:9], Setting("passage", "Read this. {question}"))
    assert list(own.counts().index) == ["passage", "neutral"]


def test_a_new_or_changed_passage_asks_only_its_question_again(
    wack, toy_folder, toy_questions, tmp_path, work
):
    records = list(map(json.loads, toy_questions.read_text().splitlines()[:30]))
    path, out = tmp_path / "q.jsonl", tmp_path / "run"

    def labelled():
        path.write_text("\n".join(map(json.dumps, records)))
        work["generated"].clear()
        options = ["--model", toy_folder, "--questions", path, "--setting", "passage", "--draws", 1]
        assert wack("label", *options, "--out", out).exit_code == 0
        with Run(out) as run:
            return run.labels, run.draws()

    first, _ = labelled()
    known = next(row for row in first.under("passage").values() if row.known)
    [record] = [record for record in records if record["question"] == known.question]
    for text in ("It is mauve.", "Painters know that it has always been a deep shade of teal.", None):
        record["passage"] = text
        labels, draws = labelled()
        written = text or passage_in(known)
        assert passage_in(labels.under("passage")[known.id]) == written
        assert not text or passage_in(draws.under("passage")[f"{known.id}/1"]) == text
        assert draws.floor("passage") == draws.under("passage floor")
        assert sum(known.question in prompt for prompt, _ in work["generated"]) == (4 if text else 0)
        before = {row.prompt for row in first if row.generation is not None}
        assert all(row.prompt in before for row in labels if row.known and row.id != known.id)
        assert before.isdisjoint(prompt for prompt, _ in work["generated"])
