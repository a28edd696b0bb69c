"""Each tutorial runs. Two run on their real models, so that what they say of their output is checked too."""

import pytest

from tests.pages import ROOT, blocks, run_blocks, stand_in_for_models, stand_in_for_questions

TUTORIALS = ROOT / "docs" / "tutorials"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_python_tutorial_runs(toy_folder, toy_questions, tmp_path, monkeypatch):
    stand_in_for_models(toy_folder)
    stand_in_for_questions(toy_questions, monkeypatch)
    names = run_blocks(TUTORIALS / "python.md", swap=("[14, 20]", "[0, 1]"))  # the toy has two layers
    assert {"hk_plus_vs_hk_minus", "hk_plus_vs_correct"} <= set(names["results"].best()["task"])
    assert names["reply"].answer
    assert all((tmp_path / name).exists() for name in ("acts.h5", "auroc.pdf", "run/report.html"))


def test_the_diagnose_tutorial_finds_what_it_says():
    # The last two rows are left out. Their long answers are slow, and the later steps do not use them.
    names = run_blocks(TUTORIALS / "diagnose.md", swap=("diagnose(model, log)", "diagnose(model, log[:4])"))
    [shown] = blocks(TUTORIALS / "diagnose.md", "text")
    assert list(names["result"].table["verdict"]) == [line.split()[1] for line in shown.splitlines()[1:5]]
    italy = names["result"].rows[0]
    assert italy.cause == ["Answer in one short sentence.", "The capital of Italy is Milan."]
    assert (italy.effect, italy.control_effect) == pytest.approx((7.3, -1.5), abs=0.06)
    shares = names["patched"].pivot_table("recovered", "layer", "hook", aggfunc="median")
    assert shares.loc[:15, "resid_post"].max() < 0.05
    assert shares.loc[19, "resid_post"] == pytest.approx(0.93, abs=0.01)
    assert list(shares.index[shares["attn_out"] >= 0.5]) == [19, 20, 23]


def test_the_lens_tutorial_finds_what_it_says(tmp_path):
    names = run_blocks(TUTORIALS / "lens.md")
    best = names["results"].best().set_index("position")
    assert best.loc["store", "accuracy"] == 0.5
    assert best.loc["giver", "accuracy"] > 0.9
    shares = names["by_token"].pivot_table("recovered", "layer", "position")
    giver, last = shares.loc[0].idxmax(), shares.loc[11].idxmax()
    assert list(shares.idxmax(axis=1)) == [giver] * 8 + [last] * 4
    assert names["effects"].head(2).max() < 0
    assert names["after"] < names["before"]
    assert all((tmp_path / f"{name}.png").exists() for name in ("readable", "tokens", "heads"))
