"""Whole commands, start-up included, against a checkout of an earlier release."""

import os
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
        command = [sys.executable, "cli.py", *words, "--out", out]
        own_code = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        subprocess.run(command, cwd=checkout, env=own_code, check=True, capture_output=True)


def run(checkout: Path, source: str, size: int, repeats: int) -> Iterator[Line]:
    """As near the release's work as options go: its questions have one wording each, and it had no reader."""
    paper = ["label", "--protocol", "paper", "--questions", source, "--limit", str(size)]
    sweep = ["probe-sweep", "--limit", str(size)]
    same = ["--questions", "builtin-1", "--reader", "none"]
    commands = {
        f"`label --protocol paper`, {size:,} questions": (paper, paper),
        f"`probe-sweep`, {size:,} questions": ([*sweep, *same], sweep),
    }
    for case, (new, old) in commands.items():
        rates = race(
            {"new": (partial(_command, ROOT, *new), 1), "old": (partial(_command, checkout, *old), 1)},
            repeats,
        )
        times = (f"{1 / np.median(rates[side]):.0f} s" for side in ("new", "old"))
        yield Line("command", case, "the release", *times, spread(rates["new"] / rates["old"], ".2f"))
