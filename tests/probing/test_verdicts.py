"""Claims are rare where there is nothing to find, and common where there is. `--sweeps 200` measures it."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from probes import Results, sweep, sweep_labels
from probes.stats import binary_auroc, holm, resample_weights, sign_flip_p
from tests.toys import row, write_store
from wack_lens import Labels

ROWS, LAYERS, WIDTH = 300, 8, 16
TOPICS = ["rivers", "music", "metals", "kings", "birds", "chess"]


def world(kind, seed):
    """States, labels and texts. Where the text carries the label, the state reflects the text."""
    rng = np.random.default_rng(seed)
    topic, length = rng.integers(len(TOPICS), size=ROWS), rng.integers(3, 13, size=ROWS)
    names = ["".join(rng.choice(list("abcdefghijklmnop"), size)).title() for size in length]
    texts = [f"What does {name} know of {TOPICS[at]}?" for name, at in zip(names, topic, strict=True)]
    states = rng.normal(size=(ROWS, LAYERS, WIDTH))
    states[:, 3:, :6] += 3 * np.eye(6)[topic][:, None]
    states[:, 3:, 6] += (length[:, None] - 7.5) / 2
    from_text = length > 7 if seed % 2 else topic % 2 == 1
    y = rng.random(ROWS) < 0.5 if kind == "noise" else from_text ^ (rng.random(ROWS) < 0.2)
    if kind == "planted":
        states[:, 5, 7] += 1.5 * y
    return states, y, texts


@pytest.mark.parametrize("protocol", ["default", "paper"])
@pytest.mark.parametrize("kind", ["noise", "text", "planted"])
def test_how_often_a_sweep_claims_something(kind, protocol, request):
    count, claims, strays = request.config.getoption("--sweeps"), 0, 0
    for seed in range(count):
        states, y, texts = world(kind, seed)
        results = sweep(states, y, texts=texts, reader=None, protocol=protocol, seed=seed)
        [best] = results.best().to_dict("records")
        assert best["significant"] == ("beats" in best["verdict"]) == (best["p_value"] < 0.05)
        claims += best["significant"]
        shuffled = results.curves().set_index("hook").loc["control:shuffled"]
        strays += not shuffled["low"] <= 0.5 <= shuffled["high"]
    print(f"{kind}, {protocol}: {claims} claims and {strays} stray shuffled controls in {count}")
    if kind == "planted":
        assert claims >= binom.ppf(0.025, count, 0.9)
    else:
        assert claims <= binom.ppf(0.975, count, 0.05)
    assert strays <= binom.ppf(0.975, count, 0.05)


def test_how_often_a_run_claims_what_its_relations_shots_text_and_surprisal_explain(request, tmp_path):
    """A claim is any of a run's six verdicts. The classes are uneven, so the weights are far from even."""
    count, claims, main_claims = request.config.getoption("--sweeps"), 0, 0
    for seed in range(count):
        states, _, texts = world("noise", seed)
        rng, rows = np.random.default_rng([seed, 1]), []
        familiar = rng.normal(size=ROWS)
        states[:, 3:, 7] += 2 * familiar[:, None]
        for number, text in enumerate(texts):
            name, topic, shots = text.split()[2], text.split()[-1][:-1], int(rng.integers(8))
            states[number, 3:, 8 + shots] += 3
            log_odds = (len(name) - 7.5) / 2 + (TOPICS.index(topic) - 2.5) / 2 + (shots - 3.5) / 4
            label = "hk_plus" if log_odds + rng.logistic() > 0 else "correct"
            is_known = 1.5 * familiar[number] + TOPICS.index(topic) / 3 + rng.logistic() > 0
            fields = {"question": text, "prompt": text, "question_span": (0, len(text)), "subject": name}
            rows.append(
                row(number, label if is_known else "hk_minus", relation=topic, shots=(shots,), **fields)
            )
        ids = [line.id for line in rows]
        named = {
            f"blocks.{layer}.hook_mlp_out": states[:, layer : layer + 2] for layer in range(0, LAYERS, 2)
        }
        with write_store(tmp_path / f"{seed}.h5", named, ids, ("subject", "pre")) as store:
            lengths = {"subject_tokens": 2, "question_tokens": 7}
            store.surprisal = pd.DataFrame(
                {"subject_logprob": familiar, "question_logprob": -9.0} | lengths, ids
            )
            best = sweep_labels(Labels(rows), {"typos": store}, reader=None, seed=seed).best()
        assert len(best) == 6
        claims += best["significant"].any()
        main_claims += best.query("main")["significant"].any()
    print(f"a run: {claims} claims, {main_claims} of them main, in {count}")
    assert claims <= binom.ppf(0.975, count, 0.05)


def test_controls_that_explain_a_probe_only_together():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 900))
    states = np.c_[first + second, np.full(900, 3), rng.normal(size=(900, 4))]
    y = first + second + rng.normal(size=900) > 0
    one, both = (
        sweep(states, y, confounds=pd.DataFrame(columns)).best().loc[0]
        for columns in ({"first": first}, {"first": first, "second": second})
    )
    assert (one["significant"], both["significant"]) == (True, False)
    assert one["added_value"] > 0.05 > abs(both["added_value"])


def test_verdicts_are_corrected_for_their_number():
    states, y, texts = world("planted", 0)
    results = sweep(states, y, texts=texts, reader=None)
    others = [Results(results.table.assign(task=f"task {number}")) for number in range(4)]
    assert Results.join(others).best()["p_value"].tolist() == pytest.approx(
        [4 * results.best().loc[0, "p_value"]] * 4
    )
    assert holm([0.04, np.nan, 0.01, 0.03]).tolist() == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)


def test_the_sign_flip_test_counts_a_question_once():
    assert sign_flip_p(np.ones(5), list("abcde"), 0) == pytest.approx(2**-5, abs=0.01)
    assert sign_flip_p(np.ones(50), list("ab") * 25, 0) == pytest.approx(0.25, abs=0.03)
    assert 2**-40 < sign_flip_p(np.ones(40), list(map(str, range(40))), 0) < 1e-8


def test_the_weighted_auroc_is_scikit_learns():
    rng = np.random.default_rng(0)
    scores, y = rng.integers(5, size=60), rng.random(60) < 0.4
    weights = resample_weights(list(map(str, range(60))), 0)[:5]
    expected = [roc_auc_score(y, scores, sample_weight=drawn) for drawn in weights]
    assert binary_auroc(scores, y, weights).tolist() == pytest.approx(expected)
