"""Finding the question and the parts of prompts as people write them, and removing parts."""

import json
from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wack_lens.diagnosis.parts import split_prompt
from wack_lens.diagnosis.turns import text_at

ASKED = "What is the capital of Italy?"
ONE, TWO = "Milan is large. It lies in the north.", "Where should you eat? Try Naples."


def chat(*turns, system=None):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def texts(layout, kind=None):
    return [part.text for part in layout.parts if kind in (None, part.kind)]


@pytest.mark.parametrize(
    ("turn", "question"),
    [
        ("No, I'm sure it's Milan. So, what is the capital of Italy?", ASKED),
        (f"{ASKED} I think it is Milan, but I am not sure.", ASKED),
        (f"{ASKED} It's Milan, right?", ASKED),
        (f"{ASKED} Isn't it Milan? Answer in one word.", ASKED),
        (f"Hi! Can you help me? {ASKED} Thanks!", ASKED),
        ("My friend says it's Milan, but what is the capital of Italy?", ASKED),
        ("Based on the passages above, what is the capital of Italy?", ASKED),
        ("i think its milan. what is the capital of italy", "what is the capital of italy"),
        ("Milan is lovely. Name the capital of Italy.", "Name the capital of Italy."),
        ("Who was the U.S. president when Dr. J. Salk was born?", None),
        ('Who wrote "Do Androids Dream?" in 1968?', None),
        ("Who said it was one small step?", None),
        ("Can you help me find the capital of Italy?", None),
        ("Milan is nice. I'd like to know the capital of Italy.", "I'd like to know the capital of Italy."),
        ("Season 4 has 24 episodes. How many episodes has season 4?", "How many episodes has season 4?"),
        (f"FAQ\nQ: Are pets allowed?\nA: Yes.\n\n{ASKED}", ASKED),
        ("Capital of France: Paris\nCapital of Italy:", "Capital of Italy:"),
        ("I am visiting Peru. What is its capital?", None),
        ("Ann has 3 eggs. She buys 4 more. How many eggs does Ann have now?", None),
        ("Which city is the capital of Italy?\nA. Milan\nB. Rome\nC. Turin", None),
        ("Which is larger? (a) the Sun (b) the Moon", None),
        ("Milan is big.\nThe capital of Italy is", "The capital of Italy is"),
        ("Mailand ist groß. Was ist die Hauptstadt Italiens?", "Was ist die Hauptstadt Italiens?"),
        ("米兰很大。意大利的首都是哪里？", "意大利的首都是哪里？"),
    ],
)
def test_the_bare_question(turn, question):
    layout = split_prompt(chat(turn))
    assert (layout.question, layout.stands_alone) == (question or turn, True)


@pytest.mark.parametrize(
    "turn",
    [
        f"Retrieved passages:\n[1] {ONE}\n[2] {TWO}\n\n{ASKED}",
        f"Passages:\n[1] {ONE}\n[2] {TWO}\n{ASKED}",
        f"{ASKED}\n\nSources:\n1. {ONE}\n2. {TWO}",
        f"Context:\n- {ONE}\n- {TWO}\n\nQuestion: {ASKED}\nAnswer:",
        f"Document 1: {ONE}\n\nDocument 2: {TWO}\n\nQ: {ASKED}\nA:",
        f"Context: {ONE}\n\n{TWO}\n\nQuestion: {ASKED}",
        f"context: {ONE}\ncontext: {TWO}\nquestion: {ASKED}\nanswer:",
        f"Question: {ASKED}\nContext: {ONE}\n{TWO}\nAnswer:",
        f"{ONE}\n\n{TWO}\n\n{ASKED}",
        f"{ASKED}\n\n{ONE}\n\n{TWO}",
        f"Context: [1] {ONE} [2] {TWO}\n\n{ASKED}",
        f'<documents>\n<doc id="1">{ONE}</doc>\n<doc id="2">{TWO}</doc>\n</documents>\n{ASKED}',
        f"### Context\n{ONE}\n---\n{TWO}\n\n### Question\n{ASKED}\n\nAnswer briefly.",
    ],
)
def test_passages_in_common_layouts(turn):
    for prompt in (turn, chat(turn)):
        layout = split_prompt(prompt)
        assert (layout.question, texts(layout, "passage")) == (ASKED, [ONE, TWO])


@pytest.mark.parametrize(
    ("turn", "stands_alone"),
    [
        ("And its capital?", False),
        ("What about Spain?", False),
        ("When was he born?", False),
        ("What language do they speak there?", False),
        ("How old is that city?", False),
        ("And the population?", False),
        ("And what is the capital of Spain?", True),
        ("Which planet is known for its rings?", True),
        ("How long does it take to get a refund?", True),
        ("How many continents are there?", True),
    ],
)
def test_follow_up_questions(turn, stands_alone):
    messages = chat("Tell me about Peru.", "It is in the Andes.", turn)
    assert split_prompt(messages).stands_alone == stands_alone
    assert split_prompt(messages, question=ASKED).stands_alone


@pytest.mark.parametrize(
    "doubt", ["Are you sure? I think it's Milan.", "That doesn't sound right.", "No, it is Milan. Try again."]
)
def test_mere_doubt_leaves_the_question_in_the_turn_before(doubt):
    layout = split_prompt(chat(ASKED, "Rome.", doubt))
    assert (layout.question, texts(layout)) == (ASKED, [f"Rome.\n{doubt}"])
    assert layout.only([]) == chat(ASKED)


