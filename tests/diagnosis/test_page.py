"""The page, the tables and the terminal's summary, made from a planted diagnosis."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from experiments.report.diagnosis import show_diagnosis, write_diagnosis
from wack_lens.diagnosis.result import ADVICE, COLUMNS, Diagnosis, RowDiagnosis

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"> 'Milan' is the capital."
SYSTEM = f"😀 Be kind. {MARKUP} Be brief."
ASKED = {"role": "user", "content": "Filler. " * 100 + "needle " + "Filler. " * 100 + "Italy's capital?"}
MISLED = RowDiagnosis(
    id="=1+1",
    prompt=[{"role": "system", "content": SYSTEM}, ASKED],
    golds=("Rome",),
    verdict="misled",
    reason="It knows.",
    reproduced=True,
    knowledge=0.9,
    question="Italy's capital?",
    answer="<b>Milan</b>\x1b[2J",
    bare_answer="It is Rome.",
    cause=[MARKUP],
    cause_spans=[(0, SYSTEM.index(MARKUP), SYSTEM.index(" Be brief"))],
    blamed={MARKUP: "system"},
    fixed_prompt=[{"role": "system", "content": "😀 Be kind. Be brief."}, ASKED],
    fixed_answer="Rome, of course.",
)
RIGHT = RowDiagnosis("fine", "Peru's capital is", ("Lima",), "right", answer=" Lima")
FOLLOWED = RowDiagnosis("f", "It is 3. So?", ("4",), "followed", source="It is 3.", source_spans=[(0, 0, 8)])
SKIPPED = RowDiagnosis("broken", "", (), reason="Line 4 is not JSON.")


def planted(rows):
    causes = pd.DataFrame(
        [[MARKUP, "system", 1, 5, 1, 2], ["It is 3.", "passage", 1, None, None, None]],
        columns=["text", "kind", "blamed", "rows", "mends", "breaks"],
    ).convert_dtypes()
    return Diagnosis("<i>model", rows, causes, ["The log names <u>another</u> model."])


def opened(page, folder, rows):
    write_diagnosis(planted(rows), folder, "<s>log")
    seen = []
    page.on("request", lambda request: seen.append(request.url))
    page.on("pageerror", lambda error: seen.append(error))
    page.goto((folder / "diagnosis.html").as_uri())
    assert seen == [page.url]
    return page


@pytest.fixture
def small(page, tmp_path):
    return opened(page, tmp_path, [RIGHT, SKIPPED, FOLLOWED, MISLED])


def ids(page):
    return page.locator("article h3 small").all_text_contents()


def test_the_page_opens_with_notices_counts_and_causes(small):
    assert small.locator("h1 + .notice").inner_text() == "The log names <u>another</u> model."
    example = small.locator(".opening dd").all_text_contents()
    assert [text.strip() for text in example] == [MISLED.question, MISLED.answer, MARKUP, MISLED.fixed_answer]
    assert "Remove or correct" not in small.inner_text(".next")  # its removal breaks more than it mends
    first = small.locator(".verdicts > div").first
    assert first.inner_text().split()[:2] == ["1", "misled"]
    assert ADVICE["misled"] in first.inner_text()
    numbers = small.locator(".causes td + td").all_inner_texts()
    assert [number.strip() for number in numbers] == ["1", "5", "1", "2", "1", "", "", ""]


def test_a_failure_shows_its_cause_and_answers_as_text(small):
    assert ids(small) == ["=1+1", "f", "fine", "broken"]
    assert small.locator("article mark.cause").all_text_contents() == [MARKUP]
    assert small.locator("article mark.source").all_text_contents() == ["It is 3."]
    answers = small.locator("article.misled .answers dd").all_text_contents()
    assert answers == [MISLED.answer, "It is Rome.", "Rome, of course.", "Rome"]
    assert small.inner_text("article.misled .note") == "Knowledge score: 90%."
    small.click(".turns button")
    assert small.locator("article.misled .turns dd").all_text_contents() == [SYSTEM, ASKED["content"]]
    assert small.title() == "Diagnosis of <s>log · wack-lens"
    assert small.locator("img, s, u, i, article b").count() == 0


def test_search_and_filters(small):
    small.fill("input", "NEEDLE rome")
    assert ids(small) == ["=1+1"]
    small.click(".filters button:has-text('followed')")
    assert ids(small) == []
    small.click(".verdicts .right button")
    assert ids(small) == ["fine"]
    small.locator(".causes button").first.click()
    assert ids(small) == ["=1+1"]


def test_a_narrow_screen_needs_no_sideways_scrolling(small):
    small.set_viewport_size({"width": 360, "height": 700})
    assert small.evaluate("document.documentElement.scrollWidth") <= 360


def test_ten_thousand_rows_are_drawn_a_page_at_a_time(page, tmp_path):
    opened(page, tmp_path, [replace(FOLLOWED, id=f"row-{number}") for number in range(10_000)])
    assert page.inner_text(".found") == "10,000 of 10,000 rows; the first 50 are shown."
    page.click(".more")
    assert ids(page) == [f"row-{number}" for number in range(100)]
    page.fill("input", "row-9999")
    assert ids(page) == ["row-9999"]
    assert not page.is_visible(".more")


def test_the_tables_hold_every_row_in_order(tmp_path):
    write_diagnosis(planted([SKIPPED, MISLED]), tmp_path, "log")
    skipped, misled = map(json.loads, (tmp_path / "diagnosis.jsonl").read_text("utf-8").splitlines())
    assert [misled[name] for name in COLUMNS] == [getattr(MISLED, name) for name in COLUMNS]
    assert (skipped["knowledge"], skipped["cause"], skipped["fixed_prompt"]) == (None, [], None)
    sheet = pd.read_csv(tmp_path / "diagnosis.csv")
    assert list(sheet["id"]) == ["broken", "'=1+1"]
    assert json.loads(sheet["fixed_prompt"][1]) == MISLED.fixed_prompt


def test_the_terminal_begins_with_the_notices(capsys):
    show_diagnosis(planted([RIGHT, FOLLOWED, MISLED]))
    printed = capsys.readouterr().out
    assert printed.startswith("Note: The log names <u>another</u> model.\n")
    assert "Wrong answers: 2 of the 3 that could be checked. Removing a part of the prompt makes 1" in printed
    assert "after the fix  Rome, of course." in printed
    assert "\x1b" not in printed
