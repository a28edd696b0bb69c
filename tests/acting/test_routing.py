import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from experiments.answering.trials import gains, outcomes
from experiments.beyond.mitigation.selective import signal_records
from probes.acting.routing import choose_thresholds


def world(size, seed, cure):
    """Steering repairs an HK+ answer with probability `cure`. The detector is overconfident."""
    draw = np.random.default_rng(seed)
    true = draw.dirichlet([0.6, 0.4, 0.4], size)
    cause = (draw.random((size, 1)) > true.cumsum(1)).sum(1)
    chances = true**2 / (true**2).sum(1, keepdims=True)
    return chances, cause > 0, (cause == 2) | ((cause == 1) & (draw.random(size) > cure))


@pytest.mark.parametrize("rate", [0.1, 0.2, 0.4])
def test_the_accepted_error_rate_holds_on_held_out_rows(rate):
    results = [
        choose_thresholds(*world(400, seed, 0.9), rate).outcome(*world(600, 100 + seed, 0.9))
        for seed in range(20)
    ]
    assert sum(binomtest(*own).proportion_ci().low <= rate for own in results if own[1]) >= 18
    errors, answers = np.sum(results, axis=0)
    assert 0.6 * rate < errors / answers <= rate  # and not by abstaining on everything


def test_it_steers_only_where_that_pays():
    tested = world(1000, 1, 0.9)
    helpful, useless = (choose_thresholds(*world(2000, 0, cure), 0.15) for cure in (0.9, 0))
    plain = choose_thresholds(*world(2000, 0, 0.9)[:2], None, 0.15)
    assert helpful.outcome(*tested)[1] > 1.2 * plain.outcome(*tested)[1]
    assert plain.steer == useless.steer == np.inf


def test_an_unreachable_rate_always_abstains():
    assert choose_thresholds(*world(50, 0, 0.5), 0.001).outcome(*world(50, 1, 0.5)) == (0, 0)


def test_a_gate_keeps_the_plain_answer_where_the_detector_is_quiet():
    fired, quiet = [0.1, 0.8, 0.1], [0.8, 0.1, 0.1]
    tried = pd.DataFrame(
        {
            "label": ["hk_plus", "hk_plus", "correct", "correct"],
            "wrong": [[True, False], [True, False], [False, True], [False, False]],
            "pre": [fired, quiet, quiet, quiet],
            "post": [fired, fired, quiet, fired],
        }
    )
    assert gains(tried, outcomes(tried, None)).tolist() == [0, 1 - 0.5]
    assert gains(tried, outcomes(tried, "pre")).tolist() == [0, 0.5 - 0]
    assert gains(tried, outcomes(tried, "post")).tolist() == [0, 1 - 0]


def test_aurocs_are_scikit_learns():
    chances, wrong, _ = world(200, 0, 0)
    agreeing = np.random.default_rng(0).binomial(5, chances[:, 0])
    columns = {"id": map(str, range(200)), "pre": chances.tolist(), "post": chances[::-1].tolist()}
    tested = pd.DataFrame(columns).assign(
        wrong=wrong[:, None].tolist(), agreeing=agreeing, logprob=-chances[:, 2], passes=2, sample_passes=5
    )
    found = pd.DataFrame(signal_records(tested, 0)).pivot(index="method", columns="measure", values="share")
    for method, trust, passes in [
        ("detector before the answer", chances[:, 0], 1),
        ("detector after the answer", chances[::-1, 0], 2),
        ("the model's confidence", -chances[:, 2], 2),
        ("agreement of five samples", agreeing, 7),
    ]:
        assert found.loc[method, ["auroc", "forward passes"]].tolist() == pytest.approx(
            [roc_auc_score(wrong, -trust), passes]
        )
