"""`train_repair`: learns a run's repair on its training questions, and tests it on the others."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from experiments.guard.assessment import PLAIN_PROMPTS, UNEDITED, effects, perplexity_ratios, rows_to_try
from experiments.guard.calibration import update_calibration
from experiments.guard.detectors import make_detector
from experiments.guard.guard import Guard
from experiments.guard.rows import RunRows, open_rows
from experiments.runs.compute import Compute
from probes.fitting.files import load_tensors, save_tensors
from probes.guard.detection.detector import Detector
from probes.guard.provenance import stamp_inputs, use_judge
from probes.guard.repair.dataset import RepairDataset, answer_questions, invent_questions, write_passages
from probes.guard.repair.distillation import interventions_of, train
from probes.guard.repair.learned import FILE, Repair
from probes.guard.repair.trials import GATES, try_edits
from wack_lens.engine.edits import Intervention
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import set_aside
from wack_lens.hashing import digest
from wack_lens.progress import bar
from wack_lens.questions.question import MAX_QUESTION_CHARS, distinct_texts, text_id

log = logging.getLogger("wack_lens")

STEPS = 400
STEPS_PER_ROUND = 20  # between two checkpoints, which is what a crash can cost
INVENTED_PER_STEP = 2.5
MAX_KNOWN, MAX_UNKNOWN = 300, 60  # questions on which it is tried, on each side
METHOD = "learned repair"
CHECKPOINT = "kept/repair-checkpoint.safetensors"
_CHECKPOINT_KIND = "a repair in training"


def train_repair(
    run: str | os.PathLike[str],
    *,
    questions: Iterable[str] = (),
    steps: int | None = None,
    model: Any = None,
    judge: Callable | None = None,
    compute: Compute | None = None,
) -> Repair:
    """Trains and tests a run's repair, as `wack-lens repair` does.

    The same call resumes a training that was stopped. An earlier repair is set aside.

    Parameters
    ----------
    run
        The run's folder.
    questions
        Further questions to train on. They need no golds.
    steps
        The number of training steps, by default 400.
    model, judge, compute
        As for `ask`.

    Returns
    -------
    Repair
        The repair, which is also saved in the run.

    Examples
    --------
    >>> repair = train_repair("runs/small", steps=100)
    >>> repair.info["helps"], repair.info["gate"]
    """
    steps, folder = STEPS if steps is None else steps, Path(run)
    if isinstance(steps, bool) or not isinstance(steps, int) or steps < 1:
        raise WackError(f"steps is a whole number from 1 up, not {steps!r}.")
    if isinstance(questions, str | os.PathLike):
        raise WackError("`questions` is a list of texts, not one text or a path.")
    texts = [getattr(given, "question", given) for given in questions]
    further = list(distinct_texts(texts, "question", MAX_QUESTION_CHARS))
    use_judge(folder, judge)
    with open_rows(folder, model, compute) as rows:
        detector, inputs = make_detector(rows), stamp_inputs(folder) | {"training": [further, steps]}
        if not rows.run.stamps.is_current("repair", **inputs):
            edits = trained_edits(rows, further, steps)
            seen = rows.text_ids("train", "validation") | (set(map(text_id, further)) - rows.text_ids("test"))
            info = {"model": detector.model, "steps": steps, "questions": sorted(seen)}
            info |= _assess(rows, Detector(rows.run.workers(), detector), edits)
            if (folder / FILE).exists():
                set_aside(folder / FILE, "held an earlier repair")
            with rows.run.stamps.making("repair", [FILE], **inputs):
                Repair(edits, info).save(folder / FILE)
        update_calibration(rows)
        # Now, so that the next `ask` answers at once. There has been a warning if the calibration is stale.
        with suppress(DamagedFile):
            Guard.read(folder, rows.run.workers(), rows.run.compute, Repair.load(folder)).calibration()
    return Repair.load(folder)


def _setting_weights(rows: RunRows) -> dict[str, int]:
    """Returns the settings with enough misses, or else all, each with its share of the misses in tenths."""
    if not (names := rows.settings or rows.labels.settings):
        raise WackError(f"{rows.run.folder} has no setting, so there is no mistake to repair.")
    n_misses = max(1, sum(rows.misses[name] for name in names))
    return {name: max(1, round(10 * rows.misses[name] / n_misses)) for name in names}


def trained_edits(rows: RunRows, further: Sequence[str], steps: int) -> list[Intervention]:
    """Trains a repair, going on from the run's checkpoint if that was made from the same inputs.

    Training sees no gold, so a finished checkpoint usually outlives another judge or an audit's marks.
    """
    run, weights, path = rows.run, _setting_weights(rows), rows.run.folder / CHECKPOINT
    prompts = sorted((r.id, r.prompt, r.relation or "") for r in rows.labels if r.setting in weights)
    inputs, state, done = digest(rows.builder.to_json(), prompts, weights, further, steps), {}, 0
    with suppress(DamagedFile):
        saved, info = load_tensors(path, _CHECKPOINT_KIND)
        if info["inputs"] == inputs:
            state, done = saved, info["steps"]
    if done < steps:
        job = partial(train, examples_of=_dataset(rows, further, steps).examples, total=steps, seed=run.seed)
        with bar("Training the repair", steps, "steps", run.compute.progress, done) as shown:
            for first in range(done, steps, STEPS_PER_ROUND):
                numbers = range(first, min(steps, first + STEPS_PER_ROUND))
                state = run.workers().call(partial(job, state=state), numbers)
                save_tensors(path, _CHECKPOINT_KIND, state, {"inputs": inputs, "steps": numbers.stop})
                shown.update(len(numbers))
    return interventions_of(state)


def _dataset(rows: RunRows, further: Sequence[str], steps: int) -> RepairDataset:
    """Has the model write the training data, once. It holds no held-out question, even if invented."""
    run, n_invented, weights = rows.run, round(INVENTED_PER_STEP * steps), _setting_weights(rows)

    def write() -> list:
        workers, held_out = run.workers(), rows.text_ids("validation", "test")
        training = [rows.by_question[id] for id in rows.sample("train")]
        relations = {row.question: row.relation for row in training}
        texts = (*invent_questions(workers, rows.builder, n_invented), *further, *relations)
        distinct = {id: text for text in texts if (id := text_id(text)) not in held_out}
        answers = answer_questions(workers, rows.builder, list(distinct.values()), relations)
        return [answers, write_passages(workers, n_invented // 6, run.seed)]

    answers, passages = run.cached("repair-answers", [further, n_invented], write)
    if not answers:
        raise WackError("The model's answers are all empty, so there is nothing to train a repair towards.")
    settings = {setting: weights[setting.name] for setting in run.settings() if setting.name in weights}
    return RepairDataset(answers, passages, rows.builder, settings)


def _assess(rows: RunRows, detector: Detector, edits: list[Intervention]) -> dict[str, Any]:
    """Returns the gate and whether the repair helps, by validation questions, and its test results."""
    log.info("Trying the repair on held-out questions")
    run, settings, results = rows.run, list(_setting_weights(rows)), []
    asked = rows_to_try(rows, "validation", settings, MAX_KNOWN, 0)
    validation = try_edits(detector, run.grader(), [row for name in asked for row in asked[name]], [edits])
    best_gate = max(GATES, key=lambda gate: round(validation.gains(gate).sum(), 9))
    for name, tested in rows_to_try(rows, "test", settings, MAX_KNOWN, MAX_UNKNOWN).items():
        trial = try_edits(detector, run.grader(), tested, [edits])
        right = {METHOD + GATES[gate]: trial.right_behind(gate) for gate in (None, best_gate)}
        found = [entry for method in right for entry in effects(trial, method, right[method])]
        if name == PLAIN_PROMPTS and not trial.is_known.all():  # how often HK- answers are right by luck
            found += list(effects(trial, UNEDITED, trial.unedited_right))[-1:]
        results += [entry | {"measure": f"{name}: {entry['measure']}"} for entry in found]
    results += perplexity_ratios(run.workers(), {METHOD: edits}, run.seed)
    return {"gate": best_gate, "helps": validation.helps(best_gate, run.seed), "results": results}
