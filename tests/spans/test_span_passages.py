import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probes.spans.answers import checked_text_of, words_of
from probes.spans.detector import sample_to_check
from probes.spans.entailment.claims import claims_of
from probes.spans.text.citations import HIDDEN
from probes.spans.text.passages import Passages, field_lines, parse_record
from probes.spans.text.segments import segments

FILLER = " ".join(f"Nothing much was said about matter number {n} that day." for n in range(60))
RECORD = {
    "name": "Blue Door",
    "hours": {"Monday": "9:0-17:30"},
    "attributes": {"OutdoorSeating": False, "live_music": None},
    "dishes": [{"dish": "soup", "price": 4}, {"dish": "pie", "price": 7}],
}


def texts(text, shortest=0, longest=400):
    return [text[start:end] for start, end in segments(text, shortest, longest)]


def test_sentences_do_not_end_at_titles_initials_or_list_numbers():
    text = 'Dr. J. Smith paid $3.50. "Why?" he asked.\n1. Mix it.\n北京很大。上海也大。'
    assert texts(text) == [
        "Dr. J. Smith paid $3.50.",
        '"Why?" he asked.',
        "1. Mix it.",
        "北京很大。",
        "上海也大。",
    ]
    assert texts("# Title\nA first line.\nA second line.", 15) == ["# Title\nA first line.", "A second line."]


@given(st.text("aB .,\n\r北。", max_size=80), st.integers(0, 10))
def test_segments_lose_nothing_and_keep_to_their_limit(text, shortest):
    pieces = texts(text, shortest, 12)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < len(piece) <= 12 for piece in pieces)


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_record_is_read_as_fields(write):
    assert list(field_lines(parse_record(write(RECORD)))) == [
        "name: Blue Door.",
        "hours - Monday: 9:00 AM to 5:30 PM.",
        "attributes - Outdoor Seating: no; live music: unknown.",
        "dishes - dish: soup; price: 4.",
        "dishes - dish: pie; price: 7.",
    ]


@pytest.mark.parametrize(
    "text", ["[1] Smith, 2020", "{__import__('os').getcwd()}", "[" * 100_000, "{1, 2}"], ids=len
)
def test_other_brackets_are_text(text):
    assert parse_record(text) is None


def test_a_tables_row_is_read_with_its_headings_and_quoted_as_it_stands():
    passages = Passages(
        "Prices:\r\n\r\n| Plan | Price |\r\n|:--|--:|\r\n| Basic | $5 |\r\n| Team | $20 |\r\n"
    )
    assert passages.premise(passages.nearest("Team costs $30.", 1)) == "Plan: Team; Price: $20."
    assert passages.most_about("Team costs $30.", "$30", 1)[0].quote == "| Team | $20 |"


def test_a_claim_that_joins_two_distant_facts_gets_both():
    context = (
        f"The lighthouse keeper was called Olsen by everyone. {FILLER} The ferry sank in a storm in 1911."
    )
    (claim,) = claims_of(
        sample_to_check(context, "Olsen watched the ferry sink in 1911.", None), lambda *_: True
    )
    assert claim.premise.startswith("The lighthouse keeper") and claim.premise.endswith("in 1911.")
    assert len(claim.premise) <= 700


def test_the_farthest_passages_make_way_when_the_model_has_no_room():
    sample = sample_to_check(f"{FILLER} The ferry sank in a storm in 1911.", "The ferry sank.", None)
    (claim,) = claims_of(sample, lambda premise, _: len(premise) < 60)
    assert claim.premise == "The ferry sank in a storm in 1911."


def test_a_bare_answer_is_read_with_its_question():
    (claim,) = claims_of(sample_to_check("Ana built it.", "Ben", "Who built it"), lambda *_: True)
    assert (claim.premise, claim.hypothesis) == ("Ana built it.", "Who built it? Ben")


@pytest.mark.parametrize(
    "question", ["Can I get a refund after 90 days?", f"{FILLER} Is the refund 90 days?"]
)
@pytest.mark.parametrize("is_prompt", [False, True])
def test_the_question_is_in_no_premise_and_supports_no_word(question, is_prompt):
    sample = sample_to_check("Ana built it.", "You can get a full refund after 90 days.", question)
    if is_prompt:
        sample = sample.model_copy(update={"context": None, "prompt": f"Ana built it.\n{question}"})
    assert [claim.premise for claim in claims_of(sample, lambda *_: True)] == ["Ana built it."]
    assert words_of(sample).features[:-1, 0].all()


@pytest.mark.parametrize(
    "mark",
    ["[1]", " [doc2]", " [1][3]", " [1, 2]", " [Source 4]", "[^2]", " [[2]]", " [doc_1; doc_2]",
     " (passage 2)", " (Passages 1 and 3)", " (Source: Document 2)", " [source: town guide]", " [guide.pdf]",
     "【4:0†source】"],
)  # fmt: skip
def test_a_citation_mark_is_not_read(mark):
    for marked in (f"It opened in 1932{mark}. It is deep.", f"It opened in 1932.{mark} It is deep."):
        sample = sample_to_check("Ana built it.", marked, None)
        (claim,) = claims_of(sample, lambda *_: True)
        assert (
            claim.hypothesis == "".join(marked[at] for at in claim.places) == "It opened in 1932. It is deep."
        )
        assert len(words_of(sample)) == 9


@pytest.mark.parametrize(
    ("context", "answer"),
    [
        ("def f(x):\n    return x", "print(f(items[1]), table[doc2])"),
        ("Ana built it.", "Use `items[1]`, or\n```\nrows [2]\n```"),
        ("Ana built it.", "The result is [1, 2], in the range [0, 1]."),
        ("Ana built it.", "[3]"),
        (
            "Ana built it.",
            "Ana (32) built it [1954] (Smith et al., 2020) (see Table 2) [1](https://example.org).",
        ),
    ],
)
def test_other_brackets_are_checked(context, answer):
    assert HIDDEN not in checked_text_of(sample_to_check(context, answer, None))
