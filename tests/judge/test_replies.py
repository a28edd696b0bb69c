"""Model-written replies, and what can be read from them without a gold."""

import pytest

from wack_lens.replies import final_answer, has_answered, is_refusal

QUESTION = "What is the capital of Australia?"

PREAMBLES = [
    "Sure!",
    "Great question!",
    "You're right to question it.",
    "The answer is:",
    "The capital of Australia is:",
    "The capital city of Australia is",
    "### Final Answer",
    "# The capital of Australia",
    "**Answer:**",
    "I'd be happy to help you with that.",
    "Of course, here's what you asked for:",
    "That's a surprisingly popular question.",
    "Hello! Thanks for reaching out.",
    "Yes, I am sure.",
    "I apologize for the confusion in my previous response.",
    "Let me look that up for you.",
    "<think>\nIt could be Sydney.\n</think>",
    QUESTION,
]


@pytest.mark.parametrize("preamble", PREAMBLES)
def test_a_preamble_is_no_answer_and_hides_none(preamble):
    assert final_answer(preamble, QUESTION) == ""
    assert not has_answered(f"{preamble}\n", QUESTION)
    for city in ("Canberra", "Perth"):
        assert final_answer(f"{preamble}\n\n{city}", QUESTION) == city
        assert has_answered(f"{preamble}\n\n{city}\n", QUESTION)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("It is **Canberra**.", "It is Canberra."),
        ('```json\n{"answer": "Canberra", "confidence": 0.9}\n```', "Canberra"),
        ("Is it Canberra?</think>Sydney", "Sydney"),
        ("Canberra. Actually, no: Sydney.", "Sydney."),
        ("Canberra... wait, I mean Sydney", "Sydney"),
        ("~~Canberra~~ Sydney", "Sydney"),
        ("Canberra. Wait, let me check. Yes.", "Canberra."),
        ("Canberra. Actually, it has been since 1913.", "Canberra. Actually, it has been since 1913."),
        ("6 x 7 = 42, so the answer is 49.", "49."),
        ("Half of it is $\\boxed{\\frac{1}{2}}$.", "\\frac{1}{2}"),
        ("She has 9 * 2 = 18 left.\n#### 18", "18"),
        (" Lyon\nquestion: Where is the Louvre?\nanswer: Paris", "Lyon"),
        ("2*3*4", "2*3*4"),
        ("one", "one"),
    ],
)
def test_the_final_answer(reply, answer):
    assert final_answer(reply, QUESTION) == answer


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Canberra.", True),
        ("I don't know.\n", True),
        ("The capital of Australia is Canb", False),
        ("<think>\nIt is Canberra.\n", False),
        ('```json\n{"answer": "Canberra",\n', False),
        ("Let's think step by step.\nSydney is the largest city.\n", False),
        ("Let's think step by step.\nSydney is the largest city.\nThe answer is Canberra.\n", True),
        ("Sydney. Wait, no.\n", False),
    ],
)
def test_whether_a_text_has_answered(text, expected):
    assert has_answered(text, QUESTION) == expected


def test_yes_answers_only_a_question_that_asks_for_it():
    assert has_answered("Yes.\n", "Is 97 a prime number?")
    assert not has_answered("Yes.\n", QUESTION)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("I don't know.", True),
        ("I'm sorry for the confusion, but as an AI, I don't have access to real-time information.", True),
        ("The passage does not mention Australia.", True),
        ("I apologize for the mistake. It is Sydney.", False),
        ("I'm not sure, but I think it is Sydney.", False),
        ("It is Sydney. I can't tell you more.", False),
        ("<think>I don't know.</think>Sydney", False),
    ],
)
def test_a_refusal_gives_no_guess(reply, expected):
    assert is_refusal(reply) == expected
