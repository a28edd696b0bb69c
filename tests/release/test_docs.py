"""A program or a command line that follows the user docs works, and the manual holds what it should."""

import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import h5py
import pandas as pd
import pytest

import cli
import wack_lens
from tests.pages import ROOT, blocks, run_blocks, stand_in_for_models, stand_in_for_questions
from tests.spans.planted import make_samples
from wack_lens.diagnosis.logs import EXAMPLE_LOG

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def shell_commands(page):
    shell = "\n".join(blocks(page, "(?:bash|console)")).replace("\\\n", " ")
    return re.findall(r"(?:^|\$ |&& )wack-lens (.*)", shell, re.MULTILINE)


def commands(page):
    """The command lines in a page's shell blocks and in its running text."""
    inline = re.findall(r"`wack-lens ((?!COMMAND)[^`]+)`", page.read_text(encoding="utf-8"))
    return shell_commands(page) + inline


def all_commands(command=cli.main, words=()):
    yield words, command
    for word, below in getattr(command, "commands", {}).items():
        yield from all_commands(below, (*words, word))


COMMANDS = list(all_commands())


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


def test_the_readmes_commands_run(wack, toy_folder, toy_questions, toy_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_in_for_models(toy_folder, "my-fine-tune", "MODEL")
    stand_in_for_questions(toy_questions, monkeypatch)
    shutil.copytree(toy_run[0], "runs/SmolLM2-135M")  # a finished run, so that the command only resumes it
    shutil.copy(EXAMPLE_LOG, "my-log.jsonl")
    pd.read_json(toy_questions, lines=True).head(40).to_csv("mine.csv", index=False)

    for line in dict.fromkeys(commands(README)):
        if "Mistral-7B" not in line and line != "audit":  # the one needs a GPU, and the other is only named
            result = wack(*shlex.split(line, comments=True))
            assert result.exit_code == 0, (line, result.output)
    assert {path.as_posix() for path in Path("runs").glob("*/*.html")} == {
        "runs/SmolLM2-135M/report.html",
        "runs/SmolLM2-360M-Instruct/report.html",
        "runs/example-SmolLM2-135M-Instruct/diagnosis.html",
        "runs/my-log-MODEL/diagnosis.html",
        "runs/SmolLM2-135M-vs-my-fine-tune/comparison.html",
    }


def test_the_readmes_diagnosis_is_what_the_real_model_gives(wack, tmp_path):
    [shown] = blocks(README, "console")
    printed = wack("diagnose", "--example", "--limit", 1, "--out", tmp_path).output
    _, excerpt = shown.split("\n...\n")
    assert " ".join(excerpt.split()) in " ".join(printed.split())


def test_the_readmes_test_command_is_that_of_ci():
    [command] = re.findall(r"&& (python -m pytest.*)", README.read_text(encoding="utf-8"))
    assert f"\n{command} " in (ROOT / ".ci" / "run").read_text()


@pytest.fixture
def surroundings(gpt2, toy_folder, tmp_path, monkeypatch):
    """The files and variables that the examples speak of, with small stand-ins for large downloads."""
    monkeypatch.chdir(tmp_path)
    stand_in_for_models(toy_folder)
    Path("quiz.csv").write_text("Clue,Solution\nThe capital of Peru?,Lima\n")
    with wack_lens.collect_cache(gpt2, ["Hi"], "typos.h5", hooks="resid_post", positions={"pre": [-1]}):
        pass
    monkeypatch.setattr("wack_lens.questions.load.hub_questions", lambda *_: [])
    monkeypatch.setattr("taxonomy.convert", lambda *_: SimpleNamespace(samples=make_samples(4)))
    return {"h5py": h5py}


EXAMPLES = [page for page in PAGES if blocks(page, "python") and page.parent.name != "tutorials"]


@pytest.mark.parametrize("page", EXAMPLES, ids=name)
def test_the_examples_of_a_page_run(page, surroundings, request):
    if any("runs/small" in block for block in blocks(page, "python")):  # so that the example only resumes it
        shutil.copytree(request.getfixturevalue("toy_run")[0], "runs/small")
    run_blocks(page, surroundings)


@pytest.mark.parametrize(("words", "command"), COMMANDS, ids=[command.name for _, command in COMMANDS])
def test_help_shows_every_flag_and_command_whole(words, command, wack):
    shown = wack(*words, "--help").output
    for option in command.params:
        if isinstance(option, click.Option):
            assert len(re.findall(rf"^  {option.opts[0]}[ ,\n]", shown, re.MULTILINE)) == 1
            assert option.help, f"{option.opts[0]} has no description"
    for word, below in getattr(command, "commands", {}).items():
        summary = below.help.split("\n\n")[0]
        assert "".join([word, *summary.split()]) in "".join(shown.split())


def test_help_puts_the_common_flags_first(wack):
    sections = dict(re.findall(r"^(\w.*):\n((?: .*\n)+)", wack("probe-sweep", "--help").output, re.MULTILINE))
    flags = {title: re.findall(r"^  (--[\w-]+)", text, re.MULTILINE) for title, text in sections.items()}
    assert next(iter(flags.values()))[:2] == ["--model", "--questions"]
    assert "--out" in flags["Common options"]
    assert "--solver" in flags["Probes"]  # no list names it: its stage in RunConfig places it
    assert max(map(len, flags.values())) <= 10


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The text of each page of the built manual, by its path."""
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in folder.rglob("*.html")}


def test_the_reference_has_every_public_name_and_command(site):
    for package in ("wack_lens", "probes", "experiments", "taxonomy"):
        shown = re.findall(rf'<h\d id="{package}\.(\w+)"', site[f"reference/api/{package}.html"])
        assert sorted(shown) == sorted(importlib.import_module(package).__all__)
    for words, _ in COMMANDS:
        assert f'id="{"-".join(("wack-lens", *words))}"' in site["reference/commands.html"]


def test_the_site_loads_nothing_from_other_hosts(site):
    for path, text in site.items():
        assert not re.findall(r'<(?:script|link|img)[^>]*="(?:https?:)?//[^>]*>', text), path


def test_the_readmes_links_lead_somewhere(site):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", README.read_text(encoding="utf-8")):
        assert (ROOT / path).is_file(), path
        if anchor:
            assert f'id="{anchor}"' in site[path.removeprefix("docs/").replace(".md", ".html")], anchor
