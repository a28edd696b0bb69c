"""Probing: 96 hook points and 3 seeds on 3,000 × 4,096 with three classes."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.svm import LinearSVC
from torch import Tensor

from benchmarks.timing import Line, race, speed_up
from probes.fitting.linear import Fitter, Problem, unit_rows
from probes.splits import split_groups
from wack_lens import Protocol, Question, collect_cache, load_model
from wack_lens.models.devices import choose_device

ROWS, WIDTH, HOOK_POINTS, LAYERS = 3000, 4096, 96, 4


def real_activations(questions: Sequence[Question]) -> tuple[list[Tensor], np.ndarray]:
    """gpt2 is too narrow, so a hook point is one layer's residual, MLP neurons and attention side by side.

    The classes are thirds by the gold's length: like the WACK labels, only partly predictable.
    """
    chosen = sorted(questions, key=lambda question: len(question.question))[:ROWS]
    y = (
        np.argsort(np.argsort([len(question.answers[0]) for question in chosen], kind="stable"))
        * 3
        // len(chosen)
    )
    hooks = ("resid_post", "mlp.hook_post", "attn_out")
    with collect_cache(
        load_model("gpt2"), [q.question for q in chosen], hooks=hooks, layers=range(LAYERS)
    ) as store:
        return [
            torch.cat([store[hook, n] for hook in hooks], 1)[:, :WIDTH].contiguous() for n in range(LAYERS)
        ], y


def run(questions: Sequence[Question], repeats: int) -> Iterator[Line]:
    states, y = real_activations(questions)
    ids = list(map(str, range(len(y))))
    splits = [split_groups(ids, Protocol.paper(), seed) for seed in range(3)]
    problems = [Problem(split.train, y[split.train], 3) for split in splits]
    device = choose_device(None)
    accuracy: dict[str, list[float]] = {}

    def ours() -> None:
        accuracy["ours"] = []
        for layer in islice(cycle(states), HOOK_POINTS):
            rows = unit_rows(layer.to(device))
            for fit, split in zip(Fitter()(rows, problems), splits, strict=True):
                accuracy["ours"].append((fit.scores(rows).argmax(1).cpu().numpy() == y)[split.test].mean())

    def fit_one(rows: np.ndarray, train: np.ndarray, test: np.ndarray) -> float:
        return LinearSVC().fit(rows[train], y[train]).score(rows[test], y[test])

    def theirs() -> None:
        scaled = (unit_rows(layer).numpy() for layer in states)
        jobs = (delayed(fit_one)(rows, split.train, split.test) for rows in scaled for split in splits)
        accuracy["theirs"] = Parallel(n_jobs=-1, prefer="threads")(jobs)  # liblinear releases the GIL

    rates = race({"ours": (ours, HOOK_POINTS), "theirs": (theirs, len(states))}, repeats)
    yield speed_up("probe", "hook points", "`LinearSVC` on all cores", rates["ours"], rates["theirs"])
    mine, reference = np.array(accuracy["ours"][: len(accuracy["theirs"])]), np.array(accuracy["theirs"])
    gap = f"at most {100 * np.abs(mine - reference).max():.2f} points apart"
    yield Line("probe", "accuracy", "`LinearSVC`", f"{mine.mean():.2%}", f"{reference.mean():.2%}", gap)
