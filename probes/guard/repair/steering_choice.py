"""Chooses a mean direction on training questions, and tests on validation questions whether it helps."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probes.guard.detection.files import DetectorFile
from probes.guard.provenance import split_questions
from probes.guard.repair.directions import Directions, as_interventions, candidates, random_directions
from probes.guard.repair.trials import GATES, try_edits
from probes.stats import interval, resample_weights
from probes.sweeps.tasks import TooFewRows
from wack_lens.hashing import shuffled
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.states import collect_answers
from wack_lens.labels.table import Labels
from wack_lens.questions.question import text_id
from wack_lens.run_files import LABELS, read_manifest
from wack_lens.workers import Workers

log = logging.getLogger("wack_lens")

RANDOM_DIRECTIONS = 20  # so that beating them all is significant at 5%
MIN_ROWS = 3  # of each class, to take a mean of
MAX_ROWS = {"direction": 1000, "choice": 50, "validation": 60}  # of each class


def choose_steering(
    run: Path, detector: DetectorFile, workers: Workers, grader: Grader, setting: str
) -> tuple[Directions, dict[str, Any]]:
    """Returns the directions for a setting, and what `Steering.info` says of them. No test question is read."""
    log.info("Choosing how to steer under %s", setting)
    seed, by_id = detector.builder.seed, Labels.load(run / LABELS).under(setting)
    sides = split_questions((id for id in by_id if id == question_id(id)), detector.builder.protocol, seed)
    training = _known_rows((by_id[id] for id in sides["train"]), MAX_ROWS["direction"], seed)
    validation = _known_rows((by_id[id] for id in sides["validation"]), MAX_ROWS["validation"], seed)
    n_correct = sum(row.label == "correct" for row in training)
    if not validation or min(n_correct, len(training) - n_correct) < MIN_ROWS:
        raise TooFewRows(f"Too few known questions are answered both rightly and wrongly under {setting}.")
    # The states are read now, at the run's hook points, since its store may hold those of older prompts.
    options = (read_manifest(run) or {})["options"]
    with collect_answers(
        workers, training, hooks=options["hooks"], layers=options["layers"], positions="pre"
    ) as store:
        choices = candidates(store, training)

    rows, edits = (
        _known_rows(training, MAX_ROWS["choice"], seed),
        [as_interventions(*each) for each in choices],
    )
    tried = try_edits(workers, detector, grader, rows, edits, setting)
    gained = np.array([tried.gains(gate).sum(0) for gate in GATES]).T
    best, best_gate = np.unravel_index(gained.round(9).argmax(), gained.shape)
    (directions, strength), gate = choices[best], list(GATES)[best_gate]

    rivals = [random_directions(directions, seed + number) for number in range(RANDOM_DIRECTIONS)]
    edits = [as_interventions(each, strength) for each in (directions, *rivals)]
    tested = try_edits(workers, detector, grader, validation, edits, setting)
    gains = tested.gains(gate)
    gain, *random_gains = gains.sum(0).round(9).tolist()
    lead = interval(resample_weights(list(tested.ids), seed) @ (gains[:, 0] - gains[:, 1:].mean(1)))
    return directions, {
        "model": detector.model,
        "setting": setting,
        "strength": strength,
        "gate": gate,
        "gain": gain,
        "random_gains": random_gains,
        "lead": lead.tolist(),
        "helps": gain > max(random_gains) and tested.helps(gate, seed),
        "questions": sorted({text_id(row.question) for row in (*training, *validation)}),
    }


def _known_rows(rows: Iterable[LabelRow], most: int, seed: int) -> Sequence[LabelRow]:
    """Returns a random sample of at most `most` correct rows, and as many HK+ ones."""
    drawn = shuffled((row for row in rows if not row.refused), seed, "steer", name=lambda row: row.id)
    return [row for label in ("correct", "hk_plus") for row in [r for r in drawn if r.label == label][:most]]
