"""Choosing a mean direction on training questions, and testing on validation ones whether it helps."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probes.guard.detection.files import DetectorFile
from probes.guard.repair.directions import Directions, as_change, candidates, random_directions
from probes.guard.repair.trials import GATES, try_changes
from probes.guard.sides import sides_of
from probes.stats import interval, resample_weights
from probes.sweeps.tasks import TooFewRows
from wack_lens.hashing import shuffled
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.states import collect_answers
from wack_lens.labels.table import Labels
from wack_lens.questions.question import text_id
from wack_lens.store.reader import Store
from wack_lens.workers import Workers

log = logging.getLogger("wack_lens")

RANDOM_DIRECTIONS = 20  # so that beating them all is significant at 5%
MIN_ROWS = 3  # of each class, to take a mean of
MAX_ROWS = {"direction": 1000, "choice": 50, "validation": 60}  # of each class


def choose_steering(
    run: Path, labels: Labels, detector: DetectorFile, workers: Workers, setting: str
) -> tuple[Directions, dict[str, Any]]:
    """The directions, and what `Steering.info` says of them. No test question is read."""
    log.info("Choosing how to steer under %s", setting)
    seed, grader = detector.seed, Grader(detector.protocol)
    ids = [id for id in labels.under(labels.settings[0]) if id == question_id(id)]
    sides, under = sides_of(ids, detector.protocol, seed), labels.under(setting).values()
    training = _known_rows(under, sides.train, MAX_ROWS["direction"], seed)
    validation = _known_rows(under, sides.validation, MAX_ROWS["validation"], seed)
    if not (validation and _is_enough(training)):
        raise TooFewRows(f"Too few known questions are answered both rightly and wrongly under {setting}.")
    options = _candidates(run / f"{setting}.h5", workers, training)

    rows = _known_rows(training, sides.train, MAX_ROWS["choice"], seed)
    tried = try_changes(workers, detector, grader, rows, [as_change(*option) for option in options], setting)
    gained = np.array([tried.gains(gate)[:, 1:].sum(0) for gate in GATES]).T
    best, behind = np.unravel_index(gained.round(9).argmax(), gained.shape)
    (directions, strength), gate = options[best], list(GATES)[behind]

    rivals = [random_directions(directions, seed + number) for number in range(RANDOM_DIRECTIONS)]
    changes = [as_change(each, strength) for each in (directions, *rivals)]
    tested = try_changes(workers, detector, grader, validation, changes, setting)
    gains = tested.gains(gate)[:, 1:]
    gain, *random_gains = gains.sum(0).round(9).tolist()
    lead = interval(resample_weights(list(tested.ids), seed) @ (gains[:, 0] - gains[:, 1:].mean(1)))
    return directions, {
        "model": detector.model,
        "inputs": detector.inputs,
        "setting": setting,
        "strength": strength,
        "gate": gate,
        "gain": gain,
        "random_gains": random_gains,
        "lead": lead.tolist(),
        "helps": gain > max(random_gains) and tested.helps(1, gate, seed),
        "questions": sorted({text_id(row.question) for row in (*training, *validation)}),
    }


def _known_rows(rows: Collection[LabelRow], ids: Collection[str], most: int, seed: int) -> list[LabelRow]:
    drawn = shuffled((r for r in rows if r.id in ids and not r.refused), seed, "steer", name=lambda r: r.id)
    return [row for label in ("correct", "hk_plus") for row in [r for r in drawn if r.label == label][:most]]


def _is_enough(rows: Sequence[LabelRow]) -> bool:
    n_correct = sum(row.label == "correct" for row in rows)
    return min(n_correct, len(rows) - n_correct) >= MIN_ROWS


def _candidates(path: Path, workers: Workers, rows: Sequence[LabelRow]) -> list[tuple[Directions, float]]:
    """From the run's store, and so at the hook points that its user chose; or else from states read now."""
    if path.exists():
        with Store.open(path) as store:
            held = set(store.ids)
            if _is_enough(stored := [row for row in rows if row.id in held]):
                return candidates(store, stored)
    with collect_answers(workers, rows, positions="pre") as store:
        return candidates(store, rows)
