"""`Guard`: what `ask` works with. It is a detector, its router, the model, and perhaps a repair or a steering."""

import logging
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from experiments.guard.calibration import update_calibration
from experiments.guard.detectors import make_detector
from experiments.guard.opening import opened_run
from experiments.guard.rows import RunRows
from experiments.runs.compute import Compute
from experiments.runs.run import Run
from probes.guard import routing
from probes.guard.answering import answer_prompts, judged
from probes.guard.detection.features import Features
from probes.guard.detection.files import MIN_QUESTIONS, DetectorFile, detector_path, read_detector
from probes.guard.held_model import hold
from probes.guard.provenance import StaleFile
from probes.guard.repair import learned
from probes.guard.repair.steering import Steering, best_of, saved_steerings
from probes.guard.routing import Outcomes, Router
from wack_lens.errors import DamagedFile, WackError
from wack_lens.generation import Generation
from wack_lens.hashing import file_digest
from wack_lens.labels.grader import Grader, read_grader
from wack_lens.labels.rows import prompt_of
from wack_lens.models.identity import check_same_model
from wack_lens.questions.question import text_id
from wack_lens.run_files import LABELS, MANIFEST, labels_stamp
from wack_lens.stamps import Stamps
from wack_lens.workers import Workers

log = logging.getLogger("wack_lens")

RETRY_BELOW = 0.5  # an answer that is trusted less is tried again under the repair or steering


def update_guard(run: Run) -> None:
    """Fits the run's detector, and makes its calibration again, if they are stale. A small run gets neither."""
    rows = RunRows(run)
    if len(rows.by_question) >= MIN_QUESTIONS:
        make_detector(rows)
        try:
            update_calibration(rows)
        except WackError as error:
            warnings.warn(
                f"The calibration in {run.folder} is stale, and cannot be redone: {error}", stacklevel=2
            )


@dataclass(frozen=True)
class Guard:
    run: Path
    detector: DetectorFile
    router: Router
    workers: Workers
    edit: learned.Repair | Steering | None

    @classmethod
    def open(cls, run: Path, model: Any, compute: Compute, steer: bool | None) -> "Guard":
        """Returns a run's guard. The run itself is opened only if something must be fitted first."""
        edit = _saved_edit(run, steer)
        try:
            if edit or not steer:
                return cls.read(run, model, compute, edit)
        except DamagedFile:
            if not (run / LABELS).exists():
                raise
        with opened_run(run, model, compute) as opened:
            make_detector(RunRows(opened))  # which says so if the run is too small
            update_guard(opened)
            edit = _saved_edit(run, steer) or (Steering.load(run, model=opened.workers()) if steer else None)
            return cls.read(run, opened.workers(), compute, edit)

    @classmethod
    def read(cls, run: Path, model: Any, compute: Compute, edit: learned.Repair | Steering | None) -> "Guard":
        """Reads the detector and the router, and loads the model unless `model` is one."""
        detector, router = read_detector(run, calibrated=True), Router.load(detector_path(run))
        made_with = detector.model
        if model is None or isinstance(model, str | os.PathLike):
            revision = None if model and Path(model).is_dir() else made_with["revision"]
            model = compute.load(os.fspath(model or made_with["name"]), revision, made_with["dtype"])
        workers = hold(model, made_with, f"The detector in {run}")
        if edit:
            check_same_model(edit.info["model"], workers.identity, f"The repair or steering in {run}")
        return cls(run, detector, router, workers, edit)

    def answer(self, prompts: Sequence[Any], edited: bool = False) -> tuple[list[Generation], list[Features]]:
        """Returns the model's answers, with the repair or steering on if `edited`, and the detector's features."""
        options = {"interventions": self.edit.interventions} if edited and self.edit else {}
        protocol, hook_names = self.detector.builder.protocol, self.detector.hook_names()
        answers = answer_prompts(self.workers, prompts, protocol, read=hook_names, **options)
        return answers, list(map(Features.of_generation, answers))

    def retry(self, prompts: Sequence[Any], trust: np.ndarray) -> dict[int, tuple[Generation, float]]:
        """Answers the doubtful prompts again under the edit. Returns the answers that gain trust, with that trust."""
        doubtful = np.flatnonzero(trust < RETRY_BELOW).tolist() if self.edit else []
        answers, features = self.answer([prompts[number] for number in doubtful], edited=True)
        retried = zip(doubtful, answers, self.detector.trust(features).tolist(), strict=True)
        return {number: (answer, new) for number, answer, new in retried if new > trust[number]}

    def calibration(self) -> Outcomes:
        """Returns how `ask` does on the router's questions. With an edit, that takes the model the first time."""
        if self.edit is None:
            return self.router.calibration
        name = f"steering-{self.edit.info['setting']}" if isinstance(self.edit, Steering) else "repair"
        files = (detector_path(self.run).with_name(routing.FILE), self.run / f"{name}.safetensors")
        inputs, compute = [labels_stamp(self.run), *map(file_digest, files)], cache(self._calibrate_edit)
        with suppress(OSError, WackError):  # a folder that cannot be written costs only time
            return Outcomes.from_json(Stamps(self.run).cached("routed", inputs, compute))
        return Outcomes.from_json(compute())

    def _calibrate_edit(self) -> dict[str, list]:
        """Leaves out the questions on which the edit was trained or chosen, which `calibrate` may have been given."""
        log.info("Trying the repair or steering on the router's questions, once")
        seen = set(self.edit.info["questions"] if self.edit else ())
        is_unseen = np.array([text_id(row.question) not in seen for row in self.router.rows], dtype=bool)
        rows, outcomes = list(compress(self.router.rows, is_unseen)), self.router.calibration[is_unseen]
        grader = (
            read_grader(self.run)
            if (self.run / MANIFEST).exists()
            else Grader(self.detector.builder.protocol)
        )
        for number, (answer, trust) in self.retry(list(map(prompt_of, rows)), outcomes.trust).items():
            outcomes.trust[number] = trust
            outcomes.wrong[number] = judged(rows[number], answer, grader).verdict != "right"
        return outcomes.to_json()


def _saved_edit(run: Path, steer: bool | None) -> learned.Repair | Steering | None:
    """Returns the run's repair, or else its best steering. By default, only one that helped counts."""
    if steer is False:
        return None
    edits: list[learned.Repair | Steering] = []
    try:
        edits += [learned.Repair.load(run)] if (run / learned.FILE).exists() else []
    except StaleFile as error:
        warnings.warn(f"Going on without the repair: {error}", stacklevel=4)
    edits += [best_of(steerings)] if (steerings := saved_steerings(run)) else []
    return next((edit for edit in edits if steer or edit.info["helps"]), None)
