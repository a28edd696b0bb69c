"""report.html in a real browser."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from experiments.pipeline import finish
from tests.studies.planted import labelled, plant_run, sign

HOSTILE = "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"


@pytest.fixture(scope="module")
def report(tmp_path_factory, page):
    rows = labelled("typos", knowledge=(" so",))
    rows[1] = replace(rows[1], question=HOSTILE, question_span=(10, 14), generation="<b>bold</b>")
    folder = tmp_path_factory.mktemp("report") / "run"
    planted = plant_run(
        folder, rows, lambda line, at, n: {0: sign(line)} if (at, n) == ("post", 1) else {}, model="<i>m"
    )
    with planted as run, patch("experiments.pipeline.make_detectors"):  # which would need a model
        results = finish(run)
    seen = []
    page.on("request", lambda request: seen.append(request.url))
    page.on("pageerror", lambda error: seen.append(error))
    page.goto((folder / "report.html").as_uri())
    assert seen == [page.url]
    return page, results


def test_hovering_shows_the_tables_value(report):
    page, results = report
    column = page.locator(".column").nth(1)
    assert not column.locator(".tip").is_visible()
    column.hover()
    value = results.curves().query("position == 'post' and layer == 1")["mean"].item()
    assert column.locator(".tip").is_visible()
    assert f"post {value:.1%}" in column.locator(".tip").text_content()


def test_verdicts_heat_map_and_confusion(report):
    page, _ = report
    pre, post = page.locator(".verdict").all_inner_texts()
    assert ("beats" in pre, "beats" in post) == (False, True)
    assert page.locator(".heat td").count() == 2 * 3
    assert sum(map(int, page.locator(".confusion").last.locator("td").all_text_contents())) == 3 * 120


def test_search_finds_a_question_and_its_text_stays_text(report):
    page, _ = report
    page.fill("input", "ONERROR hk_plus")
    assert page.locator(".questions tbody td").all_text_contents() == [
        HOSTILE,
        "so",
        "so",
        "Why?\nanswer:" + "question: Why?\nanswer:" + "<b>bold</b>" + "hk_plus",
    ]
    assert page.title() == "<i>m on facts · wack-lens"
    assert page.locator("img, i").count() == 0


def test_the_page_opens_with_three_sentences_and_a_figure(report):
    page, _ = report
    assert page.locator("h1 + .answer-first svg").is_visible()
    opening = page.locator(".answer-first p").inner_text()
    assert "knows 400 of 400" in opening
    assert "1 of the 2 probes add" in opening
    assert opening.endswith("on 200 rows a class, and the probe adds to them.")


def test_a_narrow_screen_needs_no_sideways_scrolling(report):
    page, _ = report
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach((box) => { box.open = true; })")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
