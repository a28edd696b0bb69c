import re
from pathlib import Path


def run_blocks(page):
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    return names


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_blocks("tutorials/python.md")
    assert len(names["results"].best()) == 6
    assert names["reply"].answer
    assert (tmp_path / "auroc.pdf").exists()


def test_the_lens_tutorial_finds_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_blocks("tutorials/lens.md")
    best = names["results"].best().set_index("position")
    assert best.loc["store", "accuracy"] == 0.5
    assert best.loc["giver", "accuracy"] > 0.9
    shares = names["by_token"].pivot_table("recovered", "layer", "position")
    giver, last = shares.loc[0].idxmax(), shares.loc[11].idxmax()
    assert list(shares.idxmax(axis=1)) == [giver] * 8 + [last] * 4
    assert names["after"] < names["before"]
    assert all((tmp_path / f"{name}.png").exists() for name in ("readable", "tokens", "heads"))
