"""What bfloat16 changes, with logits in float32 and without, and what each path costs."""

from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

from benchmarks.timing import Line, seconds
from wack_lens import Labels, label, load_model, load_questions
from wack_lens.engine import core
from wack_lens.engine.core import Engine
from wack_lens.models.kernels import matmul
from wack_lens.workers import InProcess


def timed(engine: Engine, size: int) -> tuple[Labels, float]:
    """Built-in questions under typos, and how many are labelled in a second."""
    found: list[Labels] = []
    ask = partial(label, InProcess(engine), settings="typos", neutral=False)
    ask(load_questions(limit=4, seed=1))
    took = seconds(lambda: found.append(ask(load_questions(limit=size))))
    return found[0], size / took


def changes(exact: Labels, rounded: Labels) -> str:
    pairs = list(zip(exact, rounded, strict=True))
    labels = sum(one.label != other.label for one, other in pairs)
    answers = sum(one.knowledge[0] != other.knowledge[0] for one, other in pairs)
    return f"{labels} labels and {answers} greedy answers of {len(pairs)} differ"


def run(name: str, size: int) -> Iterator[Line]:
    case, half = name.rpartition("/")[2], load_model(name, dtype="bfloat16")
    exact, exact_rate = timed(Engine(load_model(name, dtype="float32")), size)
    for logits, head in (("float32", matmul.Head), ("bfloat16", matmul.Matmul)):
        with patch.object(matmul, "Head", head):
            rounded, rate = timed(Engine(half), size)
        rates = (f"{value:.3g}/s" for value in (rate, exact_rate))
        yield Line("bfloat16", f"{case}, {logits} logits", "float32", *rates, changes(exact, rounded))


def paths(name: str) -> Iterator[Line]:
    model = load_model(name)
    packed = timed(Engine(model), 200)[1]
    for path, size in (("padded", 100), ("unpadded", 20), ("single", 6)):
        with patch.object(core, "choose_path", lambda *_, path=path: (path, "forced")):
            rate = timed(Engine(model), size)[1]
        yield Line(
            "label", name, f"the {path} path", f"{packed:.3g}/s", f"{rate:.3g}/s", f"{packed / rate:.0f}×"
        )
