"""Whole commands, start-up included, against a checkout of an earlier release.

python -m benchmarks.release CHECKOUT times the default run alone.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks.timing import HEADER, Line, spread

ROOT = Path(__file__).parents[1]


def _seconds(checkout: Path, words: Sequence[str]) -> tuple[float, float]:
    """Runs a command in a new folder. Returns the seconds that passed, and its processor's seconds."""
    with TemporaryDirectory() as out:
        command, start = [sys.executable, "cli.py", *words, "--out", out], os.times()
        own_code = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        done = subprocess.run(command, cwd=checkout, env=own_code, capture_output=True, text=True)
        end = os.times()
    if done.returncode:
        raise click.ClickException(f"{' '.join(words)} failed in {checkout}:\n{done.stderr[-2000:]}")
    user, system = end.children_user - start.children_user, end.children_system - start.children_system
    return end.elapsed - start.elapsed, user + system


def compare(checkout: Path, words: Sequence[str], repeats: int) -> Iterator[Line]:
    """Yields a line for the elapsed time and one for the CPU time. The two checkouts take turns."""
    rounds = np.array([[_seconds(side, words) for side in (ROOT, checkout)] for _ in range(repeats)])
    for clock, (new, old) in zip(("elapsed", "CPU time"), rounds.T, strict=True):
        times = (f"{np.median(side):.0f} s" for side in (new, old))
        yield Line(
            "command", f"`{' '.join(words)}`, {clock}", "the release", *times, spread(old / new, ".2f")
        )


def run(checkout: Path, source: str, size: int, repeats: int) -> Iterator[Line]:
    for words in (["label", "--protocol", "paper", "--questions", source], ["probe-sweep"]):
        yield from compare(checkout, [*words, "--limit", str(size)], repeats)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--limit", default=1500)
@click.option("--repeats", default=1)
def main(checkout: Path, limit: int, repeats: int) -> None:
    click.echo(HEADER)
    for line in compare(checkout, ["probe-sweep", "--limit", str(limit)], repeats):
        click.echo(line)


if __name__ == "__main__":
    main()
