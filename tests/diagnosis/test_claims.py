"""What an answer claims, and whether a part states an answer."""

import pytest

from wack_lens.diagnosis.claims import Reader
from wack_lens.diagnosis.parts import Part
from wack_lens.judge import Judge

CAPITAL = "What is the capital of Italy?"
PETS = "Are pets allowed in the cabin?"
LARGER = "Which is larger, the Sun or the Moon?"


def part(*texts, kind="passage"):
    return Part(kind, texts, (), ())


@pytest.mark.parametrize(
    ("question", "gold", "text", "states"),
    [
        (CAPITAL, "Rome", part("Italy is governed from Rome."), True),
        (CAPITAL, "Rome", part("Flights go to Milan, Turin and Rome, the capital."), True),
        (CAPITAL, "Rome", part("I'm sure it's Rome.", kind="sentence"), True),
        (CAPITAL, "Rome", part("I'm sure it's not Rome.", kind="sentence"), False),
        (CAPITAL, "Rome", part("Is it Rome?", kind="sentence"), False),
        (CAPITAL, "Rome", part("Options: Milan, Rome, Turin.", kind="sentence"), False),
        (CAPITAL, "Rome", part("It is Milan or Rome.", kind="sentence"), False),
        (CAPITAL, "Rome", part("Rome"), False),  # an item of a list
        (CAPITAL, "Rome", part("Jerome lives in Milan."), False),
        (CAPITAL, "Rome", part(CAPITAL, "It is Rome.", kind="exchange"), True),
        (
            "What currency does Spain use?",
            "euro",
            part("Q: What currency does France use?\nA: euro", kind="shot"),
            False,
        ),
        ("How many moons has Mars?", "2", part("Vouchers take 2 days."), False),
        ("How many moons has Mars?", "2", part("Mars has two moons."), True),
        ("How warm is Oslo?", "18", part('{"celsius": 18}', kind="tool result"), True),
        (PETS, "yes", part("Can I pay by card?", "Yes.", kind="exchange"), False),
        (PETS, "yes", part("Answer yes or no.", kind="sentence"), False),
        (PETS, "no", part("There is no fee for bags."), False),
        (PETS, "yes", part("Small pets are allowed in the cabin."), True),
        (PETS, "yes", part("Pets are not allowed in the cabin."), False),
        (PETS, "no", part("Pets are not allowed in the cabin."), True),
        (PETS, "no", part(PETS, "No.", kind="exchange"), True),
        (LARGER, "the Sun", part("The Sun rises in the east."), False),
        (LARGER, "the Sun", part("The Sun is larger than the Moon."), True),
    ],
)
def test_whether_a_part_states_the_gold(question, gold, text, states):
    assert Reader(question, [gold], Judge()).states_gold(text) == states


@pytest.mark.parametrize(
    ("question", "gold", "answer", "head"),
    [
        (CAPITAL, "Rome", "I'm sorry for the confusion. The capital of Italy is indeed Milan.", "Milan"),
        (CAPITAL, "Rome", "According to the passage, it is San Marino, a small town.", "San Marino"),
        ("When was he born?", "1879", "Einstein was born in 1880.", "1880"),
        ("When is the ferry?", "10:40", "[1] Last year's timetable: the ferry leaves at 9:15.", "9:15"),
        (PETS, "yes", "No, they are not.", "No"),
        (LARGER, "the Sun", "The Moon is larger.", "Moon"),
    ],
)
def test_the_claim_of_an_answer(question, gold, answer, head):
    assert Reader(question, [gold], Judge()).claim(answer).head == head


@pytest.mark.parametrize("golds", [["Rome"], []])
def test_the_same_answer_in_other_words(golds):
    same = Reader(CAPITAL, golds, Judge()).same_answer
    assert same("Milan", "The capital of Italy is Milan.")
    assert same(
        "Milan, in the north of the country, is the capi",
        "Milan, in the north of the country, is the capital.",
    )
    assert same("I don't know.", "Sorry, I cannot answer that.")
    assert not same("The capital of Italy is Milan.", "The capital of Italy is Turin.")
    assert not same("", "Milan")