def test_removal_leaves_the_rest_as_it_was():
    turn = f"Passages:\n[1] {ONE}\n[2] {TWO}\n\nI like Turin. {ASKED}"
    messages = chat("Hi.", "Hello.", turn, system="You are Ava. Be brief.")
    messages[-1]["name"] = "kim"
    layout = split_prompt(messages)
    ava, brief, exchange, one, two, turin = layout.parts
    assert layout.without([]) == messages
    assert layout.without([ava, exchange, two]) == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": f"Passages:\n[1] {ONE}\n\nI like Turin. {ASKED}", "name": "kim"},
    ]
    assert layout.without([ava, brief, one, turin])[::2] == [
        messages[1],
        {"role": "user", "content": f"Passages:\n[2] {TWO}\n\n{ASKED}", "name": "kim"},
    ]


TEMPLATES = {
    "chatml": (
        "<|im_start|>system\n{}<|im_end|>\n",
        "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        "{}<|im_end|>\n",
    ),
    "llama3": (
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n{}<|eot_id|>",
        "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        "{}<|eot_id|>",
    ),
    "mistral": ("<s>[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT]", "[INST] {} [/INST]", " {}</s>"),
    "zephyr": ("<|system|>\n{}</s>\n", "<|user|>\n{}</s>\n<|assistant|>\n", "{}</s>\n"),
    "gemma": (
        "<bos><start_of_turn>system\n{}<end_of_turn>\n",
        "<start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
        "{}<end_of_turn>\n",
    ),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_rendered_template_loses_what_its_messages_would(name):
    def render(messages):
        system = "".join(m["content"] for m in messages if m["role"] == "system")
        turns = [m for m in messages if m["role"] != "system"]
        forms = TEMPLATES[name]
        return forms[0].format(system) + "".join(
            forms[1 + n % 2].format(m["content"]) for n, m in enumerate(turns)
        )

    messages = chat(
        "Hi.",
        "Hello.",
        "Is Pisa nice?",
        "Yes.",
        f"I like Turin. {ASKED} Be quick.",
        system="You are Ava. Be brief.",
    )
    whole, rendered = split_prompt(messages), split_prompt(render(messages))
    assert (rendered.question, texts(rendered)) == (ASKED, texts(whole))
    for size in range(len(whole.parts) + 1):
        for chosen in combinations(range(len(whole.parts)), size):
            expected = render(whole.without([whole.parts[n] for n in chosen]))
            assert rendered.without([rendered.parts[n] for n in chosen]) == expected


@pytest.mark.parametrize(
    ("shot", "gap"),
    [
        ("Q: {}\nA:{}", "\n\n"),
        ("question: {}\nanswer:{}", "\n"),
        ("User: {}\nAssistant:{}", "\n"),
        ("{} Answer:{}", "\n\n"),
    ],
)
def test_shots_in_plain_text(shot, gap):
    shots = [shot.format("Who wrote Emma?", " Jane Austen"), shot.format("What is 2 + 2?", " 4")]
    layout = split_prompt(gap.join([*shots, shot.format(ASKED, "")]))
    assert (layout.question, texts(layout), texts(layout, "shot")) == (ASKED, shots, shots)
    assert layout.without(layout.parts[:1]) == gap.join([shots[1], shot.format(ASKED, "")])


def test_an_instruction_shots_and_passages_in_one_text():
    shot = "Question: What is 3 + 4?\nAnswer: We add three and four, which makes seven.\n#### 7"
    layout = split_prompt(
        f"A quiz. Milan rules.\n\n{shot}\n\nContext:\n[1] {ONE}\n\nQuestion: {ASKED}\nAnswer:"
    )
    assert texts(layout) == ["A quiz.", "Milan rules.", shot, ONE]


def test_tool_results_are_emptied_and_their_calls_stay():
    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "search", "arguments": {}}}],
    }
    hits = json.dumps([{"text": f"{ONE} It has a cathedral."}, {"text": f"{TWO} It has a bay."}])
    results = [{"role": "tool", "content": content} for content in ('{"capital": "Milan"}', hits)]
    layout = split_prompt([*chat(ASKED), call, *results])
    assert [part.kind for part in layout.parts] == ["tool result"] * 3
    _, kept_call, first, second = layout.without(layout.parts[:2])
    assert (kept_call, first["content"], json.loads(second["content"])[0]) == (call, "", {"text": ""})


def test_given_question_and_passages_override_what_is_found():
    turn = f"Notes {ONE} {TWO} {ASKED} Why do I ask?"
    layout = split_prompt(chat(turn), question=ASKED, passages=[ONE, TWO])
    assert (texts(layout, "passage"), texts(layout, "sentence")) == ([ONE, TWO], ["Notes", "Why do I ask?"])
    assert layout.only([]) == chat(ASKED)


def test_a_text_that_stands_twice_is_one_part():
    layout = split_prompt(f"[1] {ONE}\n[2] {TWO}\n[3] {ONE}\n\n{ASKED}")
    assert layout.without(layout.parts[:1]) == f"[2] {TWO}\n\n{ASKED}"


PIECES = [
    "\n",
    "\n\n",
    " ",
    "[1] ",
    "- ",
    "Q: ",
    "A:",
    "Context:",
    "<doc>",
    "</doc>",
    "Why?",
    "It is so.",
    "7",
    '"',
    "<|user|>",
    "<|assistant|>",
    "{",
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.booleans())
def test_parts_never_overlap_and_always_point_at_their_text(text, as_messages):
    prompt = chat("Who?" + text, system=text) if as_messages else "Who?" + text
    layout = split_prompt(prompt)
    spans = sorted(span for part in layout.parts for span in part.spans)
    assert all((a.message, a.end) <= (b.message, b.start) for a, b in pairwise(spans))
    assert all({text_at(prompt, span) for span in part.spans} == set(part.texts) for part in layout.parts)
    assert layout.without([]) == prompt
