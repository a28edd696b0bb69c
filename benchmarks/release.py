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
    commands = {
        f"`label --protocol paper`, {size:,} questions": [
            "label",
            "--protocol",
            "paper",
            "--questions",
            source,
        ],
        f"`probe-sweep`, {size:,} questions": ["probe-sweep"],
    }
    for case, words in commands.items():
        words += ["--limit", str(size)]
        rates = race(
            {"new": (partial(_command, ROOT, *words), 1), "old": (partial(_command, checkout, *words), 1)},
            repeats,
        )
        times = (f"{1 / np.median(rates[side]):.0f} s" for side in ("new", "old"))
        yield Line("command", case, "the release", *times, spread(rates["new"] / rates["old"], ".2f"))
