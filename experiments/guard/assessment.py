"""Measures what a repair or a steering does to held-out questions and to ordinary text."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files

import numpy as np

from experiments.guard.reliability import Estimate, estimate, share_estimate
from experiments.guard.rows import RunRows
from probes.guard.repair.trials import Trial
from probes.splits import Side
from probes.stats import interval, resample_weights
from wack_lens.patching.answers import score_answers
from wack_lens.prompts.settings import NEUTRAL
from wack_lens.workers import Workers

PLAIN_PROMPTS = "plain prompts"  # in place of a setting
UNEDITED = "unedited"
REPAIRED, BROKEN, UNKNOWN_RIGHT = "HK+ repaired", "correct broken", "HK- right"


def rows_to_try(rows: RunRows, side: Side, settings: list[str], known: int, unknown: int) -> dict[str, list]:
    """Returns up to `known` known questions and `unknown` HK- ones, under each setting and as plain prompts.

    The plain prompts have fresh shots. Behind those of the knowledge test, every known question is right and
    every unknown one wrong by definition.
    """
    drawn = rows.asked(rows.sample(side), settings[0])
    chosen = [r for r in drawn if r.known][:known] + [r for r in drawn if r.label == "hk_minus"][:unknown]
    asked = {name: rows.asked([row.id for row in chosen], name) for name in settings}
    usable = {name: [r for r in asked[name] if r.label != "unsure" and not r.refused] for name in settings}
    return usable | {PLAIN_PROMPTS: [rows.builder.reworded(row, NEUTRAL) for row in chosen]}


def effects(trial: Trial, method: str, right: np.ndarray) -> Iterator[Estimate]:
    """Yields the shares repaired, broken and right among HK-, given which of the trial's rows are `right`.

    With a column of `right` for each of several edits, the shares are means. One without rows is left out.
    """
    right = right.mean(1) if right.ndim == 2 else right.astype(float)
    classes = {REPAIRED: trial.is_hk_plus, BROKEN: trial.is_correct, UNKNOWN_RIGHT: ~trial.is_known}
    for measure, rows in classes.items():
        hits = 1 - right if measure == BROKEN else right
        if rows.any():
            found = share_estimate(method, measure, round(hits[rows].sum()), int(rows.sum()))
            yield found | {"value": float(hits[rows].mean())}


def perplexity_ratios(workers: Workers, edits: Mapping[str, Sequence], seed: int) -> Iterator[Estimate]:
    """Yields the perplexity of ordinary text under each method's interventions, as a multiple of without.

    A text counts as the answer to its first two tokens, so a steering too edits all of it but the first.
    """
    passages = files(__package__).joinpath("ordinary.txt").read_text(encoding="utf-8").splitlines()
    texts = workers.call(lambda engine, given: engine.tokens.encode(given), passages)
    starts, rests = [tokens[:2] for tokens in texts], [tokens[2:] for tokens in texts]
    unedited = score_answers(workers, starts, rests)
    weights = np.vstack([np.ones(len(texts)), resample_weights(passages, seed)])
    for method, interventions in edits.items():
        losses = unedited - score_answers(workers, starts, rests, interventions=interventions)
        ratios = np.exp(weights @ losses / (weights @ list(map(len, rests))))
        yield estimate(method, "perplexity ratio", ratios[0], interval(ratios[1:]), len(texts))
