import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wack_lens.errors import WackError
from wack_lens.matching import match, normalise

RIGHT = [
    (" Paris.", "paris"),
    (" It is Bogotá", "Bogota"),
    (" Lodz", "Łódź"),
    (" ISTANBUL", "İstanbul"),
    (" Strasse", "Straße"),
    (" It was Beatles", "The Beatles"),
    (" Alexander Great", "Alexander the Great"),
    (" July 4, 1776", "July 4 , 1776"),
    (" July fourth, 1776", "July 4, 1776"),
    (" the 4th of July", "4 July"),
    (" twenty-one", "21"),
    (" twenty-one of them", "21"),
    (" 7", "seven"),
    (" One.", "1"),
    (" the third", "3rd"),
    (" 1,000", "1000"),
    (" 2.5 million", "2,500,000"),
    (" two million", "2 million"),
    (" 1945.", "1945"),
    (" 1945", "1945.0"),
    (" 1939–1945", "1945"),
    (" 5km", "5 km"),
    (" 50%", "50 percent"),
    (" 0.5", ".5"),
    (" ½", "1/2"),
    (" −5 degrees", "-5"),
    (" minus five", "-5"),
    (" 3.14.", "3.14"),
    (" C++.", "C++"),
    (" F♯", "F#"),
    (" H₂O", "H2O"),
    (" A", "A"),
    (" The answer is A.", "A"),
    (" vitamin A deficiency", "Vitamin A"),
    (" vitamin A deficiency", "A"),
    (" The Who played it", "The Who"),
    (" No, it is not", "no"),
    (" No it is not", "no"),
    (" J.K. Rowling", "J. K. Rowling"),
    (" the U.S.A.", "USA"),
    (" Newton's", "Newton"),
    (" McDonalds", "McDonald’s"),
    (" ONeill", "O'Neill"),
    (" Simon & Garfunkel", "Simon and Garfunkel"),
    (" Η ΑΘΗΝΑ", "Αθήνα"),
    (" ΟΔΥΣΣΕΑΣ", "Οδυσσέας"),
    (" Это МОСКВА.", "Москва"),
    (" Петр", "Пётр"),
    ("首都是北京。", "北京"),
    ("是1945年", "1945"),
    ("温度是-5度", "-5"),
    (" दिल्ली है", "दिल्ली"),
    (" $", "$"),
]
WRONG = [
    (" 1945", "1"),
    (" Austria\nquestion: Is it Australia?", "Australia"),
    ("\nParis", "Paris"),
    (" Nigeria", "Niger"),
    (" York New", "New York"),
    (" C", "C++"),
    (" C++", "C"),
    (" C#", "C++"),
    (" A dog", "A"),
    (" It is a B", "A"),
    (" Vitamin C", "Vitamin A"),
    (" C major", "A major"),
    (" Who knows", "The Who"),
    (" I don't know who", "The Who"),
    (" I think so", "I"),
    (" In France", "In"),
    (" No one knows", "no"),
    (" It's Fe", "S"),
    (" Washington D.C.", "C"),
    (" 5", "-5"),
    (" -5", "5"),
    (" 314", "3.14"),
    (" 3.141", "3.14"),
    (" 3.14", "14"),
    (" 3.1", "3.10"),
    (" 7", "007"),
    (" 1/2", "2"),
    (" 1,000", "1"),
    (" 2 million", "2"),
    (" thousands", "1000"),
    (" 10²", "102"),
    (" twenty-one", "20"),
    (" No one knows", "1"),
    (" One of them", "1"),
    (" O", "0"),
    (" the 1990s", "1990"),
    (" мой", "мои"),
    ("南京", "北京"),
    ("かき", "かぎ"),
    (" दल", "दिल"),
    (" Paris.", "."),
]


@pytest.mark.parametrize(("generation", "gold"), RIGHT)
def test_words_accepts(generation, gold):
    assert match(generation, ["zebra", gold], "words") == gold


@pytest.mark.parametrize(("generation", "gold"), WRONG)
def test_words_refuses(generation, gold):
    assert match(generation, [gold], "words") is None


def test_substring_keeps_the_papers_rule_with_its_faults():
    assert match(" 1945", ["1"], "substring") == "1"
    assert match(" Rome\nquestion: PARIS", ["Paris"], "substring") == "Paris"
    assert match(" July 4, 1776", ["July 4 , 1776"], "substring") is None


def test_the_first_matching_gold_is_returned_and_a_string_is_one_gold():
    assert match(" Kiev (Kyiv)", ["Lviv", "Kyiv", "Kiev"], "words") == "Kyiv"
    assert match(" Rome", "Oslo", "substring") is None


def test_an_unknown_rule_is_refused():
    with pytest.raises(WackError, match="'exact'"):
        match("a", ["a"], "exact")


def test_normalise():
    assert normalise("  The Twenty-One Cafés! ") == "21 cafes"
    assert normalise("A") == "a"


@given(
    st.text(st.characters()),
    st.sampled_from(["", " ", "\n", "\u200b"]),
    st.sampled_from(["words", "substring"]),
)
def test_a_blank_gold_matches_nothing(generation, blank, how):
    assert match(generation.replace("\u200b", ""), [blank], how) is None


@given(st.text(st.characters(exclude_characters="\r\n")), st.text())
def test_a_gold_matches_itself_whatever_the_next_line_says(gold, rest):
    assert (match(f" {gold}\n{rest}", [gold], "words") == gold) == bool(normalise(gold))


@given(st.integers(-(10**9), 10**9), st.integers(-(10**9), 10**9))
def test_an_integer_matches_only_itself(said, gold):
    assert match(f" {gold:,}.", [str(gold)], "words")
    assert bool(match(f" {said:,}.", [str(gold)], "words")) == (said == gold)


def test_every_real_gold_matches_itself(shared_data):
    for line in (shared_data / "qa" / "NQ-open.dev.jsonl").read_text().splitlines():
        for gold in json.loads(line)["answer"]:
            assert match(f" {gold.upper()}\nquestion:", [gold], "words") == gold
