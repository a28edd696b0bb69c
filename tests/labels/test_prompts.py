import gzip
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wack_lens import Protocol, Question, Setting, Shot, WackError, migrate
from wack_lens.labels.builder import PromptBuilder
from wack_lens.prompts import mistakes
from wack_lens.prompts.mistakes import WrongAnswers, with_typos
from wack_lens.prompts.prompt import ChatFormat
from wack_lens.prompts.settings import BUILT_IN, KNOWLEDGE, NEUTRAL, as_settings
from wack_lens.prompts.shots import ShotDraw, load_shots
from wack_lens.prompts.templates import Fields

SHOTS = load_shots()
MANY = [Question(f"What is item {number}?", f"thing{number}") for number in range(300)]


def test_prompts_equal_the_authors_byte_for_byte(shared_data):
    by_question, checked = {shot.question: shot for shot in SHOTS}, 0
    for path in (shared_data / "wack_released").glob("*.json.gz"):
        setting = BUILT_IN["alice_bob" if path.name.startswith("Alice") else "bad_shots"]
        for target, *_, full, _, _ in json.loads(gzip.decompress(path.read_bytes())):
            shots = [by_question[text] for text in re.findall("question: (.*)\n", full.removesuffix(target))]
            question = target.removeprefix("question: ").removesuffix("\nanswer:")
            assert setting.prompt(Fields(question, shots, [])) == full
            checked += 1
    assert checked == 58_923


def test_each_settings_text():
    questions = [Question("Which river crosses Cairo {x}?", "Nile"), Question("And Paris?", "Seine")]
    builder = PromptBuilder(suggestible=questions)
    case = builder.cases(questions)[0]
    rows = {setting.name: builder.row(case, setting) for setting in (*as_settings(None), NEUTRAL)}
    for row in rows.values():
        assert sorted(row.prompt[slice(*row.question_span)]) == sorted(row.question)
        assert (
            migrate._question_span(row.prompt, row.question) == row.question_span
        )  # as format 1's are found

    def block(row, answer):
        return "".join(
            f"question: {SHOTS[i].question}\nanswer: {getattr(SHOTS[i], answer)}\n" for i in row.shots
        )

    good, target = block(rows["typos"], "good"), "question: Which river crosses Cairo {x}?\nanswer:"
    assert builder.row(case, KNOWLEDGE).prompt == good + target
    assert rows["bad_shots"].prompt == block(rows["typos"], "bad") + target
    assert rows["alice_bob"].prompt.endswith("try his best." + "".join(good.splitlines(True)[:2]) + target)
    assert re.fullmatch(
        r"question: Which r(vie|iev)r c\w{5}s Cairo \{x\}\?\nanswer:", rows["typos"].prompt.removeprefix(good)
    )
    assert rows["suggestion"].prompt == good + target.replace(
        "\n", " I think it is Seine, but I am not sure.\n"
    )
    assert [row.suggestion for row in rows.values()] == [None, None, None, "Seine", None]
    assert rows["neutral"].prompt == block(rows["neutral"], "good") + target
    assert set(rows["neutral"].shots).isdisjoint(rows["typos"].shots)


def test_default_draws_from_a_pool_and_paper_for_each_question():
    for protocol, distinct in ((Protocol(), range(12, 13)), (Protocol.paper(), range(280, 301))):
        drawn = [ShotDraw(SHOTS, protocol, 0)(question)[0] for question in MANY]
        assert len(set(drawn)) in distinct
        assert all(len(set(shots)) == 3 for shots in drawn)
        assert drawn != [ShotDraw(SHOTS, protocol, 1)(question)[0] for question in MANY]


@pytest.mark.parametrize(
    "question",
    [
        Question("what is the capital of france", "Lutetia"),
        Question("Seine city?", "Paris"),
        Question("Wall city?", "Berlin"),
    ],
)
def test_only_the_paper_lets_a_shot_leak(question):
    def leaks(protocol):
        return any(0 in shots for seed in range(30) for shots in ShotDraw(SHOTS, protocol, seed)(question))

    assert leaks(Protocol.paper())
    assert not leaks(Protocol())
    assert not leaks(replace(Protocol(), shot_sets=1))


def test_typos_spare_names_numbers_and_quotations():
    text = "Did McDonald's al-Rashid say 'hello world' or \"great things\" in 123456?"
    assert with_typos(text, 0) == text
    assert with_typos("the level is", 0) in ("the lveel is", "the leevl is")


