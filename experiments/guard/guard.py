"""`Guard`: what `ask` works with. That is a detector, its router, and perhaps a repair or a steering."""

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
from experiments.guard.rows import RunRows, open_rows
from experiments.runs.compute import Compute
from experiments.runs.run import Run
from probes.guard import routing
from probes.guard.detection.detector import Detector
from probes.guard.detection.files import MIN_QUESTIONS, detector_path, read_detector
from probes.guard.held_model import hold
from probes.guard.repair.learned import FILE, Repair
from probes.guard.repair.steering import Steering, saved_steerings
from probes.guard.repair.trials import are_right
from wack_lens.errors import DamagedFile, WackError
from wack_lens.hashing import file_digest
from wack_lens.labels.grader import Grader, read_grader
from wack_lens.labels.rows import prompt_of
from wack_lens.models.identity import check_same_model
from wack_lens.questions.question import text_id
from wack_lens.run_files import LABELS, MANIFEST, labels_stamp
from wack_lens.stamps import Stamps

log = logging.getLogger("wack_lens")

RETRY_BELOW = 0.5  # an answer that is trusted less is tried again under the repair or steering


def update_guard(run: Run) -> None:
    """Fits the run's detector and calibration again if they are stale. A small run gets no detector."""
    if len((rows := RunRows(run)).by_question) >= MIN_QUESTIONS:
        make_detector(rows)
        update_calibration(rows)


@dataclass(frozen=True)
class Guard:
    run: Path
    detector: Detector
    router: routing.Router
    edit: Repair | Steering | None

    @classmethod
    def open(cls, run: Path, model: Any, compute: Compute, steer: bool | None) -> "Guard":
        """Returns a run's guard. The run itself is opened only if something must be fitted first."""
        edit = _saved_edit(run, steer)
        if not (run / LABELS).exists():  # a guard that was shipped, for which nothing can be fitted
            return cls.read(run, model, compute, edit or (Steering.load(run) if steer else None))
        if edit or not steer:
            with suppress(DamagedFile):
                return cls.read(run, model, compute, edit)
        with open_rows(run, model, compute) as rows:
            make_detector(rows)
            update_calibration(rows)
            workers = rows.run.workers()
            edit = _saved_edit(run, steer) or (Steering.load(run, model=workers) if steer else None)
            return cls.read(run, workers, compute, edit)

    @classmethod
    def read(cls, run: Path, model: Any, compute: Compute, edit: Repair | Steering | None) -> "Guard":
        """Reads the detector and the router, and loads the model unless `model` is one."""
        file, router = read_detector(run, calibrated=True), routing.Router.load(detector_path(run))
        if model is None or isinstance(model, str | os.PathLike):
            revision = None if model and Path(model).is_dir() else file.model["revision"]
            model = compute.load(os.fspath(model or file.model["name"]), revision, file.model["dtype"])
        workers = hold(model, file.model, f"The detector in {run}")
        if edit:
            check_same_model(edit.info["model"], workers.identity, str(run / edit.info["file"]))
        return cls(run, Detector(workers, file), router, edit)

    def retry(self, prompts: Sequence[Any], trust: np.ndarray) -> dict[int, tuple]:
        """Answers doubtful prompts again under the edit. Returns each answer that gains trust, with it."""
        if self.edit is None:
            return {}
        doubtful = np.flatnonzero(trust < RETRY_BELOW).tolist()
        answers, features = self.detector.answer([prompts[n] for n in doubtful], self.edit.interventions)
        retried = zip(doubtful, answers, self.detector.file.predict(features, "post")[:, 0], strict=True)
        return {number: (answer, float(new)) for number, answer, new in retried if new > trust[number]}

    def calibration(self) -> routing.Outcomes:
        """Returns how `ask` does on the router's questions. With an edit, that takes the model once."""
        if self.edit is None:
            return self.router.calibration
        files = (detector_path(self.run).with_name(routing.FILE), self.run / self.edit.info["file"])
        inputs, compute = [labels_stamp(self.run), *map(file_digest, files)], cache(self._calibrate_edit)
        with suppress(OSError, WackError):  # a folder that cannot be written costs only time
            return routing.Outcomes.from_json(Stamps(self.run).cached("routed", inputs, compute))
        return routing.Outcomes.from_json(compute())

    def _calibrate_edit(self) -> dict[str, list]:
        """Retries the router's questions, but for any on which the edit was trained or chosen."""
        log.info("Trying the repair or steering on the router's questions, once")
        seen = set(self.edit.info["questions"] if self.edit else ())
        is_unseen = np.array([text_id(row.question) not in seen for row in self.router.rows], dtype=bool)
        rows, outcomes = list(compress(self.router.rows, is_unseen)), self.router.calibration[is_unseen]
        is_shipped = not (self.run / MANIFEST).exists()  # and so does not say who its judge is
        grader = Grader(self.detector.file.builder.protocol) if is_shipped else read_grader(self.run)
        for n, (answer, trust) in self.retry(list(map(prompt_of, rows)), outcomes.trust).items():
            outcomes.trust[n], outcomes.wrong[n] = trust, not are_right([rows[n]], [answer], grader)[0]
        return outcomes.to_json()


def _saved_edit(run: Path, steer: bool | None) -> Repair | Steering | None:
    """Returns the run's repair, or else its best steering. By default, only one that helped counts."""
    edits: list[Repair | Steering] = [] if steer is False else [*saved_steerings(run)]
    if steer is not False and (run / FILE).exists():
        try:
            edits.insert(0, Repair.load(run))
        except DamagedFile as error:
            warnings.warn(f"{error} Going on without it.", stacklevel=4)
    return next((edit for edit in edits if steer or edit.info["helps"]), None)
