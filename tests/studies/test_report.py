"""What the terminal and report.html say, and the page in a real browser."""

import re
import textwrap
from dataclasses import replace
from unittest.mock import patch

import pytest

from experiments.pipeline import finish
from experiments.report.page import write_report
from experiments.report.sentences import count_sentence
from experiments.report.terminal import show_sweep
from probes.sweeps.results import UNBALANCED
from tests.studies.planted import labelled, plant_run, sign
from tests.toys import row
from wack_lens import Labels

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
    pre, post = page.locator(".verdict").all_text_contents()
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
    assert page.locator("img, h1 i").count() == 0


def test_the_first_screen_has_examples_the_finding_and_a_chart_and_no_undefined_term(report):
    page, results = report
    page.set_viewport_size({"width": 1366, "height": 768})
    first = page.locator(".answer-first")
    box = first.bounding_box()
    assert box["y"] + box["height"] < 768
    assert first.locator("svg").is_visible()
    assert [text.partition(":")[0] for text in first.locator(".example b").all_inner_texts()] == [
        "Correct",
        "HK+",
    ]
    post = results.best().set_index("position").loc["post"]
    assert "the model knew 400" in first.inner_text()
    assert f"with {post['accuracy']:.0%} accuracy" in first.inner_text()
    assert "so the activations add something" in first.inner_text()
    assert not re.search("floor|Holm|state|log-loss", first.inner_text())
    assert page.inner_text("body").count("<i>m on facts") == 1
    assert f"{post['added_value']:+.3f}" in page.locator(".main").inner_text()


def test_a_narrow_screen_needs_no_sideways_scrolling(report):
    page, _ = report
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach((box) => { box.open = true; })")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_headline_states_the_unsure_questions():
    rows = [row(0, "correct"), row(1, "hk_minus"), row(2, "unsure", verdict="unsure")]  # the last is known
    rows += [row(number, "unsure", generation=None, verdict=None) for number in range(3, 6)]
    assert count_sentence(Labels(rows)).endswith(
        "knew 2, never knew 1 (HK-), and was only sometimes right on 0. Another 3 could not be graded."
    )


def test_relations_that_are_not_balanced_are_named_beside_each_accuracy(tmp_path, capsys):
    rows = [replace(line, relation=line.label) for line in labelled("typos", count=40)]
    with plant_run(tmp_path / "run", rows, lambda line, *_: {0: sign(line)}) as run:
        show_sweep(run, run.probe(), verbose=False)
        write_report(tmp_path / "report.html", "", [run], with_sweeps=True)
    assert f"(chance is 50%, {UNBALANCED})" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert page.count(f"<td>40 ({UNBALANCED})") == 4  # pre and post, among the main tests and among all


def test_a_sweep_ends_in_25_lines_and_says_each_lack_once(tmp_path, capsys):
    classes = ("correct", "hk_plus", "hk_minus")
    rows = labelled("typos", classes, 40, knowledge=(" so",)) + labelled("suggestion", classes, 40)
    rows += labelled("bad_shots", classes, 3) + labelled("alice_bob", classes, 4)
    with plant_run(tmp_path / "run", rows, lambda line, *_: {0: sign(line)}) as run:
        show_sweep(run, run.probe(), verbose=False)
        brief = capsys.readouterr().out
        show_sweep(run, run.probe(), verbose=True)
    verbose = capsys.readouterr().out
    assert sum(len(textwrap.wrap(line, 80)) or 1 for line in brief.splitlines()) <= 25
    assert re.search(r"(?s)knew 80.*Example: .*Finding: .*Report: .*report.html", brief)
    assert verbose.count("a class needs 30") == 2
    assert len(re.findall(r"(?m)^ (pre|post) ", verbose)) == 12


def test_a_picture_that_the_run_did_not_draw_from_its_results_is_not_shown(tmp_path):
    with plant_run(tmp_path / "run", labelled("typos", count=40), lambda *_: {}) as run:
        (run.folder / "heads.png").write_bytes(b"from other results")
        write_report(tmp_path / "report.html", "", [run], with_sweeps=True)
    assert "<img" not in (tmp_path / "report.html").read_text()
