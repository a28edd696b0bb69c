"""The progress bar that every stage shows."""

import sys

from tqdm.auto import tqdm


def bar(stage: str, total: int | None, unit: str, show: bool, done: int = 0) -> tqdm:
    """Returns a stage's progress bar, of which an earlier call has finished `done` units."""
    pause = 0.2 if sys.stderr.isatty() else 20  # a log file keeps every refresh
    return tqdm(desc=stage, total=total, initial=done, unit=f" {unit}", disable=not show, mininterval=pause)


def skip(shown: tqdm, count: int) -> None:
    """Counts work that an earlier call did, without letting it into the rate and the time left."""
    if not shown.disable:
        shown.n += count
        shown.initial += count
        shown.last_print_n += count