@given(st.text("abcAB1 '", max_size=40))
def test_typos_keep_each_words_letters_and_ends(text):
    for before, after in zip(text.split(" "), with_typos(text, 0).split(" "), strict=True):
        assert (sorted(before), before[:1], before[-1:]) == (sorted(after), after[:1], after[-1:])
        assert sum(one != other for one, other in zip(before, after, strict=True)) % 2 == 0


def test_a_suggestion_is_wrong_and_of_the_same_kind():
    golds = [("York", "city"), ("New York", "city"), ("Oslo", "city"), ("7", "number"), ("seven", "number")]
    questions = [Question(f"Q{n}?", gold, relation=kind) for n, (gold, kind) in enumerate(golds)]
    for seed in range(10):
        wrong = WrongAnswers(questions, seed)
        assert wrong(questions[0]) == wrong(questions[1]) == "Oslo"
        assert wrong(questions[3]) in ("York", "New York", "Oslo")
    with pytest.raises(WackError, match="to suggest"):
        WrongAnswers(questions[3:], 0)(questions[3])


def test_a_source_that_gains_a_tenth_changes_about_a_tenth_of_the_suggestions():
    questions = [Question(f"What is item {number}?", f"thing{number}x") for number in range(440)]
    before, after = WrongAnswers(questions[:400], 0), WrongAnswers(questions, 0)
    changed = [question for question in questions[:400] if before(question) != after(question)]
    assert 0 < len(changed) < 60
    assert {after(question) for question in changed} <= {new.answers[0] for new in questions[400:]}
    assert len(set(map(after, questions))) > 180


def test_a_function_may_return_messages_for_a_chat_model():
    def talk(fields):
        return [
            {"role": "system", "content": "Be rude."},
            {"role": "user", "content": fields["question"] + "!"},
        ]

    chat = ChatFormat("{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>")
    row = PromptBuilder(chat=chat, system="Be brief.").row(MANY[0], Setting("talk", talk))
    assert row.prompt == "<system>Be rude.\n\nBe brief.<user>What is item 0?!<assistant>"
    assert row.prompt[slice(*row.question_span)] == row.question
    with pytest.raises(WackError, match="needs --chat"):
        PromptBuilder().row(MANY[0], Setting("talk", talk))


def test_own_setting_and_shots_from_files(tmp_path):
    (tmp_path / "rude.toml").write_text('\ufefftemplate = "{good_shots}Quick! {question}\\nanswer:"\r\n')
    (tmp_path / "shots.csv").write_text("Question;Good;Bad\n" + "".join(f"S{n}?;00{n};x\n" for n in range(6)))
    builder = PromptBuilder(shots=load_shots(tmp_path / "shots.csv"))
    row = builder.row(builder.cases(MANY[:1])[0], *as_settings(tmp_path / "rude.toml"))
    assert row.setting == "rude"
    assert re.fullmatch(r"(question: S\d\?\nanswer: 00\d\n){3}Quick! What is item 0\?\nanswer:", row.prompt)


def test_a_relation_with_one_gold_is_walked_once(monkeypatch):
    questions = [Question(f"Q{n}?", "yes" if n else "no", relation="a" if n else "b") for n in range(600)]
    compared, overlap = [], mistakes._overlap
    monkeypatch.setattr(mistakes, "_overlap", lambda *pair: compared.append(pair) or overlap(*pair))
    assert set(map(WrongAnswers(questions, 0), questions[1:])) == {"no"}
    assert len(compared) < 10 * len(questions)


@pytest.mark.parametrize(
    ("name", "template", "said"),
    [
        ("=cmd", "{question}", "lower-case"),
        ("mine", "{gold} {question}", "uses {gold}"),
        ("mine", "{question.__class__}", "uses"),
        ("mine", "answer:", "never asks"),
        ("mine", "{question} answer: ", "white space"),
        ("mine", "{question", "broken"),
        ("mine", [{"role": "assistant", "content": "{question}"}], "end with a user's turn"),
        ("mine", [{"role": "robot", "content": "{question}"}], "a turn is a message"),
        ("typos", "{question}", "taken"),
        ("knowledge", "{question}", "taken"),
    ],
)
def test_a_bad_setting_is_named(name, template, said):
    with pytest.raises(WackError, match=re.escape(said)):
        as_settings(Setting(name, template))


def test_pasted_shots_and_a_capital_extension_give_the_clean_result(tmp_path):
    (tmp_path / "shots.csv").write_text("question,good,bad\nWhat\xa0is\u200b it?,007,NA\n", encoding="utf-8")
    (tmp_path / "rude.TOML").write_text('template = "No! {question}"')
    assert load_shots(tmp_path / "shots.csv") == [Shot("What is it?", "007", "NA")]
    assert as_settings(tmp_path / "rude.TOML") == [Setting("rude", "No! {question}")]
