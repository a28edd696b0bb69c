"""`train_repair`: learns a run's repair on its training questions, and tests it on the others."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from experiments.guard.assessment import (
    PLAIN_PROMPTS,
    UNEDITED,
    UNKNOWN_RIGHT,
    effects,
    perplexity_ratios,
    rows_to_try,
)
from experiments.guard.detectors import make_detector
from experiments.guard.guard import Guard, update_guard
from experiments.guard.opening import opened_run
from experiments.guard.rows import RunRows
from experiments.runs.compute import Compute
from probes.fitting.files import load_tensors, save_tensors
from probes.guard.detection.files import DetectorFile
from probes.guard.provenance import stamp_inputs, use_judge
from probes.guard.repair.dataset import RepairDataset
from probes.guard.repair.distillation import State, initial_state, interventions_of, train
from probes.guard.repair.learned import FILE, Repair, save_repair
from probes.guard.repair.own_answers import answer_questions, invent_questions, write_passages
from probes.guard.repair.trials import GATES, try_edits
from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Intervention
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import set_aside
from wack_lens.hashing import digest
from wack_lens.progress import bar
from wack_lens.questions.question import MAX_QUESTION_CHARS, clean_text, text_id

log = logging.getLogger("wack_lens")

STEPS = 400
STEPS_PER_ROUND = 20  # between two checkpoints, which is what a crash can cost
INVENTED_PER_STEP = 2.5
SCALING_STEPS = 14  # whose tokens give the scales of the states
MAX_KNOWN, MAX_UNKNOWN = 300, 60  # questions on which it is tried, on each side
METHOD = "learned repair"
CHECKPOINT = Path("kept", "repair-checkpoint.safetensors")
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
    texts = (
        clean_text(getattr(given, "question", given), "question", MAX_QUESTION_CHARS) for given in questions
    )
    further = list(filter(None, texts))
    use_judge(folder, judge)
    with opened_run(folder, model, compute) as opened:
        rows = RunRows(opened)
        detector, inputs = make_detector(rows), stamp_inputs(folder) | {"training": [further, steps]}
        if not opened.stamps.is_current("repair", **inputs):
            edits = trained_edits(rows, further, steps)
            seen = rows.text_ids("train", "validation") | (set(map(text_id, further)) - rows.text_ids("test"))
            info = {"model": detector.model, "steps": steps, "questions": sorted(seen)}
            repair = Repair(edits, info | _assess(rows, detector, edits))
            if (folder / FILE).exists():
                set_aside(folder / FILE, "held an earlier repair")
            with opened.stamps.making("repair", [FILE], **inputs):
                save_repair(folder / FILE, repair)
        update_guard(opened)
        # Now, so that the next `ask` answers at once. `update_guard` has warned if the calibration is unusable.
        with suppress(DamagedFile):
            Guard.read(folder, opened.workers(), opened.compute, Repair.load(folder)).calibration()
    return Repair.load(folder)


def _repaired_settings(rows: RunRows) -> list[str]:
    """Returns the settings with enough misses or, in a run that has none such, all."""
    if not (names := rows.settings or rows.labels.settings):
        raise WackError(f"{rows.run.folder} has no setting, so there is no mistake to repair.")
    return names


def trained_edits(rows: RunRows, further: Sequence[str], steps: int) -> list[Intervention]:
    """Trains a repair, from the run's checkpoint if that was made from the same inputs.

    Training sees no gold and no verdict, so a finished checkpoint outlives another judge or an audit's marks.
    """
    run, names = rows.run, _repaired_settings(rows)
    n_misses = max(1, sum(rows.misses[name] for name in names))
    # A setting's share of the misses, in tenths.
    weights = {name: max(1, round(10 * rows.misses[name] / n_misses)) for name in names}
    prompts = sorted((row.id, row.prompt, row.relation or "") for row in rows.labels if row.setting in names)
    inputs = digest(rows.builder.to_json(), prompts, weights, further, steps)
    state, done = None, 0
    with suppress(DamagedFile):
        saved, info = load_tensors(run.folder / CHECKPOINT, _CHECKPOINT_KIND)
        state, done = (saved, info["steps"]) if info["inputs"] == inputs else (None, 0)
    if state is None or done < steps:
        dataset = _dataset(rows, further, steps, weights)
        (run.folder / CHECKPOINT).parent.mkdir(exist_ok=True)
        state = state or run.workers().call(partial(_begin, seed=run.seed), dataset)
        with bar("Training the repair", steps, "steps", run.compute.progress, done) as shown:
            for first in range(done, steps, STEPS_PER_ROUND):
                numbers = range(first, min(steps, first + STEPS_PER_ROUND))
                state = run.workers().call(
                    partial(_round, dataset=dataset, state=state, total=steps), numbers
                )
                save_tensors(
                    run.folder / CHECKPOINT,
                    _CHECKPOINT_KIND,
                    state,
                    {"inputs": inputs, "steps": numbers.stop},
                )
                shown.update(len(numbers))
    return interventions_of(state)


def _dataset(rows: RunRows, further: Sequence[str], steps: int, weights: dict[str, int]) -> RepairDataset:
    run, builder, n_invented = rows.run, rows.builder, round(INVENTED_PER_STEP * steps)

    def write() -> list:
        relations = {
            rows.by_question[id].question: rows.by_question[id].relation for id in rows.sample("train")
        }
        questions = [*invent_questions(run.workers(), builder, n_invented), *further]
        answers = answer_questions(
            run.workers(), builder, relations, questions, rows.text_ids("validation", "test")
        )
        return [answers, write_passages(run.workers(), n_invented // 6, run.seed)]

    answers, passages = run.cached("repair-answers", [further, n_invented], write)
    if not answers:
        raise WackError("The model's answers are all empty, so there is nothing to train a repair towards.")
    settings = {setting: weights[setting.name] for setting in run.settings() if setting.name in weights}
    return RepairDataset(answers, passages, builder, settings)


def _begin(engine: Engine, dataset: RepairDataset, seed: int) -> State:
    examples = [example for step in range(SCALING_STEPS) for example in dataset.examples(engine.tokens, step)]
    return initial_state(engine, examples, seed)


def _round(engine: Engine, numbers: range, dataset: RepairDataset, state: State, total: int) -> State:
    return train(
        engine, [dataset.examples(engine.tokens, step) for step in numbers], state, numbers.start, total
    )


def _assess(rows: RunRows, detector: DetectorFile, edits: list[Intervention]) -> dict[str, Any]:
    """Returns the repair's gate and whether it helps, from validation questions, and its results on test ones."""
    log.info("Trying the repair on held-out questions")
    run, settings = rows.run, _repaired_settings(rows)
    attempt = partial(try_edits, run.workers(), detector, run.grader(), edits=[edits])
    validation = attempt(
        [row for asked in rows_to_try(rows, "validation", settings, MAX_KNOWN, 0).values() for row in asked]
    )
    gate = max(GATES, key=lambda gate: round(validation.gains(gate).sum(), 9))
    results = []
    for name, asked in rows_to_try(rows, "test", settings, MAX_KNOWN, MAX_UNKNOWN).items():
        trial = attempt(asked)
        found = [
            entry
            for g in dict.fromkeys((None, gate))
            for entry in effects(trial, METHOD + GATES[g], trial.right_behind(g))
        ]
        if name == PLAIN_PROMPTS:
            found += (
                entry
                for entry in effects(trial, UNEDITED, trial.unedited_right)
                if entry["measure"] == UNKNOWN_RIGHT
            )
        results += (entry | {"measure": f"{name}: {entry['measure']}"} for entry in found)
    results += perplexity_ratios(run.workers(), {METHOD: edits}, run.seed)
    return {"gate": gate, "helps": validation.helps(gate, run.seed), "results": results}
