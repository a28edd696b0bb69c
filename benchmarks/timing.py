"""Interleaved timing, so that a machine's slow minutes fall on every contender alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil
import torch

Contender = tuple[Callable[[], object], float]  # the work, and how many units it does


def cpu_seconds() -> float:
    """The CPU time of this process, and of any server that it has started for a peer."""
    servers = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(server.cpu_times()[:2]) for server in servers)


def seconds(work: Callable[[], object]) -> float:
    """On one thread of a CPU this is CPU time, which other processes do not add to; else, wall time."""
    is_alone = torch.get_num_threads() == 1 and not torch.cuda.is_available()
    clock = cpu_seconds if is_alone else time.perf_counter
    start = clock()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return clock() - start


def race(contenders: Mapping[str, Contender], repeats: int) -> dict[str, np.ndarray]:
    """Units a second, for each contender and repeat."""
    rounds = [[units / seconds(work) for work, units in contenders.values()] for _ in range(repeats)]
    return dict(zip(contenders, np.array(rounds).T, strict=True))


def spread(values: np.ndarray, form: str) -> str:
    return f"{np.median(values):{form}} ({values.min():{form}} to {values.max():{form}})"


@dataclass(frozen=True)
class Line:
    stage: str
    case: str
    against: str
    ours: str
    theirs: str
    result: str

    def __str__(self) -> str:
        return "| " + " | ".join(vars(self).values()) + " |"


HEADER = "| stage | case | against | ours | theirs | result: median (range) |\n" + "|---" * 6 + "|"


def speed_up(stage: str, case: str, against: str, ours: np.ndarray, theirs: np.ndarray) -> Line:
    rates = (f"{np.median(rate):.4g}/s" for rate in (ours, theirs))
    return Line(stage, case, against, *rates, spread(ours / theirs, ".2f").replace(" (", "× (", 1))


def fastest(work: Callable[[int], object], sizes: Sequence[int]) -> int:
    """Tries ever larger sizes, until one is slower than the best so far."""
    times: dict[int, float] = {}
    for size in sizes:
        try:
            times[size] = seconds(partial(work, size))
        except torch.OutOfMemoryError:
            break
        if times[size] > 1.1 * min(times.values()):
            break
    return min(times, key=times.__getitem__)
