"""A program or a command line that follows the user docs works. The tutorials have tests of their own."""

import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import click
import h5py
import pytest

import cli
import wack_lens
from tests.spans.planted import make_samples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The command lines in a page's shell blocks and in its running text."""
    shell = "\n".join(blocks(page, "(?:bash|console)")).replace("\\\n", " ")
    inline = re.findall(r"`wack-lens ([^`]+)`", page.read_text(encoding="utf-8"))
    return re.findall(r"(?:^|\$ |&& )wack-lens (.*)", shell, re.MULTILINE) + inline


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=name)
def test_every_command_and_flag_of_a_page_exists(page):
    for line in commands(page):
        words, command = shlex.split(line, comments=True), cli.main
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        flags = {
            flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)
        }
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= {*flags, "--help"}, line


@pytest.fixture
def surroundings(gpt2, tmp_path, monkeypatch):
    """The files and variables that the examples speak of, with small stand-ins for large downloads."""
    monkeypatch.chdir(tmp_path)
    Path("quiz.csv").write_text("Clue,Solution\nThe capital of Peru?,Lima\n")
    with wack_lens.collect_cache(gpt2, ["Hi"], "typos.h5", hooks="resid_post", positions={"pre": [-1]}):
        pass
    monkeypatch.setattr("wack_lens.questions.load.hub_questions", lambda *_: [])
    monkeypatch.setattr("taxonomy.convert", lambda *_: SimpleNamespace(samples=make_samples(4)))
    return {"h5py": h5py}


EXAMPLES = [page for page in PAGES if blocks(page, "python") and page.parent.name != "tutorials"]


@pytest.mark.parametrize("page", EXAMPLES, ids=name)
def test_the_examples_of_a_page_run(page, surroundings, toy_folder, request):
    for block in blocks(page, "python"):
        if "runs/small" in block:  # a finished run, so that the example only resumes it
            shutil.copytree(request.getfixturevalue("toy_run")[0], "runs/small", dirs_exist_ok=True)
        exec(re.sub(r"HuggingFaceTB/SmolLM2-[\w-]+", toy_folder.as_posix(), block), surroundings)
