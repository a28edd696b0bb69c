"""What the learned repair and the mean direction do to held-out questions, beside their controls."""

from dataclasses import replace
from functools import partial
from typing import Any

from experiments.guard.assessment import PLAIN_PROMPTS, UNEDITED, effects, perplexity_ratios, rows_to_try
from experiments.guard.detectors import make_detector
from experiments.guard.repairs import METHOD, STEPS, trained_edits
from experiments.guard.rows import RunRows
from experiments.studies.generic_set import generic_examples
from experiments.studies.study import REPAIR_STEPS_PER_QUESTION, Study
from probes import Detector, Repair
from probes.guard.provenance import stamp_inputs
from probes.guard.repair import steering
from probes.guard.repair.trials import GATES, try_edits
from wack_lens.labels.rows import LabelRow, question_id

STEERING, RANDOM, GENERIC = "mean direction", "random direction", "generic direction"
INSTRUCTED = "an instruction"
INSTRUCTION = "The question may hold typos or a wrong guess. Ignore them, and give the correct answer."
RANDOM_DIRECTIONS = 3  # on test questions, for the table; 20 on validation questions decide whether it helps


def compare_edits(study: Study, rows: RunRows, setting: str, size: int) -> dict[str, Any]:
    """Returns the `estimates` of every method under a setting, the steering's `gate` and whether it `helps`.

    The repair is the run's own if it has a current one. Otherwise one is trained, and the steering is always
    chosen anew. Neither is saved as the run's, so the experiment does not change what `ask` does.
    """
    run = rows.run
    has_repair = run.stamps.is_current("repair", **stamp_inputs(run.folder))
    inputs = [setting, size, study.generator, run.hook_names(), has_repair and run.stamps["repair"].files]
    return run.cached("mitigation", inputs, partial(_compare, study, rows, setting, size, has_repair))


def _compare(study: Study, rows: RunRows, setting: str, size: int, has_repair: bool) -> dict[str, Any]:
    """Tries each method on test questions under the setting, on the same ones asked plainly, and on text."""
    run, grader, steps = rows.run, rows.run.grader(), min(STEPS, REPAIR_STEPS_PER_QUESTION * size)
    repair = Repair.load(run.folder).interventions if has_repair else trained_edits(rows, (), steps)
    pooled, of_setting = (Detector(run.workers(), make_detector(rows), name) for name in (None, setting))
    mean, info = steering.choose_steering(run.folder, of_setting, grader)
    directions = [(STEERING, mean)]
    directions += [(RANDOM, steering.random_directions(mean, run.seed + n)) for n in range(RANDOM_DIRECTIONS)]
    if study.generator is not None:
        (examples, store), training_ids = generic_examples(study, run, setting), set(rows.sides["train"])
        training = [row for row in examples if question_id(row.id) in training_ids]
        generic = [steering.mean_direction(store, name, training, "post")[0] for name in mean]
        directions.append((GENERIC, steering.scaled_to_match(mean, generic)))
    methods = [method for method, _ in directions]
    steerings = [steering.as_interventions(each, info["strength"]) for _, each in directions]

    on_text = {METHOD: repair} | {method: steerings[methods.index(method)] for method in methods}
    estimates = [entry | {"prompts": "text"} for entry in perplexity_ratios(run.workers(), on_text, run.seed)]
    for name, asked in rows_to_try(rows, "test", [setting], size, size).items():
        repaired = try_edits(pooled, grader, asked, [repair])
        steered = try_edits(of_setting, grader, asked, steerings)
        instructed = try_edits(pooled, grader, list(map(with_instruction, asked)), [])
        found = list(effects(repaired, UNEDITED, repaired.unedited_right))
        for gate, how in GATES.items():
            found += effects(repaired, METHOD + how, repaired.right_behind(gate))
            for method in dict.fromkeys(methods) if gate in (None, info["gate"]) else ():
                columns = [each == method for each in methods]
                found += effects(steered, method + how, steered.right_behind(gate)[:, columns])
        found += effects(repaired, INSTRUCTED, instructed.unedited_right)
        estimates += [entry | {"prompts": "plain" if name == PLAIN_PROMPTS else "setting"} for entry in found]
    return {"estimates": estimates, "gate": info["gate"], "helps": info["helps"]}


def with_instruction(row: LabelRow) -> LabelRow:
    """Returns the row with INSTRUCTION before its question: a rival that needs no access to the state."""
    if row.messages:  # without a span, such a row is asked by its messages
        last = replace(row.messages[-1], content=f"{INSTRUCTION}\n{row.messages[-1].content.strip()}")
        return replace(row, messages=(*row.messages[:-1], last), question_span=None)
    start = row.prompt.rfind("\n", 0, (row.question_span or (0, 0))[0]) + 1
    return replace(row, prompt=f"{row.prompt[:start]}{INSTRUCTION}\n{row.prompt[start:]}", question_span=None)
