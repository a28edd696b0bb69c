"""What a repair or a steering does to held-out questions and to ordinary text."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from importlib.resources import files

import numpy as np

from experiments.guard.reliability import Record, record, share_record
from probes.guard.attempts import Change
from probes.guard.repair.trials import Trial
from probes.stats import interval, resample_weights
from wack_lens.engine.core import Engine
from wack_lens.hashing import shuffled
from wack_lens.labels.cases import Prompter
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.table import Labels
from wack_lens.prompts.settings import NEUTRAL
from wack_lens.workers import Workers

PLAIN = "plain prompts"  # in place of a setting
UNEDITED = "unedited"
REPAIRED, BROKEN, UNKNOWN_RIGHT = "HK+ repaired", "correct broken", "HK- right"


def rows_to_try(
    labels: Labels,
    prompter: Prompter,
    ids: Collection[str],
    settings: Sequence[str],
    known: int,
    unknown: int,
) -> dict[str, list[LabelRow]]:
    """Up to so many `known` and `unknown` questions, under each setting and plainly.

    The plain ones stand behind fresh shots. Behind those of the knowledge test, every known question is
    right and every unknown one wrong by definition.
    """
    by_id = labels.under(settings[0])
    drawn = [by_id[id] for id in shuffled(set(ids) & set(by_id), prompter.seed, "trial")]
    chosen = [row for row in drawn if row.known][:known] + [r for r in drawn if r.label == "hk_minus"][
        :unknown
    ]
    rows = {}
    for name in settings:
        under = labels.under(name)
        rows[name] = [under[row.id] for row in chosen if row.id in under]
    usable = {
        name: [row for row in listed if row.label != "unsure" and not row.refused]
        for name, listed in rows.items()
    }
    return usable | {PLAIN: [prompter.reworded(row, NEUTRAL) for row in chosen]}


def effect_records(
    trial: Trial, method: str, changes: Sequence[int], gate: str | None = None
) -> Iterator[Record]:
    """The mean over `changes`, which are numbers in the trial. A measure without rows is left out."""
    right = trial.behind(gate)[:, changes].mean(1)
    for measure, rows, hits in (
        (REPAIRED, trial.is_hk_plus, right),
        (BROKEN, trial.is_correct, 1 - right),
        (UNKNOWN_RIGHT, ~trial.is_known, right),
    ):
        if rows.any():
            found = share_record(method, measure, round(hits[rows].sum()), int(rows.sum()))
            yield found | {"value": float(hits[rows].mean())}


def perplexity_records(
    workers: Workers, changes: Mapping[str, Change], seed: int, passages: Sequence[str] | None = None
) -> Iterator[Record]:
    """With every token edited, as a multiple of the unedited model's."""
    if passages is None:
        passages = files(__package__).joinpath("ordinary.txt").read_text(encoding="utf-8").splitlines()
    job = partial(_text_losses, changes=[Change(), *changes.values()])
    counts, plain, *losses = np.array(workers.each(job, list(passages))).T
    weights = np.vstack([np.ones(len(counts)), resample_weights(list(map(str, range(len(counts)))), seed)])
    for method, loss in zip(changes, losses, strict=True):
        ratios = np.exp(weights @ (loss - plain) / (weights @ counts))
        yield record(method, "perplexity ratio", ratios[0], interval(ratios[1:]), len(counts))


def _text_losses(engine: Engine, passages: list[str], changes: Sequence[Change]) -> list[list[float]]:
    """For each passage: its number of scored tokens, and then its loss under each change."""
    texts = engine.tokens.encode(passages)
    losses = [
        [
            -sum(logprobs)
            for logprobs in engine.score(texts, [1] * len(texts), [change.of_text(len(t)) for t in texts])
        ]
        for change in changes
    ]
    return [[len(tokens) - 1, *found] for tokens, *found in zip(texts, *losses, strict=True)]
