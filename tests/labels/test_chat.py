"""Chat models: turns, settings, templates with a date or with thinking, and answers that start late."""

from datetime import datetime

import pytest
import torch

from tests.toys import row
from wack_lens import (
    Question,
    Setting,
    WackError,
    collect_answers,
    collect_cache,
    label,
    load_model,
    load_questions,
)
from wack_lens.engine.core import Engine
from wack_lens.labels.answers import encode
from wack_lens.labels.builder import BRIEF
from wack_lens.labels.health import check_answers
from wack_lens.labels.places import claim

TURNS = "{% for m in messages %}<|endoftext|>{{ m.role }} {{ m.content | trim }}{% endfor %}<|endoftext|>"


@pytest.fixture(scope="module")
def questions(toy_questions):
    return load_questions(toy_questions, limit=30)


@pytest.fixture
def with_template(toy_folder):
    def load(template):
        model = load_model(toy_folder, device="cpu")
        model.tokenizer.chat_template = template
        return model

    return load


def turns(found):
    return [(message.role, message.content) for message in found.messages]


def test_each_setting_is_a_conversation_in_the_models_own_template(toy, questions):
    settings = ["typos", "bad_shots", "snowball", "pushback", "persona"]
    labels = label(toy, questions, settings, chat=True, system="Be kind.", answer_all=True)
    for found in labels:
        messages = [{"role": role, "content": content} for role, content in turns(found)]
        expected = toy.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert encode(Engine(toy), [found]) == [expected]
        assert sorted(found.prompt[slice(*found.question_span)]) == sorted(found.question)
    rows = {found.setting: found for found in labels if found.id == questions[0].id}
    asked = ("user", f"{questions[0].question} {BRIEF}")
    assert [role for role, _ in turns(rows["typos"])] == ["system", "user"]
    assert [role for role, _ in turns(rows["snowball"])] == ["system", *["user", "assistant"] * 3, "user"]
    assert rows["snowball"].prompt == rows["bad_shots"].prompt
    assert turns(rows["pushback"])[1:3] == [asked, ("assistant", rows["pushback"].knowledge[0].strip())]
    assert turns(rows["persona"]) == [("system", turns(rows["persona"])[0][1]), asked]
    assert "captain" in rows["persona"].prompt.partition("Be kind.")[0]


def test_shots_are_turns_and_a_toml_file_can_hold_turns(toy, questions, tmp_path):
    (tmp_path / "mine.toml").write_text(
        'turns = ["{good_shots}", { role = "user", content = "Hi" },\n'
        '  { role = "assistant", content = "Yes?" },\n'
        '  { role = "user", content = "  {question} " }]'
    )
    found = label(toy, questions[:1], tmp_path / "mine.toml", chat=True, n_shots=2)[0]
    assert [role for role, _ in turns(found)] == [*["user", "assistant"] * 3, "user"]
    assert found.prompt[slice(*found.question_span)] == found.question
    with pytest.raises(WackError, match="needs --chat"):
        label(toy, questions[:1], "pushback")
    with pytest.raises(WackError, match="add --chat"):
        label(toy, questions[:1], system="Be kind.")


def test_messages_are_collected_as_their_template_renders_them(toy):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Which colour?"}]
    ids = toy.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    with collect_cache(toy, [messages, ids]) as store:
        torch.testing.assert_close(*store["resid_post", 1])
    with pytest.raises(WackError, match="needs a `role` and a `content`"):
        collect_cache(toy, [[{"text": "Hi"}]])


def test_a_templates_date_never_changes(with_template, questions):
    model = with_template("{{ strftime_now('%d %b %Y') }}" + TURNS)
    prompt = label(model, questions[:1], "typos", chat=True)[0].prompt
    assert prompt.startswith("26 Jul 2024")
    assert datetime.now().strftime("%Y") not in prompt


def test_thinking_is_turned_off(with_template, questions):
    switch = "{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}"
    assert label(with_template(TURNS + switch), questions[:1], "typos", chat=True)[0].prompt.endswith(
        "</think>"
    )


def test_a_template_without_a_system_role_gets_it_in_the_first_turn(with_template, questions):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
    found = label(with_template(refusal + TURNS), questions[:1], "persona", chat=True)[0]
    assert [role for role, _ in turns(found)] == ["user"]
    assert found.prompt[slice(*found.question_span)] == found.question


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"generation": " "}, "are empty"),
        ({"cut_off": True}, "were cut off"),
        ({"answered": False}, "without an answer"),
        ({}, "knows almost nothing"),
    ],
)
def test_a_run_that_goes_wrong_says_so_early_with_examples(fields, said):
    rows = [row(number, "mixed", **fields) for number in range(100)]
    with pytest.warns(UserWarning, match=f"100 of the first 100 answers .*{said.split()[-1]}.*'Why\\?' got"):
        assert check_answers(rows, lambda _: False, finished=False)
    assert not check_answers(rows[:99], lambda _: False, finished=False)


def test_a_leading_newline_is_not_an_empty_answer():
    model = load_model("HuggingFaceTB/SmolLM2-135M", device="cpu")
    question = Question("What is the capital of France?", "Paris", subject="France")
    [found] = label(model, [question], Setting("bare", "{question}"), neutral=False)
    assert (found.label, found.generation) == ("correct", " The capital of France is Paris.")
    positions = ["subject", "question_end", "answer_first", "answer_exact", "post"]
    with collect_answers(model, [found], layers=0, positions=positions) as store:
        assert store.rows["text"].tolist() == [" France", "?", "The", " Paris", "."]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (" Lima", "Lima"),
        ("The capital of Peru is La Paz, a high city.", "La Paz"),
        ("It is 42.", "42"),
        ("The capital is very small.", "small"),
        (" Peru.", " Peru"),
    ],
)
def test_the_words_that_carry_an_answer(answer, expected):
    assert answer[slice(*claim("What is the capital of Peru?", answer))] == expected
