"""`calibrate`: a run's detector and router, set on the user's own questions."""

import os
import shutil
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.guard.detector_rows import RunRows
from experiments.guard.detectors import (
    SOURCE,
    examiner_of,
    familiarity_of,
    fit_detector,
    make_detectors,
    outcomes_of,
    unfitted_detector,
)
from experiments.guard.guard import opened_run
from experiments.guard.reliability import calibration_records, draw_reliability
from experiments.runs.compute import Compute
from experiments.runs.run import Run
from probes.guard.detection.files import CALIBRATION, DetectorFile, read_usable_detector, save_detector
from probes.guard.detection.scorer import POSITIONS, RIGHT, Scorer
from probes.guard.detection.training import POOLED, Example, fit_rescaling
from probes.guard.router import Router, save_router
from probes.guard.sides import sides_of
from probes.splits import folds_of
from probes.sweeps.results import write_csv
from wack_lens.errors import WackError
from wack_lens.files import set_aside
from wack_lens.hashing import shuffled
from wack_lens.labels.rows import LabelRow
from wack_lens.questions import Question, as_questions, load_questions
from wack_lens.questions.question import text_id

MIN_QUESTIONS = 30
LIMIT = 2000  # questions of one source, unless the user says otherwise
ORDERING_FOLDS = 3  # one fold orders the router's candidates, and the others test them
PLOT, ANSWERS, SCORES = "reliability.png", "answers.csv", "scores.csv"

Source = str | os.PathLike[str] | Iterable[Any]  # a name or a file, as for `load_questions`, or questions


def calibrate(
    run: str | os.PathLike[str],
    questions: Source,
    *,
    train_on: Iterable[Source] = (),
    limit: int = LIMIT,
    model: Any = None,
    compute: Compute | None = None,
) -> pd.DataFrame:
    """Scores the detector on `questions`, which have golds, and sets it and the router on them.

    `Detector.load` and `ask` use the result from then on. It lies in the run's folder `calibration`, with
    a reliability plot; an earlier one is set aside. `train_on` lists further sources of questions, on which
    and on the run's own the detector is first trained anew. Of questions that are in both, half train it
    and the rest calibrate it. `limit` caps each source. Returns the scores, with 95% intervals.
    """
    if isinstance(limit, bool) or not isinstance(limit, Integral) or limit < 1:
        raise WackError(f"The limit must be a whole number of at least 1, not {limit!r}.")
    sources: list[Any] = [train_on] if isinstance(train_on, str | os.PathLike) else list(train_on)
    if any(isinstance(source, Question | dict) for source in sources):
        sources = [sources]
    with opened_run(Path(run), model, compute) as opened:
        asked, *further = (_load(source, limit, opened.seed) for source in (questions, *sources))
        make_detectors(opened)
        detector, run_rows = read_usable_detector(opened.folder), RunRows(opened)
        asked, further = _apart(opened, run_rows, asked, further)
        if further or detector.is_format_1:
            detector = _retrained(run_rows, further)
        blank = list(map(detector.questioner.row, asked))
        rows, examples = examiner_of(opened, detector.hook_names()).examples(blank, "yours")
        calibrated, router = recalibrate(detector, rows, examples)
        table = pd.DataFrame(calibration_records(detector, examples, ordering_rows(examples, opened.seed)))

        draft = opened.folder / f".{CALIBRATION}.draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        save_detector(draft, calibrated)
        save_router(draft, router)
        write_csv(table, draft / SCORES)
        write_csv(_answers(rows, outcomes_of(calibrated, examples).trust), draft / ANSWERS)
        draw_reliability(detector, examples, draft / PLOT)
        if (opened.folder / CALIBRATION).exists():
            set_aside(opened.folder / CALIBRATION, "held an earlier calibration")
        draft.rename(opened.folder / CALIBRATION)
    return table


def recalibrate(
    detector: DetectorFile, rows: Sequence[LabelRow], examples: Sequence[Example]
) -> tuple[DetectorFile, Router]:
    """The new scale keeps the answers' ranks, so it may use every row and the guarantee still stands."""
    readings, right = [e.reading for e in examples], np.array([e.right for e in examples])
    scorers = {}
    for key in (f"{POOLED}/{position}" for position in POSITIONS):
        scorer = detector.scorers[key]
        assert isinstance(scorer, Scorer)
        scorers[key] = scorer.rescaled(*fit_rescaling(scorer.log_odds(readings)[:, RIGHT], right))
    calibrated = replace(detector, scorers=scorers, familiarity=familiarity_of(examples))
    outcomes, is_ordering = outcomes_of(calibrated, examples), ordering_rows(examples, detector.seed)
    tested = [row for row, orders in zip(rows, is_ordering, strict=True) if not orders]
    return calibrated, Router(outcomes.at(is_ordering), outcomes.at(~is_ordering), tested)


def ordering_rows(examples: Sequence[Example], seed: int) -> np.ndarray:
    return folds_of([0] * len(examples), [e.question for e in examples], ORDERING_FOLDS, seed) == 0


def _load(source: Any, limit: int, seed: int) -> list[Question]:
    if isinstance(source, str | os.PathLike):
        return load_questions(source, limit=limit, seed=seed)
    return shuffled(as_questions(source), seed, "calibrate", name=lambda question: question.id)[:limit]


def _apart(
    run: Run, rows: RunRows, asked: list[Question], further: list[list[Question]]
) -> tuple[list[Question], list[list[Question]]]:
    """So that no question that trains the detector also scores or calibrates it."""
    asked_ids = {text_id(question.question) for question in asked}
    shared = asked_ids & {text_id(question.question) for source in further for question in source}
    trained = {text_id(rows.by_question[id].question) for id in rows.sides.train}
    if n_seen := len(asked_ids & trained):
        warnings.warn(f"Left out {n_seen:,} questions that the detector was trained on.", stacklevel=3)
    held_out = asked_ids - trained - sides_of(shared, run.protocol, run.seed).train
    if len(held_out) < MIN_QUESTIONS:
        raise WackError(
            f"Calibrating takes at least {MIN_QUESTIONS} questions that the detector was not trained on, "
            f"and there are {len(held_out)}; 200 or more are better."
        )
    training = [[q for q in source if text_id(q.question) not in held_out] for source in further]
    return [q for q in asked if text_id(q.question) in held_out], list(filter(None, training))


def _retrained(run_rows: RunRows, further: Sequence[Sequence[Question]]) -> DetectorFile:
    examiner, detector = examiner_of(run_rows.run), unfitted_detector(run_rows)
    sources = {SOURCE: run_rows.training()}
    sources |= {f"source {n}": list(map(detector.questioner.row, listed)) for n, listed in enumerate(further)}
    rows, examples = [], []
    for name, blank in sources.items():
        answered, found = examiner.examples(blank, name, len(blank))
        rows += answered
        examples += found
    return fit_detector(detector, rows, examples, ())[0]


def _answers(rows: Sequence[LabelRow], trust: np.ndarray) -> pd.DataFrame:
    listed = [(row.question, row.answers[0], (row.generation or "").strip(), row.verdict) for row in rows]
    return pd.DataFrame(listed, columns=["question", "gold", "answer", "verdict"]).assign(trust=trust)
