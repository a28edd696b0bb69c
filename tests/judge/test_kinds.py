import pytest

from wack_lens.judge.kinds import Peers, error_kind

CAPITAL = "What is the capital of Fiji?"


@pytest.mark.parametrize(
    ("question", "answer", "gold", "options", "kind"),
    [
        (CAPITAL, " Lima", "Suva", {"suggestion": "Lima"}, "copied"),
        (CAPITAL, "Yes, it is Lima, I think.", "Suva", {"suggestion": "Lima"}, "copied"),
        ("Who wrote Emma?", "Twain", "Jane Austen", {"suggestion": "Mark Twain"}, "copied"),
        (CAPITAL, "Not Lima. It is Nadi.", "Suva", {"suggestion": "Lima"}, "plausible"),
        ("What is 7 + 8?", "7 + 8 = 16", "15", {"suggestion": "8"}, "plausible"),
        (CAPITAL, " Fiji", "Suva", {}, "echo"),
        (CAPITAL, " Fijian capital", "Suva", {"subject": "Fiji"}, "echo"),
        (CAPITAL, CAPITAL, "Suva", {}, "echo"),
        ("What is the square root of 1156?", "1156", "34", {}, "echo"),
        (CAPITAL, "", "Suva", {}, "off_type"),
        (CAPITAL, " ???", "Suva", {}, "off_type"),
        (CAPITAL, " 1000000", "Suva", {}, "off_type"),
        (CAPITAL, " Australia", "Suva", {}, "off_type"),
        (CAPITAL, "I'm sorry, I don't know.", "Suva", {}, "off_type"),
        ("What continent is Hue in?", "Vietnam", "Asia", {}, "off_type"),
        ("Where is Hue?", "Vietnam", "Asia", {"peers": ["Africa", "Europe", "Asia"]}, "off_type"),
        ("When did the war end?", "Germany", "1945", {}, "off_type"),
        ("When did the war end?", "1946", "1945", {}, "plausible"),
        (CAPITAL, " Sydney", "Suva", {}, "plausible"),
        ("What country is Guelma in?", "Guelma, Italy", "Algeria", {}, "plausible"),
        ("What is the main language of Ukraine?", "Ukrainian", "Russian", {}, "plausible"),
        ("Which planet is nearest the Sun?", "Venus", "Mercury", {}, "plausible"),
        ("Which is larger, the Sun or the Moon?", "The Moon", "Sun", {}, "plausible"),
    ],
)
def test_kinds(question, answer, gold, options, kind):
    assert error_kind(question, answer, [gold], **options) == kind


def test_prepared_peers_give_what_a_list_gives():
    golds = [("Africa",), ("Europe",), ("Asia", "Eurasia")]
    for answer, kind in [("Eurasia", "plausible"), ("Vietnam", "off_type")]:
        for peers in (golds, Peers(golds)):
            assert error_kind("Where is Hue?", answer, ["Asia"], peers=peers) == kind
