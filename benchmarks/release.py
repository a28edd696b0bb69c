"""Whole commands, start-up included, against a checkout of an earlier release."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import Line, race, spread

ROOT = Path(__file__).parents[1]


def _command(checkout: Path, *words: str) -> None:
    with TemporaryDirectory() as out:
        subprocess.run(
            [sys.executable, "cli.py", *words, "--out", out], cwd=checkout, check=True, capture_output=True
        )


def run(checkout: Path, source: str, repeats: int) -> Iterator[Line]:
    """The release's built-in questions have one wording each, and it had no reader."""
    paper = ["label", "--protocol", "paper", "--questions", source, "--limit", "1000"]
    same = ["--questions", "builtin-1", "--reader", "none"]
    commands = {
        "`label --protocol paper`, 1,000 questions": (paper, paper),
        "`probe-sweep`": (["probe-sweep", *same], ["probe-sweep"]),
    }
    for case, (new, old) in commands.items():
        rates = race(
            {"new": (partial(_command, ROOT, *new), 1), "old": (partial(_command, checkout, *old), 1)},
            repeats,
        )
        times = (f"{1 / np.median(rates[side]):.0f} s" for side in ("new", "old"))
        yield Line("command", case, "the release", *times, spread(rates["new"] / rates["old"], ".2f"))
