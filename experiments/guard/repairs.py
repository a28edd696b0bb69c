"""`train_repair`: learns a run's repair on its training questions, and tests it on the others."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from experiments.guard.assessment import PLAIN, UNEDITED, effect_records, perplexity_records, rows_to_try
from experiments.guard.detector_rows import RunRows
from experiments.guard.detectors import make_detectors
from experiments.guard.guard import Remedy, guard_of, opened_run
from experiments.guard.reliability import Record
from experiments.runs.cache import cached
from experiments.runs.compute import Compute
from experiments.runs.questions import settings_of
from experiments.runs.run import Run
from probes.fitting.files import load_tensors, save_tensors
from probes.guard.detection.files import read_usable_detector
from probes.guard.repair.distillation import State, edits_of, initial_state, train
from probes.guard.repair.learned import FILE, Repair, read_repair, save_repair
from probes.guard.repair.material import gather_material
from probes.guard.repair.syllabus import Syllabus
from probes.guard.repair.trials import GATES, Trial, try_changes
from wack_lens.engine.core import Engine
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import journal, set_aside
from wack_lens.hashing import digest
from wack_lens.progress import bar
from wack_lens.questions.question import MAX_QUESTION_CHARS, clean_text, text_id

log = logging.getLogger("wack_lens")

STEPS = 400
STEPS_PER_ROUND = 20  # what a crash can cost
INVENTED_PER_STEP = 2.5
SCALING_STEPS = 14  # whose tokens give the scales of the states
MAX_KNOWN, MAX_UNKNOWN = 300, 60  # questions on which it is tried, on each side
METHOD = "learned repair"
_CHECKPOINT = "a repair in training"


def train_repair(
    run: str | os.PathLike[str],
    *,
    questions: Iterable[str] = (),
    steps: int | None = None,
    model: Any = None,
    compute: Compute | None = None,
) -> Repair:
    """What `wack-lens repair` does. The same call resumes it, and an earlier repair is set aside.

    `questions` are further ones to train on, with no golds. `model` is the run's own: loaded already, or
    where it has moved to.
    """
    steps = STEPS if steps is None else steps
    if isinstance(steps, bool) or not isinstance(steps, int) or steps < 1:
        raise WackError(f"steps is a whole number from 1 up, not {steps!r}.")
    if isinstance(questions, str | os.PathLike):
        raise WackError("`questions` is a list of texts, not one text or a path.")
    further = [
        text
        for given in questions
        if (text := clean_text(getattr(given, "question", given), "question", MAX_QUESTION_CHARS))
    ]
    with opened_run(Path(run), model, compute) as opened:
        repair = make_repair(opened, opened.folder / FILE, further, steps)
        guard = guard_of(opened, keep_format_1=False)
        # Now, so that the next `ask` answers at once.
        guard.calibration(Remedy(repair.change, opened.folder / FILE, repair.info["questions"]))
    return repair


def make_repair(run: Run, path: Path, further: Sequence[str], steps: int) -> Repair:
    """The one at `path`, if it was trained on just these inputs."""
    make_detectors(run)
    read_usable_detector(run.folder)
    inputs = digest(run.labels_fingerprint(), further, steps)
    with suppress(DamagedFile):
        if path.exists() and (old := read_repair(path, run.folder)).info["inputs"] == inputs:
            return old
    rows = RunRows(run)
    path.parent.mkdir(exist_ok=True)
    with journal(path) as parts:
        edits = edits_of(_trained(rows, further, steps, parts / f"part-{inputs}.safetensors"))
        seen = [rows.by_question[id].question for id in rows.sides.train | rows.sides.validation]
        info = {
            "model": run.record.data["model"],
            "inputs": inputs,
            "labels": run.labels_fingerprint(),
            "steps": steps,
            "questions": sorted(set(map(text_id, [*seen, *_not_held_out(rows, further)]))),
        }
        repair = Repair(edits, info)
        repair.info = info | _assessed(rows, repair)
        if path.exists():
            set_aside(path, "held an earlier repair")
        save_repair(path, repair)
    return read_repair(path, run.folder)


def _not_held_out(rows: RunRows, questions: Sequence[str]) -> list[str]:
    tested = {text_id(rows.by_question[id].question) for id in rows.sides.test}
    return [question for question in questions if text_id(question) not in tested]


def repaired_settings(rows: RunRows) -> list[str]:
    """Those with enough misses; in a run that has none such, all."""
    if not (names := rows.settings or rows.run.answered().settings):
        raise WackError(f"{rows.run.folder} has no setting, so there is no mistake to repair.")
    return names


def _trained(rows: RunRows, further: Sequence[str], steps: int, checkpoint: Path) -> State:
    run, workers = rows.run, rows.run.workers()
    training = [rows.by_question[id] for id in rows.sample(rows.sides.train)]
    relations = {row.question: row.relation for row in training}
    barred = [rows.by_question[id].question for id in sorted(rows.sides.validation | rows.sides.test)]
    n_invented = round(INVENTED_PER_STEP * steps)
    gather = partial(
        gather_material, workers, rows.questioner, relations, further, n_invented, barred, run.seed
    )
    material = cached(run, "repair-material", [further, n_invented], gather)
    if not material["items"]:
        raise WackError("The model's answers are all empty, so there is nothing to train a repair towards.")
    names = repaired_settings(rows)
    weights = {
        setting: 1.0 + rows.misses[setting.name]
        for setting in settings_of(run.record)
        if setting.name in names
    }
    syllabus = Syllabus(material, rows.questioner, weights, run.seed)
    try:
        state, progress = load_tensors(checkpoint, _CHECKPOINT)
    except DamagedFile:
        state, progress = workers.call(partial(_begin, seed=run.seed), syllabus), {"steps": 0}
    with bar("Training the repair", steps, "steps", run.means.progress, progress["steps"]) as shown:
        for first in range(progress["steps"], steps, STEPS_PER_ROUND):
            numbers = range(first, min(steps, first + STEPS_PER_ROUND))
            state = workers.call(partial(_round, syllabus=syllabus, state=state, total=steps), numbers)
            save_tensors(checkpoint, _CHECKPOINT, state, {"steps": numbers.stop})
            shown.update(len(numbers))
    return state


def _begin(engine: Engine, syllabus: Syllabus, seed: int) -> State:
    lessons = [lesson for step in range(SCALING_STEPS) for lesson in syllabus.lessons(engine.tokens, step)]
    return initial_state(engine, lessons, seed)


def _round(engine: Engine, numbers: range, syllabus: Syllabus, state: State, total: int) -> State:
    return train(
        engine, [syllabus.lessons(engine.tokens, step) for step in numbers], state, numbers.start, total
    )


def _assessed(rows: RunRows, repair: Repair) -> dict[str, Any]:
    """Validation questions choose the gate and say whether it helps. Test questions only report."""
    run = rows.run
    log.info("Trying the repair on held-out questions")
    validation = Trial.joined(_trials(rows, repair, rows.sides.validation, 0).values())
    gate = max(GATES, key=lambda gate: round(validation.gains(gate)[:, 1].sum(), 9))
    results = list(_results(_trials(rows, repair, rows.sides.test, MAX_UNKNOWN), gate))
    results += perplexity_records(run.workers(), {METHOD: repair.change}, run.seed)
    return {"gate": gate, "helps": validation.helps(1, gate, run.seed), "results": results}


def _trials(rows: RunRows, repair: Repair, ids: frozenset[str], n_unknown: int) -> dict[str, Trial]:
    run, detector = rows.run, read_usable_detector(rows.run.folder)
    tried = rows_to_try(run.answered(), run.prompter(), ids, repaired_settings(rows), MAX_KNOWN, n_unknown)
    return {
        name: try_changes(run.workers(), detector, run.grader(), listed, [repair.change])
        for name, listed in tried.items()
    }


def _results(trials: dict[str, Trial], gate: str | None) -> Iterator[Record]:
    for name, trial in trials.items():
        records = [
            found
            for g in dict.fromkeys((None, gate))
            for found in effect_records(trial, METHOD + GATES[g], [1], g)
        ]
        if name == PLAIN:
            records += effect_records(trial.at(~trial.is_known), UNEDITED, [0])
        yield from (found | {"measure": f"{name}: {found['measure']}"} for found in records)
