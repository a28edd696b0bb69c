"""What the detector before the answer adds to the time of one answer, a question at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from wack_lens.labels.asking import greedy_requests

from benchmarks.labelling import one_batch
from benchmarks.timing import Line, race, spread
from probes import Probe
from probes.acting.detector import probabilities
from wack_lens import Protocol, Question
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.labels.selection import CLASSES


def run(
    name: str, model: Any, plain: Any, questions: Sequence[Question], scale: int, repeats: int
) -> Iterator[Line]:
    engine, protocol = Engine(model), Protocol()
    rows = [case.rows[0] for case in one_batch(engine, questions[:200], protocol, 5 * scale)]
    hook = engine.adapter.hook_names("resid_post", model.cfg.n_layers // 2)[0]
    probe = Probe(
        hook, "pre", CLASSES, torch.randn(3, model.cfg.d_model), torch.zeros(3)
    )  # any costs the same

    def answer(request: Request, read: list[str]) -> None:
        ((own,),) = engine.generate([request], whole_line=True, read=read)
        for states in own.states.values():
            probabilities(probe, states[None]).tolist()

    requests = greedy_requests(engine, rows, protocol)
    answer(requests[0], [hook])
    rates = [
        race({"with": (partial(answer, own, [hook]), 1), "without": (partial(answer, own, []), 1)}, repeats)
        for own in requests
    ]
    ours, theirs = (np.concatenate([own[key] for own in rates]) for key in ("with", "without"))
    both = (f"{np.median(own):.3g}/s" for own in (ours, theirs))
    yield Line("detect", name, "the answer alone", *both, spread(theirs / ours - 1, "+.1%"), "under +5%")
