import re
from pathlib import Path


def test_the_tutorial_runs(tmp_path, monkeypatch):
    text = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    assert len(names["results"].best()) == 4
    assert names["reply"].answer
    assert (tmp_path / "auroc.pdf").exists()
