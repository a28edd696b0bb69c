from dataclasses import astuple

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from experiments.guard.reliability import LOGPROB, auroc_estimates, calibration_error
from probes.guard.repair.trials import Trial
from probes.guard.routing import CONFIDENCE, Outcomes, choose_threshold

GRID = np.linspace(0, 1, 2001)
# The chance of a wrong answer at each trust, which is uniform.
WORLDS = {
    "calibrated": lambda trust, rate: 1 - trust,
    "overconfident": lambda trust, rate: expit(3 - 5.5 * trust),
    "wrong when surest": lambda trust, rate: np.where(trust > 0.93, 0.6, 0.5 * (1 - trust)),
    "just too risky everywhere": lambda trust, rate: np.full(len(trust), rate + 0.005),
}


def drawn(world, rate, size, generator):
    trust = generator.random(size)
    return Outcomes(trust, generator.random(size) < WORLDS[world](trust, rate))


def true_risk(world, rate, threshold):
    answered = GRID[threshold <= GRID]
    return WORLDS[world](answered, rate).mean() if len(answered) else 0.0


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("rate", [0.1, 0.2, 0.4])
@pytest.mark.parametrize("size", [130, 450])
def test_the_true_risk_passes_the_accepted_one_in_at_most_a_tenth_of_the_draws(world, rate, size):
    generator, draws = np.random.default_rng(0), 300
    thresholds = [
        choose_threshold(drawn(world, rate, size // 2, generator), drawn(world, rate, size, generator), rate)
        for _ in range(draws)
    ]
    failures = sum(true_risk(world, rate, threshold) > rate for threshold in thresholds)
    assert failures <= binom.ppf(0.99, draws, 1 - CONFIDENCE)
    if (world, size) == (
        "calibrated",
        450,
    ) and rate > 0.1:  # and not by abstaining: at best it could answer 2 × rate
        assert np.mean(1 - np.clip(thresholds, 0, 1)) > 0.75 * rate


def test_an_unreachable_rate_always_abstains_and_a_rate_of_1_never():
    outcomes = drawn("calibrated", 0, 50, np.random.default_rng(0))
    assert choose_threshold(outcomes, outcomes, 0.001) == np.inf
    assert choose_threshold(outcomes, outcomes, 1) == -np.inf


def test_a_gate_keeps_the_plain_answer_where_the_detector_is_quiet():
    unedited, edited, before, after = np.array([[0, 0, 1, 1], [1, 1, 0, 1], [1, 0, 0, 0], [1, 1, 0, 1]], bool)
    everywhere = np.ones(4, dtype=bool)
    gates = {None: everywhere, "pre": before, "post": after}
    trial = Trial(np.array(list("abcd")), everywhere, unedited, edited[:, None], gates)
    assert [trial.gains(gate).sum() for gate in gates] == [1 - 0.5, 0.5 - 0, 1 - 0]


def test_aurocs_are_scikit_learns():
    trust, wrong = astuple(drawn("calibrated", 0, 200, np.random.default_rng(0)))
    signals = {"rounded": trust.round(1), LOGPROB: trust[::-1]}
    found = {
        (record["method"], record["measure"]): record["value"]
        for record in auroc_estimates(signals, ~wrong, list(map(str, range(200))), 0)
    }
    rounded, other = (roc_auc_score(~wrong, values) for values in signals.values())
    assert found == pytest.approx(
        {("rounded", "AUROC"): rounded, ("rounded", "AUROC lead"): rounded - other, (LOGPROB, "AUROC"): other}
    )


def test_the_calibration_error_is_the_mean_gap_within_bins():
    trust, right = np.array([0.95, 0.95, 0.15, 0.15]), np.array([True, False, False, False])
    assert calibration_error(trust, right) == pytest.approx((0.45 + 0.15) / 2)
