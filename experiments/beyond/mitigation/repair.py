"""What steering repairs and breaks on held-out questions, beside its controls."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments.answering.attempts import text_losses
from experiments.answering.trials import GATES, Trials, fingerprint, outcomes
from experiments.runs.cache import cached
from experiments.studies.generic_set import generic_examples
from experiments.studies.study import Study
from probes.acting.directions import direction, like
from probes.acting.sides import on_side
from probes.acting.steering import Steering
from probes.stats import interval, resample_weights, share
from wack_lens.labels.rows import LabelRow

MEASURES = {"hk_plus": "repaired", "correct": "broken", "hk_minus": "changed"}
CEILING = "misleading context dropped"


def repair_records(study: Study, trials: Trials, setting: str) -> Iterator[dict[str, Any]]:
    """A record for each method and measure. The random control is the mean of several directions."""
    run, chosen = trials.run, trials.steering(setting)
    variants = [chosen, *trials.randoms(chosen)]
    methods = {"none": [0], "steering": [1], "random direction": list(range(2, 1 + len(variants)))}
    known = [trials.ask_known(setting, "test", variants)]
    if study.generator is not None:
        rows, store = generic_examples(study, run, setting)
        training = on_side(rows, "train", run.seed)
        variants.append(
            like(chosen, [direction(store, name, training, "post") for name in chosen.directions])
        )
        methods["generic direction"] = [len(variants)]
        known.append(trials.ask_known(setting, "test", variants[-1:]))
    unknown = trials.ask(trials.rows(setting, "test", ["hk_minus"]), variants, trials.gates(setting))

    for gate, how in GATES.items():
        wrong = np.hstack([outcomes(own, gate)[:, bool(at) :] for at, own in enumerate(known)])
        flips = {
            "repaired": ~wrong[known[0]["label"] == "hk_plus"],
            "broken": wrong[known[0]["label"] == "correct"],
            "changed": outcomes(unknown, gate, "changed") if len(unknown) else wrong[:0],
        }
        for method, columns in list(methods.items())[bool(gate) :]:
            for measure, own in flips.items():
                hits = own[:, columns].sum() / len(columns)
                found = share(round(hits), len(own)) | ({"share": hits / len(own)} if len(own) else {})
                yield {"method": method + how, "measure": measure, **found}
    for label in ("hk_plus", "correct"):
        again = [_without_context(trials, row) for row in trials.rows(setting, "test", [label])]
        yield {
            "method": CEILING,
            "measure": MEASURES[label],
            **share(sum(own != label for own in again), len(again)),
        }

    everyone = [Steering({}), *variants]
    losses, tokens = np.array(
        cached(
            run, "text", list(map(fingerprint, everyone)), lambda: run.workers().call(text_losses, everyone)
        )
    ).T
    weights = resample_weights(list(map(str, range(len(losses)))), run.seed)
    for method, columns in methods.items():
        own, count = losses[:, columns].mean(1), tokens[:, 0]
        low, high = interval(np.exp(weights @ own / (weights @ count)))
        value = np.exp(own.sum() / count.sum())
        yield {
            "method": method,
            "measure": "perplexity",
            "share": value,
            "share_low": low,
            "share_high": high,
        }


def _without_context(trials: Trials, row: LabelRow) -> str:
    """The label behind other good shots. Behind its own, a known question is correct by definition."""
    return trials.neutral[row.id].label if row.id in trials.neutral else "correct"
