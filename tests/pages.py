"""Runs the code on a page of the docs, with toys in place of its models and questions."""

import re
import shutil
from pathlib import Path

from wack_lens import load_questions

ROOT = Path(__file__).parents[1]
MODELS = [f"HuggingFaceTB/SmolLM2-{size}{kind}" for size in ("135M", "360M") for kind in ("", "-Instruct")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_blocks(page, names=None, swap=("", "")):
    """Runs a page's Python blocks in order, with one text swapped for another. Returns their variables."""
    names = dict(names or {})
    for block in blocks(page, "python"):
        exec(block.replace(*swap), names)
    return names


def stand_in_for_models(toy_folder, *further_names):
    """Copies the toy into the current folder under each model's name, since a folder wins over the Hub."""
    for name in (*MODELS, *further_names):
        shutil.copytree(toy_folder, name)


def stand_in_for_questions(toy_questions, monkeypatch):
    """Makes the built-in questions those that the toy can answer."""
    questions = load_questions(toy_questions)
    monkeypatch.setattr("wack_lens.questions.builtin.builtin_questions", lambda: questions)
