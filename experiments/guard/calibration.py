"""`calibrate`: sets a run's detector and router on the user's own questions."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from itertools import compress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.guard.detectors import SOURCE, fit_detector, make_detector, outcomes_of, router_of
from experiments.guard.observations import observe
from experiments.guard.opening import opened_run
from experiments.guard.reliability import calibration_estimates, draw_reliability
from experiments.guard.rows import RunRows
from experiments.runs.compute import Compute
from probes.guard import routing
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.files import CALIBRATION, FILE, DetectorFile
from probes.guard.detection.scorer import POSITIONS
from probes.guard.detection.training import POOLED, Observation, fit_rescaling
from probes.guard.provenance import stamp_inputs, use_judge
from probes.splits import fold_of
from probes.sweeps.results import write_csv
from wack_lens.errors import WackError
from wack_lens.files import read_json, set_aside, write_json
from wack_lens.hashing import shuffled
from wack_lens.questions import Question, as_questions, load_questions
from wack_lens.questions.question import text_id

MIN_QUESTIONS = 30
LIMIT = 2000  # questions of one source, unless the user says otherwise
QUESTIONS = "questions.json"  # what the user gave, from which a stale calibration is made again

Source = str | os.PathLike[str] | Iterable[Any]  # a name or a file, as for `load_questions`, or questions


def calibrate(
    run: str | os.PathLike[str],
    questions: Source,
    *,
    train_on: Iterable[Source] = (),
    limit: int = LIMIT,
    model: Any = None,
    judge: Callable | None = None,
    compute: Compute | None = None,
) -> pd.DataFrame:
    """Scores a run's detector on your questions, and sets its probabilities and the router on them.

    `Detector.load` and `ask` use the result from then on. It lies in the run's folder `calibration`, and an
    earlier one is set aside.

    Parameters
    ----------
    run
        The run's folder.
    questions
        Questions with golds, or a file or name that `load_questions` takes.
    train_on
        Further sources of questions. The detector is first trained anew, on these and the run's own. Of the
        questions that are also in `questions`, half train it and half calibrate it.
    limit
        The most questions to take from each source.
    model, judge, compute
        As for `ask`.

    Returns
    -------
    A row for each method and measure, with its value and 95% interval.

    Examples
    --------
    >>> scores = calibrate("runs/small", "mine.csv")
    """
    if isinstance(limit, bool) or not isinstance(limit, Integral) or limit < 1:
        raise WackError(f"The limit must be a whole number of at least 1, not {limit!r}.")
    sources: list[Any] = [train_on] if isinstance(train_on, str | os.PathLike) else list(train_on)
    if any(isinstance(source, Question | dict) for source in sources):
        sources = [sources]
    use_judge(Path(run), judge)
    with opened_run(Path(run), model, compute) as opened:
        loaded = [_load(source, limit, opened.seed) for source in (questions, *sources)]
        return _make_calibration(RunRows(opened), loaded, is_new=True)


def update_calibration(rows: RunRows) -> None:
    """Makes the run's calibration again from the same questions, if it has one that is stale or damaged."""
    run = rows.run
    if (run.folder / CALIBRATION).is_dir() and not run.stamps.is_current(
        CALIBRATION, labels=run.labels_stamp()
    ):
        stored = read_json(run.folder / CALIBRATION / QUESTIONS)
        if stored is None:
            raise WackError(f"it has no {QUESTIONS}.")
        _make_calibration(rows, [[Question(**fields) for fields in source] for source in stored["sources"]])


