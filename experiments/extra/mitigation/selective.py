"""Risk against coverage on held-out questions, for the detector and for what it competes with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from jaxtyping import Float

from experiments.guard.detectors import make_detector, observe
from experiments.guard.reliability import AFTER, ERROR_RATES, LOGPROB, Estimate, Signals, estimate, signals_of
from experiments.guard.rows import PLAIN, RunRows
from probes.guard.detection.scorer import POOLED
from probes.guard.routing import Outcomes, choose_threshold
from probes.stats import interval
from probes.sweeps.added_value import JOINT, control_scores
from probes.sweeps.controls import row_controls
from probes.sweeps.tasks import TooFewRows
from wack_lens.labels.answers import sample_rows
from wack_lens.labels.rows import LabelRow
from wack_lens.matching import normalise

AGREEMENT = "agreement of five samples"
SURFACE, ALL_CONTROLS = "relation and text together", "relation, text and confidence together"
DRAWS = 200


def tested_signals(rows: RunRows, setting: str, size: int) -> tuple[list[str], np.ndarray, Signals]:
    """Returns the ids of some test questions, whether each is answered rightly, and signals of that.

    The questions are asked under `setting`, and so are those on which the controls are trained.
    """
    run = rows.run

    def measure() -> list:
        sides = [observe(run, rows.asked(rows.sample(side, size), setting)) for side in rows.sides]
        training, validation, tested = ([seen.row for seen in side] for side in sides)
        signals = signals_of(make_detector(rows), sides[-1], POOLED if setting == PLAIN else setting)
        signals |= control_signals(training, validation, tested, run.seed)
        job = partial(sample_rows, protocol=replace(run.protocol, n_samples=5), seed=run.seed + 1)
        answers = [list(map(normalise, row.knowledge)) for row in run.workers().each(job, tested)]
        signals[AGREEMENT] = np.array([samples.count(greedy) for greedy, *samples in answers])
        listed = {name: trust.tolist() for name, trust in signals.items()}
        return [[row.id for row in tested], [seen.right for seen in sides[-1]], listed]

    ids, right, signals = run.cached("abstaining", [setting, size], measure)
    return ids, np.array(right), {name: np.array(trust) for name, trust in signals.items()}


def control_signals(
    training: Sequence[LabelRow], validation: Sequence[LabelRow], tested: Sequence[LabelRow], seed: int
) -> Signals:
    """Returns what the sweep's controls make of the answered `tested` rows, without the model's state."""
    rows = [*training, *validation, *tested]
    y, groups = np.array([row.verdict == "right" for row in rows], dtype=int), [row.id for row in rows]
    is_tested, blocks = np.arange(len(rows)) >= len(rows) - len(tested), row_controls(rows, "post", None)

    def scores(*names: str) -> Mapping[str, Float[np.ndarray, "row class"]]:
        chosen = {name: blocks[name] for name in names if name in blocks}
        return control_scores(chosen, y, groups, is_tested, seed)

    try:
        surface = scores("relation", "text")
    except TooFewRows:
        return {}
    found = {SURFACE if name == JOINT else name: said for name, said in surface.items()}
    found[ALL_CONTROLS] = scores("relation", "text", "confidence")[JOINT]
    return {name: said[:, 1] - said[:, 0] for name, said in found.items()}


def router_estimates(signals: Signals, right: np.ndarray, seed: int) -> Iterator[Estimate]:
    """Yields the share that the router answers at each error rate, and the share of those that is wrong.

    In each of many draws, a sixth of the rows orders the thresholds, half test them, and a third is asked.
    The interval is that of the draws, and so says what a single calibration can do.
    """
    generator, cuts = np.random.default_rng(abs(seed)), [len(right) // 6, 2 * len(right) // 3]
    draws = [np.split(generator.permutation(len(right)), cuts) for _ in range(DRAWS)]
    for name, rate in product((AFTER, LOGPROB), ERROR_RATES):
        outcomes, counts, n_asked = Outcomes(signals[name], ~right), [], len(right) - cuts[1]
        for first, second, asked in draws:
            counts.append(outcomes[asked].counts(choose_threshold(outcomes[first], outcomes[second], rate)))
        errors, answers = np.hstack(counts)
        coverage, risks = answers / max(1, n_asked), errors[answers > 0] / answers[answers > 0]
        yield estimate(name, f"answered at {rate:.0%} errors", coverage.mean(), interval(coverage), n_asked)
        if len(risks):
            risk = errors.sum() / answers.sum()
            yield estimate(name, f"wrong at {rate:.0%} errors", risk, interval(risks), n_asked)
