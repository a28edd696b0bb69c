"""Risk against coverage on held-out questions, for the detector and for what it competes with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.guard.detector_rows import PLAIN, RunRows
from experiments.guard.detectors import SOURCE, examiner_of
from experiments.guard.reliability import (
    AFTER,
    ERROR_RATES,
    LOGPROB,
    Record,
    Right,
    Trust,
    record,
    signals_of,
)
from experiments.runs.cache import cached
from probes.guard.detection.files import DetectorFile
from probes.guard.detection.training import POOLED
from probes.guard.routing import Outcomes, choose_threshold
from probes.splits import Split
from probes.sweeps.controls import row_controls
from probes.sweeps.evidence import JOINT, Scored, weigh
from probes.sweeps.tasks import Rows, Task
from wack_lens.labels.answers import sample_rows
from wack_lens.labels.rows import LabelRow
from wack_lens.matching import normalise

AGREEMENT = "agreement of five samples"
SURFACE, ALL_CONTROLS = "relation and text together", "relation, text and confidence together"
DRAWS = 200


def tested_signals(rows: RunRows, detector: DetectorFile, way: str, size: int) -> dict[str, Any]:
    """On test questions of every label, asked in one `way`: ids, whether each is `right`, and `signals`.

    The controls are trained on questions that are asked in the same way.
    """
    run = rows.run

    def measure() -> dict[str, Any]:
        sides = [rows.asked(rows.sample(ids, size), way) for ids in rows.sides]
        examiner = examiner_of(run, detector.hook_names(POOLED if way == PLAIN else way))
        (training, _), (validation, _), (tested, examples) = (
            examiner.examples(side, SOURCE) for side in sides
        )
        signals = signals_of(detector, examples, POOLED if way == PLAIN else way)
        signals |= control_signals(training, validation, tested, run.seed)
        job = partial(sample_rows, protocol=replace(run.protocol, n_samples=5), seed=run.seed + 1)
        signals[AGREEMENT] = np.array([_agreeing(row.knowledge) for row in run.workers().each(job, tested)])
        return {
            "ids": [row.id for row in tested],
            "right": [example.right for example in examples],
            "signals": {name: trust.tolist() for name, trust in signals.items()},
        }

    found = cached(run, "signals", [detector.inputs, way, size], measure)
    signals = {name: np.array(trust) for name, trust in found["signals"].items()}
    return {"ids": found["ids"], "right": np.array(found["right"]), "signals": signals}


def _agreeing(answers: Sequence[str]) -> float:
    greedy, *samples = map(normalise, answers)
    return float(samples.count(greedy))


def control_signals(
    training: Sequence[LabelRow], validation: Sequence[LabelRow], tested: Sequence[LabelRow], seed: int
) -> dict[str, Trust]:
    """What the sweep's controls make of the answered `tested` rows, without the model's state."""
    rows = [*training, *validation, *tested]
    y, groups = np.array([row.verdict == "right" for row in rows], dtype=int), [row.id for row in rows]
    split = Split(seed, *np.split(np.arange(len(rows)), np.cumsum([len(training), len(validation)])))
    if min(np.bincount(y[side], minlength=2).min() for side in (split.train, split.validation)) < 2:
        return {}
    blocks = row_controls(rows, "post", None)
    no_probe = Scored(np.zeros((len(rows), 2)), np.zeros((len(training), 2)))

    def scores(*names: str) -> Mapping[str, Float[np.ndarray, "row class"]]:
        chosen = {name: blocks[name] for name in names if name in blocks}
        target = Rows(None, "post", np.arange(len(rows)), y, groups, [""] * len(rows), lambda: chosen)  # type: ignore[arg-type]
        return weigh(Task("", "", ("wrong", "right"), target, target, [split]), [no_probe])[0].controls

    found = {SURFACE if name == JOINT else name: value for name, value in scores("relation", "text").items()}
    found[ALL_CONTROLS] = scores("relation", "text", "confidence")[JOINT]
    return {name: (value[:, 1] - value[:, 0])[split.test] for name, value in found.items()}


def risk_curve(trust: Trust, right: Right) -> tuple[np.ndarray, np.ndarray]:
    """Coverage and risk at each distinct threshold."""
    errors, answers = Outcomes(trust, ~right).counts(np.unique(trust)[::-1])
    return answers / len(trust), errors / answers


def router_records(signals: Mapping[str, Trust], right: Right, seed: int) -> Iterator[Record]:
    """Over many draws of the rows: a sixth orders the candidates, half tests them, and a third is asked.

    The interval is that of the draws, and so says what one calibration can do.
    """
    generator = np.random.default_rng(abs(seed))
    draws = [
        np.split(generator.permutation(len(right)), [len(right) // 6, 2 * len(right) // 3])
        for _ in range(DRAWS)
    ]
    for name in (AFTER, LOGPROB):
        outcomes = Outcomes(signals[name], ~right)
        for rate in ERROR_RATES:
            errors, answers = np.hstack(
                [
                    outcomes.at(asked).counts(
                        np.array([choose_threshold(outcomes.at(first), outcomes.at(second), rate)])
                    )
                    for first, second, asked in draws
                ]
            )
            n_asked = len(draws[0][2])
            coverage, risks = answers / max(1, n_asked), errors[answers > 0] / answers[answers > 0]
            yield record(
                name,
                f"answered at {rate:.0%} errors",
                coverage.mean(),
                np.quantile(coverage, [0.025, 0.975]),
                n_asked,
            )
            if len(risks):
                yield record(
                    name,
                    f"wrong at {rate:.0%} errors",
                    errors.sum() / answers.sum(),
                    np.quantile(risks, [0.025, 0.975]),
                    n_asked,
                )
