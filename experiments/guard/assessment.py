"""Measures what a repair or a steering does to held-out questions and to ordinary text."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.resources import files

import numpy as np

from experiments.guard.reliability import Estimate, estimate, share_estimate
from experiments.guard.rows import RunRows
from probes.guard.repair.trials import Trial
from probes.splits import Side
from probes.stats import interval, resample_weights
from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Intervention
from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.settings import NEUTRAL
from wack_lens.workers import Workers

PLAIN_PROMPTS = "plain prompts"  # in place of a setting
UNEDITED = "unedited"
REPAIRED, BROKEN, UNKNOWN_RIGHT = "HK+ repaired", "correct broken", "HK- right"


def rows_to_try(
    rows: RunRows, side: Side, settings: Sequence[str], known: int, unknown: int
) -> dict[str, list[LabelRow]]:
    """Returns up to `known` known questions and `unknown` HK- ones, under each setting and as plain prompts.

    The plain prompts have fresh shots. Behind those of the knowledge test, every known question is right and
    every unknown one wrong by definition.
    """
    drawn = rows.asked(rows.sample(side), settings[0])
    chosen = [row for row in drawn if row.known][:known] + [row for row in drawn if row.label == "hk_minus"][
        :unknown
    ]
    ids = [row.id for row in chosen]
    usable = {
        name: [r for r in rows.asked(ids, name) if r.label != "unsure" and not r.refused] for name in settings
    }
    return usable | {PLAIN_PROMPTS: [rows.builder.reworded(row, NEUTRAL) for row in chosen]}


def effects(trial: Trial, method: str, right: np.ndarray) -> Iterator[Estimate]:
    """Yields the shares repaired, broken and right among HK-, given whether each of the trial's rows is `right`.

    With a column of `right` for each of several edits, the shares are their means. One without rows is left out.
    """
    right = right.mean(1) if right.ndim == 2 else right.astype(float)
    for measure, rows, hits in (
        (REPAIRED, trial.is_hk_plus, right),
        (BROKEN, trial.is_correct, 1 - right),
        (UNKNOWN_RIGHT, ~trial.is_known, right),
    ):
        if rows.any():
            found = share_estimate(method, measure, round(hits[rows].sum()), int(rows.sum()))
            yield found | {"value": float(hits[rows].mean())}


def perplexity_ratios(
    workers: Workers, edits: Mapping[str, Sequence[Intervention]], seed: int
) -> Iterator[Estimate]:
    """Yields the perplexity of ordinary text under each method's edits, as a multiple of the unedited model's."""
    passages = files(__package__).joinpath("ordinary.txt").read_text(encoding="utf-8").splitlines()
    counts, plain, *losses = np.array(
        workers.call(partial(_text_losses, edits=[[], *edits.values()]), passages)
    )
    weights = np.vstack([np.ones(len(passages)), resample_weights(passages, seed)])
    for method, loss in zip(edits, losses, strict=True):
        ratios = np.exp(weights @ (loss - plain) / (weights @ counts))
        yield estimate(method, "perplexity ratio", ratios[0], interval(ratios[1:]), len(passages))


def _text_losses(
    engine: Engine, passages: list[str], edits: Sequence[Sequence[Intervention]]
) -> list[list[float]]:
    """Returns each passage's number of scored tokens, and then the passages' losses under each list of edits."""
    texts = engine.tokens.encode(passages)
    found: list[list[float]] = [[len(tokens) - 1 for tokens in texts]]
    for listed in edits:
        # A steering treats the text as an answer to its first token, which it leaves alone.
        first = int(any(edit.position == "answer" for edit in listed))
        by_token = [
            dict.fromkeys(range(first, len(tokens)), tuple(listed)) if listed else {} for tokens in texts
        ]
        found.append([-sum(logprobs) for logprobs in engine.score(texts, [1] * len(texts), by_token)])
    return found
