"""The stage that fits a run's detector, and makes the router's rows so that `ask` can answer at once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from experiments.guard.detector_examples import Examiner
from experiments.guard.detector_memory import remembered
from experiments.guard.detector_rows import PLAIN, RunRows
from experiments.runs.results import format_1_is_intact
from experiments.runs.run import Run
from probes.guard import router as router_file
from probes.guard.attempts import Answerer
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.files import FILE, LABELS, DetectorFile, read_detector, save_detector
from probes.guard.detection.format_1 import was_held_out
from probes.guard.detection.scorer import POSITIONS
from probes.guard.detection.training import POOLED, Example, candidate_layers, fit_scorers
from probes.guard.router import Router, read_router, save_router
from probes.guard.routing import Outcomes
from wack_lens.errors import DamagedFile
from wack_lens.files import set_aside
from wack_lens.hashing import digest, file_digest
from wack_lens.labels.rows import LabelRow

MIN_QUESTIONS = 20
SOURCE = "the run"


def make_detectors(run: Run) -> DetectorFile:
    """What `Detector.load` reads. One of format 1 stands for as long as its labels do."""
    record, rows = run.record, RunRows(run)
    if old := _format_1_detector(run):
        return old
    knowledge = sorted((id, row.hits, row.answers) for id, row in rows.by_question.items())
    inputs = digest(run.labels_fingerprint(), knowledge, repr(run.protocol))
    detector, router = replace(unfitted_detector(rows), inputs=inputs), None
    if record.is_current("detectors", inputs):
        saved = read_detector(run.folder)
        if saved.labels == detector.labels:
            return saved
        # The labels' file has changed, but not what it says.
        router = read_router(run.folder, saved) if saved.scorers else None
        detector = replace(saved, labels=detector.labels)
    elif len(rows.by_question) >= MIN_QUESTIONS:
        detector, router = _fit(rows, detector)
    record.begin("detectors")
    save_detector(run.folder, detector)
    if isinstance(router, Router):
        save_router(run.folder, router)
    record.finish("detectors", inputs, [FILE, router_file.FILE] if router else [FILE])
    return read_detector(run.folder)


def unfitted_detector(rows: RunRows) -> DetectorFile:
    run = rows.run
    labels = file_digest(run.folder / LABELS) or ""
    return DetectorFile(
        {}, None, rows.questioner, run.protocol, run.seed, run.record.data["model"], "", labels
    )


def examiner_of(run: Run, hook_names: Sequence[str] | None = None) -> Examiner:
    """By default it reads every hook point that a detector could choose."""
    workers = run.workers()
    if hook_names is None:
        layers = candidate_layers(workers.identity["n_layers"])
        hook_names = workers.call(lambda engine, _: engine.adapter.hook_names("resid_post", layers), None)
    return Examiner(Answerer(workers, run.protocol, hook_names), run.grader(), run.seed, run.means.progress)


def fit_detector(
    detector: DetectorFile, rows: Sequence[LabelRow], examples: Sequence[Example], settings: Sequence[str]
) -> tuple[DetectorFile, np.ndarray]:
    """With scorers, and each example's trust after its answer from fits that never saw it.

    An answer of which the judge is unsure teaches nothing, and its trust is NaN.
    """
    is_sure = np.array([row.verdict != "unsure" for row in rows])
    is_sure |= not is_sure.any()
    taught = [example for example, sure in zip(examples, is_sure, strict=True) if sure]
    hook_names = list(examples[0].reading.before)
    fits = {at: fit_scorers(taught, at, hook_names, settings, detector.seed) for at in POSITIONS}
    scorers = {f"{name}/{at}": scorer for at, fit in fits.items() for name, scorer in fit.scorers.items()}
    held_out = np.full(len(examples), np.nan)
    held_out[is_sure] = fits["post"].held_out
    return replace(detector, scorers=scorers), held_out


def outcomes_of(detector: DetectorFile, examples: Sequence[Example]) -> Outcomes:
    trust = detector.scorers[f"{POOLED}/post"].probabilities([example.reading for example in examples])[:, 0]
    return Outcomes(trust, np.array([not example.right for example in examples]))


def familiarity_of(examples: Sequence[Example]) -> Familiarity:
    """At a middle layer, where prompts of different kinds lie furthest apart."""
    hook_names = list(examples[0].reading.before)
    return Familiarity.fit([example.reading for example in examples], hook_names[(len(hook_names) - 1) // 2])


def _fit(rows: RunRows, detector: DetectorFile) -> tuple[DetectorFile, Router]:
    training, tested = rows.training(), rows.one_each(rows.sides.test)
    examiner = examiner_of(rows.run)
    with remembered(rows.run.folder, examiner.answerer.hook_names) as memory:
        answered, examples = examiner.examples([*training, *tested], SOURCE, len(training), memory)
    taught, calibration = examples[: len(training)], examples[len(training) :]
    detector = replace(detector, model=rows.run.record.data["model"])  # which loading may have completed
    detector, held_out = fit_detector(detector, answered[: len(training)], taught, rows.settings)
    is_typed = np.array([example.setting in (PLAIN, *rows.typed_settings) for example in taught])
    ordering = Outcomes(held_out, np.array([not e.right for e in taught])).at(is_typed & ~np.isnan(held_out))
    references = [*(e for e, typed in zip(taught, is_typed, strict=True) if not typed), *calibration]
    detector = replace(detector, familiarity=familiarity_of(references))
    return detector, Router(ordering, outcomes_of(detector, calibration), answered[len(training) :])


def _format_1_detector(run: Run) -> DetectorFile | None:
    if run.record.stamp("detectors") or not (run.folder / FILE).exists():
        return None
    try:
        detector = read_detector(run.folder)
    except DamagedFile:
        set_aside(run.folder / FILE, "is damaged, and is made again")
        return None
    return detector if detector.is_format_1 and format_1_is_intact(run.record, run.answered()) else None


def make_router_for_format_1(run: Run, detector: DetectorFile) -> None:
    """Such a run got its router from its first `ask`, if at all. The detector stays as it is."""
    rows, examiner = RunRows(run), examiner_of(run, detector.hook_names())
    held_out = [id for id in rows.by_question if was_held_out(id, run.seed)]
    others = rows.sample(set(rows.by_question) - set(held_out), max(1, len(held_out) // 2))
    _, ordering = examiner.examples(rows.one_each(others), SOURCE)
    answered, calibration = examiner.examples(rows.one_each(held_out), SOURCE)
    if (run.folder / router_file.FILE).exists():
        set_aside(run.folder / router_file.FILE, "is made again")
    save_router(
        run.folder, Router(outcomes_of(detector, ordering), outcomes_of(detector, calibration), answered)
    )
