"""What `ask` works with: a detector, its router and the model, made again where they can be."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.guard.detectors import make_detectors, make_router_for_format_1
from experiments.runs import manifest as run_record
from experiments.runs.compute import Compute
from experiments.runs.labels import RunContext, grader_of
from experiments.runs.options import OWN_JUDGE
from experiments.runs.run import Run
from probes.guard import router as router_file
from probes.guard.attempts import Answerer, Attempt, Change, is_right
from probes.guard.detection.files import (
    CALIBRATION,
    LABELS,
    DetectorFile,
    is_calibrated,
    read_usable_detector,
)
from probes.guard.detection.training import POOLED
from probes.guard.held_model import hold
from probes.guard.router import Router, as_json, as_outcomes, read_router
from probes.guard.routing import Outcomes
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import read_json, write_text
from wack_lens.hashing import digest, file_digest
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import prompt_of
from wack_lens.prompts.prompt import Prompt
from wack_lens.questions.question import text_id
from wack_lens.workers import Workers

log = logging.getLogger("wack_lens")

RETRY_BELOW = 0.5  # an answer that is trusted less is tried again under the remedy


class Remedy(NamedTuple):
    """A steering or a repair, the file that holds it, and the questions on which it was trained or chosen."""

    change: Change
    path: Path
    questions: Sequence[str]


@dataclass(frozen=True)
class Guard:
    run: Path
    detector: DetectorFile
    router: Router | dict[str, Any]  # format 1's comes as its record
    workers: Workers

    @property
    def answerer(self) -> Answerer:
        return Answerer(self.workers, self.detector.protocol, self.detector.hook_names())

    def trust(self, attempts: Sequence[Attempt]) -> np.ndarray:
        readings = [attempt.reading for attempt in attempts]
        return (
            self.detector.scorers[f"{POOLED}/post"].probabilities(readings)[:, 0] if readings else np.zeros(0)
        )

    def retry(
        self, prompts: Sequence[Prompt], trust: np.ndarray, change: Change
    ) -> dict[int, tuple[Attempt, float]]:
        """By prompt: the answers under `change` that are trusted more than the doubtful plain ones."""
        doubtful = np.flatnonzero(trust < RETRY_BELOW).tolist()
        attempts = self.answerer.prompts([prompts[n] for n in doubtful], change)
        retried = zip(doubtful, attempts, self.trust(attempts).tolist(), strict=True)
        return {n: (attempt, new_trust) for n, attempt, new_trust in retried if new_trust > trust[n]}

    def calibration(self, remedy: Remedy | None) -> Outcomes:
        """The router's rows as `ask` would answer them. With a remedy that takes the model, once."""
        assert isinstance(self.router, Router)
        if remedy is None:
            return self.router.calibration
        inputs = digest(file_digest(_home(self.run) / router_file.FILE), file_digest(remedy.path))
        path = self.run / "kept" / f"routed-{inputs}.json"
        with suppress(DamagedFile):
            if saved := read_json(path, router_file.FORMAT_VERSION):
                return as_outcomes(saved)
        log.info("Trying %s on the router's questions, once", remedy.path.name)
        outcomes = self.remedied(self.router, remedy)
        with suppress(OSError, WackError):  # a folder that cannot be written costs only time
            path.parent.mkdir(exist_ok=True)
            write_text(path, json.dumps({"format_version": router_file.FORMAT_VERSION, **as_json(outcomes)}))
        return outcomes

    def remedied(self, router: Router, remedy: Remedy) -> Outcomes:
        """Without the questions that the remedy has seen, as a run that has grown since may give it."""
        seen, grader = set(remedy.questions), _grader(self.run)
        unseen = np.flatnonzero([text_id(row.question) not in seen for row in router.rows])
        rows, (trust, wrong) = [router.rows[n] for n in unseen], router.calibration.at(unseen)
        for n, (attempt, new_trust) in self.retry(list(map(prompt_of, rows)), trust, remedy.change).items():
            trust[n], wrong[n] = new_trust, not is_right(rows[n], attempt, grader)
        return Outcomes(trust, wrong)


def _grader(run: Path) -> Grader:
    """The run's, but for a user's own function, which `ask` is not given."""
    record = run_record.Manifest.open(run, {})
    if str(record.options["judge"]).startswith(OWN_JUDGE):
        record.options["judge"] = "default"
    return grader_of(record, RunContext(lambda: None))  # type: ignore[arg-type, return-value]


def open_guard(folder: Path, model: Any, compute: Compute, keep_format_1: bool = True) -> Guard:
    """A run's own detector and router are rebuilt if need be, and only then is the run opened."""
    try:
        detector, router = _read(folder)
        is_wanted = keep_format_1 or isinstance(router, Router)
        if is_calibrated(folder) or (is_wanted and not _is_stale(folder, detector)):
            return Guard(folder, detector, router, _workers(detector, folder, model, compute))
    except DamagedFile:
        if is_calibrated(folder) or not (folder / LABELS).exists():
            raise
    with opened_run(folder, model, compute) as run:
        log.info("Bringing the detector and the router of %s up to date", folder)
        return guard_of(run, keep_format_1)


def guard_of(run: Run, keep_format_1: bool = True) -> Guard:
    if not is_calibrated(run.folder):
        detector = make_detectors(run)
        if detector.is_format_1 and detector.scorers and not _has_router(run.folder, detector, keep_format_1):
            make_router_for_format_1(run, detector)
    return Guard(run.folder, *_read(run.folder), run.workers())


def _read(folder: Path) -> tuple[DetectorFile, Router | dict[str, Any]]:
    """What `calibrate` made cannot be made again without its questions, so a fault in it is only named."""
    detector = read_usable_detector(folder, is_calibrated(folder))
    try:
        return detector, read_router(_home(folder), detector)
    except DamagedFile as error:
        if not is_calibrated(folder):
            raise
        raise DamagedFile(f"{error} Run `wack-lens calibrate` again, or remove that folder.") from error


def _home(folder: Path) -> Path:
    return folder / CALIBRATION if is_calibrated(folder) else folder


def _has_router(folder: Path, detector: DetectorFile, keep_format_1: bool) -> bool:
    with suppress(DamagedFile):
        return isinstance(read_router(folder, detector), Router) or keep_format_1
    return False


def _is_stale(folder: Path, detector: DetectorFile) -> bool:
    if not detector.is_format_1:
        return detector.is_stale(folder)
    # Format 1 noted no digest of its labels, so once they have been written again the stage must decide.
    return "files" in (run_record.read_record(folder) or {}).get("stages", {}).get("labels", {})


def _workers(detector: DetectorFile, folder: Path, model: Any, compute: Compute) -> Workers:
    made_with = detector.model
    if model is None:
        model = compute.load(made_with["name"], made_with["revision"], made_with["dtype"])
    elif isinstance(model, str | os.PathLike):
        revision = None if Path(model).is_dir() else made_with["revision"]
        model = compute.load(os.fspath(model), revision, made_with["dtype"])
    return hold(model, made_with, f"The detector in {folder}")


@contextmanager
def opened_run(folder: Path, model: Any, compute: Compute | None) -> Iterator[Run]:
    """`model` is the run's own: loaded already, or where it has moved to."""
    if not (folder / run_record.FILE).exists():
        raise WackError(f"{folder} is not a run; `wack-lens probe-sweep --out {folder}` makes one.")
    has_moved = isinstance(model, str | os.PathLike)
    with Run(folder, compute=compute, model=model if has_moved else None) as run:
        if model is not None and not has_moved:
            run.use_model(hold(model, run.record.data["model"], f"The run {folder}"))
        yield run