def _make_calibration(rows: RunRows, sources: list[list[Question]], is_new: bool = False) -> pd.DataFrame:
    """Calibrates on the first of `sources`, after training on the others. Writes the result and returns its scores."""
    run, folder, detector = rows.run, rows.run.folder / CALIBRATION, make_detector(rows)
    asked, further = _kept_apart(rows, sources[0], sources[1:])
    if further:
        training = observe(run, rows.training(), SOURCE)
        for number, questions in enumerate(further):
            training += observe(run, list(map(rows.builder.row, questions)), f"source {number}")
        detector, _ = fit_detector(rows, training)
    observations = observe(run, list(map(rows.builder.row, asked)))
    is_ordering = ordering_rows([question.id for question in asked], run.seed)
    calibrated = _recalibrated(detector, observations, is_ordering)
    outcomes = outcomes_of(calibrated, observations)
    router = router_of(calibrated, outcomes[is_ordering], list(compress(observations, ~is_ordering)))
    is_familiar = calibrated.familiarity.is_familiar([seen.features for seen in observations])
    scores = pd.DataFrame(calibration_estimates(detector, observations, is_ordering, is_familiar))
    answers = [
        (r.question, r.answers[0], (r.generation or "").strip(), r.verdict)
        for r in (s.row for s in observations)
    ]
    table = pd.DataFrame(answers, columns=["question", "gold", "answer", "verdict"]).assign(
        trust=outcomes.trust
    )

    if is_new and folder.exists():
        set_aside(folder, "held an earlier calibration")
    files = [f"{CALIBRATION}/{name}" for name in (FILE, routing.FILE)]
    with run.stamps.making(CALIBRATION, files, **stamp_inputs(run.folder)):
        folder.mkdir(exist_ok=True)
        write_json(folder / QUESTIONS, {"sources": [list(map(asdict, source)) for source in sources]})
        calibrated.save(folder / FILE)
        router.save(folder / FILE)
        write_csv(scores, folder / "scores.csv")
        write_csv(table, folder / "answers.csv")
        draw_reliability(detector, observations, folder / "reliability.png")
    return scores


def ordering_rows(ids: Sequence[str], seed: int) -> np.ndarray:
    """Returns which questions order the router's thresholds: a third. The others test them, and choose nothing."""
    return np.isin(ids, shuffled(ids, seed, "ordering")[: len(ids) // 3])


def _recalibrated(
    detector: DetectorFile, observations: Sequence[Observation], is_ordering: np.ndarray
) -> DetectorFile:
    """Returns the detector with its probabilities and its familiarity set on the observations.

    A new scale keeps the answers' ranks, so it may use every row and the guarantee still stands.
    """
    features, right = (
        [seen.features for seen in observations],
        np.array([seen.right for seen in observations]),
    )
    pooled = {key: detector.scorers[key] for key in (f"{POOLED}/{position}" for position in POSITIONS)}
    scorers = {
        key: old.rescaled(*fit_rescaling(old.log_odds(features)[:, 0], right)) for key, old in pooled.items()
    }
    return replace(
        detector, scorers=scorers, familiarity=Familiarity.fit(list(compress(features, is_ordering)))
    )


def _load(source: Any, limit: int, seed: int) -> list[Question]:
    if isinstance(source, str | os.PathLike):
        return load_questions(source, limit=limit, seed=seed)
    return shuffled(as_questions(source), seed, "calibrate", name=lambda question: question.id)[:limit]


def _kept_apart(
    rows: RunRows, asked: list[Question], further: list[list[Question]]
) -> tuple[list[Question], list[list[Question]]]:
    """Returns the questions to calibrate on and the sources to train on, with no question in both."""
    asked_ids, trained = {text_id(question.question) for question in asked}, rows.text_ids("train")
    if n_seen := len(asked_ids & trained):
        warnings.warn(f"Left out {n_seen:,} questions that the detector was trained on.", stacklevel=4)
    shared = asked_ids & {text_id(question.question) for source in further for question in source}
    held_out = asked_ids - trained - {id for id in shared if fold_of(id, 2, rows.run.seed)}
    if len(held_out) < MIN_QUESTIONS:
        raise WackError(
            f"Calibrating takes at least {MIN_QUESTIONS} questions that the detector was not trained on, "
            f"and there are {len(held_out)}; 200 or more are better."
        )
    training = [[q for q in source if text_id(q.question) not in held_out] for source in further]
    return [q for q in asked if text_id(q.question) in held_out], list(filter(None, training))
