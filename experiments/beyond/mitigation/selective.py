"""Risk against coverage on held-out questions, for the detector and for what it competes with."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from experiments.answering.trials import column
from probes.acting.routing import choose_thresholds
from probes.stats import interval, resample_weights, share

ERROR_RATES = (0.1, 0.2, 0.3, 0.5)
BEFORE, AGREEMENT = "detector before the answer", "agreement of five samples"


def signals(tested: pd.DataFrame) -> dict[str, tuple[np.ndarray, float]]:
    """Each way's trust in an answer, and the forward passes that it needs before it can abstain."""
    answer = float(tested["passes"].mean())
    return {
        BEFORE: (column(tested, "pre")[:, 0], 1.0),
        "detector after the answer": (column(tested, "post")[:, 0], answer),
        "the model's confidence": (column(tested, "logprob"), answer),
        AGREEMENT: (column(tested, "agreeing"), answer + float(tested["sample_passes"].mean())),
    }


def risk_curve(
    trust: Float[np.ndarray, " row"], wrong: Bool[np.ndarray, " row"]
) -> tuple[np.ndarray, np.ndarray]:
    """Coverage and risk at each distinct threshold."""
    answered = trust >= np.unique(trust)[::-1, None]
    return answered.mean(1), (answered & wrong).sum(1) / answered.sum(1)


def signal_records(tested: pd.DataFrame, seed: int) -> Iterator[dict[str, Any]]:
    """The AUROC for "will be wrong", and its paired lead over the samples' agreement."""
    wrong, ways = column(tested, "wrong")[:, 0], signals(tested)
    weights = np.vstack([np.ones(len(wrong)), resample_weights(list(tested["id"]), seed)])
    areas = {}
    for name, (trust, _) in ways.items():
        wins = (np.sign(trust[~wrong] - trust[wrong][:, None]) + 1) / 2
        bad, good = weights[:, wrong], weights[:, ~wrong]
        with np.errstate(invalid="ignore"):
            areas[name] = (bad @ wins * good).sum(1) / (bad.sum(1) * good.sum(1))
    for name, (_, passes) in ways.items():
        for measure, own in (("auroc", areas[name]), ("auroc lead", areas[name] - areas[AGREEMENT])):
            low, high = interval(own[1:])
            yield {"method": name, "measure": measure, "share": own[0], "share_low": low, "share_high": high}
        yield {"method": name, "measure": "forward passes", "share": passes}


def router_records(
    validation: pd.DataFrame, tested: pd.DataFrame, probe: str, variant: int, steers: bool
) -> Iterator[dict[str, Any]]:
    """What the thresholds from the validation rows do on the test rows, at each accepted error rate."""

    def parts(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        wrong = np.array([(own[0], own[variant]) for own in table["wrong"]])
        return column(table, probe), wrong[:, 0], wrong[:, 1]

    chances, wrong, if_steered = parts(validation)
    for rate in ERROR_RATES:
        limits = choose_thresholds(chances, wrong, if_steered if steers else None, rate)
        errors, answers = limits.outcome(*parts(tested))
        steered = int(limits.masks(column(tested, probe))[1].sum())
        counts = {
            "risk": (errors, answers),
            "coverage": (answers, len(tested)),
            "steered": (steered, len(tested)),
        }
        for measure, own in counts.items():
            yield {"method": f"router at {rate:.0%}", "measure": measure, **share(*own)}
