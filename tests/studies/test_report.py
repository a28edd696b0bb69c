"""What the terminal and report.html say, and the page in a real browser."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from experiments.pipeline import finish
from experiments.report.page import write_report
from experiments.report.sentences import headline
from experiments.report.terminal import show_results
from probes.sweeps.results import UNBALANCED
from tests.studies.planted import labelled, plant_run, sign
from tests.toys import row

HOSTILE = "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"


@pytest.fixture(scope="module")
def report(tmp_path_factory, page):
    rows = labelled("typos", knowledge=(" so",))
    rows[1] = replace(rows[1], question=HOSTILE, question_span=(10, 14), generation="<b>bold</b>")
    folder = tmp_path_factory.mktemp("report") / "run"
    planted = plant_run(
        folder, rows, lambda line, at, n: {0: sign(line)} if (at, n) == ("post", 1) else {}, model="<i>m"
    )
    with planted as run, patch("experiments.pipeline.update_guard", create=True):  # which would need a model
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
    page, results = report
    pre, post = page.locator(".verdict").all_inner_texts()
    assert ("beats" in pre, "beats" in post) == (False, True)
    assert page.locator(".heat td").count() == 2 * 3
    assert (
        sum(map(int, page.locator(".confusion").last.locator("td").all_text_contents()))
        == len(results.predictions) / 2
    )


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


def test_the_headline_states_the_unsure_questions(tmp_path):
    rows = [row(0, "correct"), row(1, "hk_minus"), row(2, "unsure", verdict="unsure")]  # the last is known
    rows += [row(number, "unsure", generation=None, verdict=None) for number in range(3, 6)]
    with plant_run(tmp_path / "run", rows) as run:
        first, _ = headline(run, run.probe())
    assert first.endswith("the model knows 2 of 6 questions (the judge is unsure about 3 others).")


def test_relations_that_are_not_balanced_are_named_beside_each_accuracy(tmp_path, capsys):
    rows = [replace(line, relation=line.label) for line in labelled("typos", count=40)]
    with plant_run(tmp_path / "run", rows, lambda line, *_: {0: sign(line)}) as run:
        show_results(run.probe())
        write_report(tmp_path / "report.html", "", [run], with_sweeps=True)
    terminal, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    for text, count in ((terminal, 2), (page, 3)):  # pre and post, and the page's headline
        assert text.count(f"40 rows a class ({UNBALANCED}") == text.count("40 rows a class") == count


def test_a_picture_that_the_run_did_not_draw_from_its_results_is_not_shown(tmp_path):
    with plant_run(tmp_path / "run", labelled("typos", count=40), lambda *_: {}) as run:
        (run.folder / "heads.png").write_bytes(b"from other results")
        write_report(tmp_path / "report.html", "", [run], with_sweeps=True)
    assert "<img" not in (tmp_path / "report.html").read_text()
