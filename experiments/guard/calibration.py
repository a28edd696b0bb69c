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

from experiments.guard.detectors import SOURCE, fit_detector, make_detector, observe, outcomes_of, router_of
from experiments.guard.reliability import calibration_estimates, draw_reliability
from experiments.guard.rows import RunRows, open_rows
from experiments.runs.compute import Compute
from probes.guard import routing
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.files import CALIBRATION, FILE
from probes.guard.detection.scorer import POOLED, POSITIONS
from probes.guard.detection.training import fit_rescaling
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
    DataFrame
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
    with open_rows(Path(run), model, compute) as rows:
        loaded = [_load(source, limit, rows.run.seed) for source in (questions, *sources)]
        return _make_calibration(rows, loaded, is_new=True)


def update_calibration(rows: RunRows) -> None:
    """Makes the run's calibration again from the same questions, if it has one that is stale or damaged."""
    run, folder = rows.run, rows.run.folder / CALIBRATION
    if folder.is_dir() and not run.stamps.is_current(CALIBRATION, labels=run.labels_stamp()):
        try:
            if (stored := read_json(folder / QUESTIONS)) is None:
                raise WackError(f"It has no {QUESTIONS}.")
            _make_calibration(rows, [[Question(**given) for given in source] for source in stored["sources"]])
        except WackError as error:
            warnings.warn(f"{folder} is stale, and cannot be made again. {error}", stacklevel=2)


def _make_calibration(rows: RunRows, sources: list[list[Question]], is_new: bool = False) -> pd.DataFrame:
    """Calibrates on the first of `sources`, after training on the others. Saves it and returns its scores."""
    run, folder, detector = rows.run, rows.run.folder / CALIBRATION, make_detector(rows)
    asked, *further = (list(map(rows.builder.row, questions)) for questions in _kept_apart(rows, *sources))
    if further:
        named = {SOURCE: rows.training()} | {f"source {n}": listed for n, listed in enumerate(further)}
        taught = [seen for name, own in named.items() for seen in observe(run, own, [name] * len(own))]
        detector, _ = fit_detector(rows, taught)
    observations, is_ordering = observe(run, asked), ordering_rows([row.id for row in asked], run.seed)
    features, right = [seen.features for seen in observations], np.array([o.right for o in observations])
    # A new scale keeps the answers' ranks, so it may use every row and the guarantee still stands.
    scorers = {key: detector.scorers[key] for key in (f"{POOLED}/{position}" for position in POSITIONS)}
    for key, scorer in scorers.items():
        scorers[key] = scorer.rescaled(*fit_rescaling(scorer.log_odds(features)[:, 0], right))
    familiarity = Familiarity.fit(list(compress(features, is_ordering)))
    calibrated = replace(detector, scorers=scorers, familiarity=familiarity)
    outcomes = outcomes_of(calibrated, observations)
    router = router_of(calibrated, outcomes[is_ordering], list(compress(observations, ~is_ordering)))
    is_familiar = familiarity.is_familiar(features)
    scores = pd.DataFrame(calibration_estimates(detector, observations, is_ordering, is_familiar))
    answered = (seen.row for seen in observations)
    answers = [(r.question, r.answers[0], (r.generation or "").strip(), r.verdict) for r in answered]
    table = pd.DataFrame(answers, columns=["question", "gold", "answer", "verdict"])

    if is_new and folder.exists():
        set_aside(folder, "held an earlier calibration")
    files = [f"{CALIBRATION}/{name}" for name in (FILE, routing.FILE)]
    with run.stamps.making(CALIBRATION, files, **stamp_inputs(run.folder)):
        write_json(folder / QUESTIONS, {"sources": [list(map(asdict, source)) for source in sources]})
        calibrated.save(folder / FILE)
        router.save(folder / FILE)
        write_csv(scores, folder / "scores.csv")
        write_csv(table.assign(trust=outcomes.trust), folder / "answers.csv")
        draw_reliability(detector, observations, folder / "reliability.png")
    return scores


def ordering_rows(ids: Sequence[str], seed: int) -> np.ndarray:
    """Returns which questions order the router's thresholds: a third. The others only test them."""
    return np.isin(ids, shuffled(ids, seed, "ordering")[: len(ids) // 3])


def _load(source: Any, limit: int, seed: int) -> list[Question]:
    if isinstance(source, str | os.PathLike):
        return load_questions(source, limit=limit, seed=seed)
    return shuffled(as_questions(source), seed, "calibrate", name=lambda question: question.id)[:limit]


def _kept_apart(rows: RunRows, asked: list[Question], *further: list[Question]) -> list[list[Question]]:
    """Returns the questions to calibrate on, and then each source to train on, with no question in both."""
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
    return [[q for q in asked if text_id(q.question) in held_out], *filter(None, training)]
