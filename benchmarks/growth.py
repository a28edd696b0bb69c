"""Time and peak memory at 3,000 and 30,000 prompts, each in a fresh process."""

import json
import random
import resource
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import Line, seconds
from probes import sweep
from tests.toys import COLOURS, save_colour_model, save_colour_questions, write_store
from wack_lens import Question, Store, collect_cache, diagnose, label, load_model, load_questions

SIZES = (3000, 30_000)


def _peak_megabytes() -> float:
    if sys.platform == "linux":  # ru_maxrss would start from the parent's peak
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _collect(texts: list[str], size: int) -> tuple[float, float]:
    """gpt2's first layer, with its neurons: 21 kB a prompt, so that a leak would show."""
    model, hooks = load_model("gpt2"), ("resid_post", "mlp_out", "attn_out", "mlp.hook_post")
    prompts = (f"{number}. {texts[number % len(texts)][:24]}" for number in range(size))
    return seconds(lambda: collect_cache(model, prompts, hooks=hooks, layers=[0]).close()), _peak_megabytes()


def _label(_: list[str], size: int) -> tuple[float, float]:
    """A toy model, so that what grows is our bookkeeping."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        save_colour_model(folder / "toy")
        save_colour_questions(folder / "questions.jsonl", size)
        model, questions = load_model(folder / "toy"), load_questions(folder / "questions.jsonl")
        return seconds(
            lambda: label(model, questions, "bad_shots", path=folder / "labels.jsonl")
        ), _peak_megabytes()


def _diagnose(_: list[str], size: int) -> tuple[float, float]:
    """A toy model again, on a tenth as many rows. Each has twelve passages, and most a wrong answer."""
    with TemporaryDirectory() as name:
        folder, draw = Path(name), random.Random(0)
        save_colour_model(folder / "toy")
        with (folder / "log.jsonl").open("w") as file:
            for number in range(size // 10):
                passages = [f"Number {draw.randrange(10**6)} is {draw.choice(COLOURS)}." for _ in range(12)]
                listed = "".join(f"[{at}] {text}\n" for at, text in enumerate(passages, 1))
                prompt = f"{listed}\nquestion: Which colour does number {number} have?\nanswer:"
                print(json.dumps({"prompt": prompt, "golds": [draw.choice(COLOURS)]}), file=file)
        model = load_model(folder / "toy")
        return seconds(lambda: diagnose(model, folder / "log.jsonl", out=folder)), _peak_megabytes()


def _sweep(path: Path) -> tuple[float, float]:
    """The peak before and after a whole sweep."""
    with Store.open(path) as store:
        before = _peak_megabytes()
        sweep(store, np.arange(len(store)) % 3, reader=None)
        return before, _peak_megabytes()


def _sweep_line() -> Line:
    states = np.random.default_rng(0).standard_normal((3000, 1, 1024), dtype=np.float32)
    with TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        path, hooks = (
            Path(name, "store.h5"),
            {f"blocks.{layer}.hook_resid_post": states for layer in range(96)},
        )
        write_store(path, hooks, list(map(str, range(len(states))))).close()
        before, after = pool.submit(_sweep, path).result()
        size = path.stat().st_size / 1e6
    sizes = f"+{after - before:.0f} MB", f"{size:.0f} MB"
    return Line(
        "probe", "96 hook points", "the store's size: memory", *sizes, f"{(after - before) / size:.0%}"
    )


def run(questions: Sequence[Question]) -> Iterator[Line]:
    texts = [question.question for question in questions]
    stages = [("collect", "gpt2, first layer", _collect), ("label", "toy model", _label)]
    for stage, case, work in [*stages, ("diagnose", "toy model, a tenth of the rows", _diagnose)]:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            (short, low), (long, high) = pool.map(work, [texts] * 2, SIZES)
        yield Line(
            stage,
            case,
            "30,000 against 3,000: time",
            f"{long:.0f} s",
            f"{short:.1f} s",
            f"{long / short:.1f}×",
        )
        yield Line(
            stage,
            case,
            "30,000 against 3,000: memory",
            f"{high:.0f} MB",
            f"{low:.0f} MB",
            f"{high / low - 1:+.0%}",
        )
    yield _sweep_line()
