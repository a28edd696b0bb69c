"""What the learned repair and the mean direction do to held-out questions, beside their controls."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from experiments.guard.assessment import PLAIN_PROMPTS, UNEDITED, effects, perplexity_ratios, rows_to_try
from experiments.guard.detectors import make_detector
from experiments.guard.repairs import METHOD, STEPS, trained_edits
from experiments.guard.rows import RunRows
from experiments.studies.generic_set import generic_examples
from experiments.studies.study import REPAIR_STEPS_PER_QUESTION, Study
from probes.guard.provenance import stamp_inputs
from probes.guard.repair.directions import (
    as_interventions,
    mean_direction,
    random_directions,
    scaled_to_match,
)
from probes.guard.repair.learned import Repair
from probes.guard.repair.steering_choice import choose_steering
from probes.guard.repair.trials import GATES, try_edits
from wack_lens.engine.edits import Intervention
from wack_lens.labels.rows import LabelRow, question_id

STEERING, RANDOM, GENERIC = "mean direction", "random direction", "generic direction"
INSTRUCTED = "an instruction"
INSTRUCTION = "The question may hold typos or a wrong guess. Ignore them, and give the correct answer."
RANDOM_DIRECTIONS = 3  # on test questions, for the table; 20 on validation questions decide whether it helps


def compare_edits(study: Study, rows: RunRows, setting: str, size: int) -> dict[str, Any]:
    """Returns the `estimates` for every method under a setting, with the steering's `gate` and whether it `helps`.

    The repair is the run's own if it has a current one. Otherwise one is trained, and the steering is always
    chosen anew. Neither is saved as the run's, so the experiment does not change what `ask` does.
    """
    run = rows.run
    has_repair = run.stamps.is_current("repair", **stamp_inputs(run.folder))

    def compare() -> dict[str, Any]:
        steps = min(STEPS, REPAIR_STEPS_PER_QUESTION * size)
        repair = Repair.load(run.folder).interventions if has_repair else trained_edits(rows, (), steps)
        return _compare(study, rows, repair, setting, size)

    inputs = [setting, size, study.generator, run.hook_names(), has_repair and run.stamps["repair"].files]
    return run.cached("mitigation", inputs, compare)


def _compare(
    study: Study, rows: RunRows, repair: Sequence[Intervention], setting: str, size: int
) -> dict[str, Any]:
    """Tries each method on test questions under the setting, on the same ones asked plainly, and on text."""
    run, detector = rows.run, make_detector(rows)
    mean, info = choose_steering(run.folder, detector, run.workers(), run.grader(), setting)
    directions = {
        STEERING: [mean],
        RANDOM: [random_directions(mean, run.seed + n) for n in range(RANDOM_DIRECTIONS)],
    }
    if study.generator is not None:
        examples, store = generic_examples(study, run, setting)
        training_ids = set(rows.sides["train"])
        training = [row for row in examples if question_id(row.id) in training_ids]
        directions[GENERIC] = [
            scaled_to_match(mean, [mean_direction(store, name, training, "post")[0] for name in mean])
        ]
    methods = [method for method, listed in directions.items() for _ in listed]
    steerings = [
        as_interventions(each, info["strength"]) for listed in directions.values() for each in listed
    ]

    attempt, estimates = partial(try_edits, run.workers(), detector, run.grader()), []
    for name, asked in rows_to_try(rows, "test", [setting], size, size).items():
        repaired, steered = attempt(asked, [repair]), attempt(asked, steerings, setting)
        found = list(effects(repaired, UNEDITED, repaired.unedited_right))
        for gate, how in GATES.items():
            found += effects(repaired, METHOD + how, repaired.right_behind(gate))
            for method in directions if gate in (None, info["gate"]) else ():
                columns = [each == method for each in methods]
                found += effects(steered, method + how, steered.right_behind(gate)[:, columns])
        found += effects(repaired, INSTRUCTED, attempt(list(map(with_instruction, asked)), []).unedited_right)
        estimates += [entry | {"prompts": "plain" if name == PLAIN_PROMPTS else "setting"} for entry in found]
    on_text = {METHOD: repair, **{method: steerings[methods.index(method)] for method in directions}}
    estimates += [
        entry | {"prompts": "text"} for entry in perplexity_ratios(run.workers(), on_text, run.seed)
    ]
    return {"estimates": estimates, "gate": info["gate"], "helps": info["helps"]}


def with_instruction(row: LabelRow) -> LabelRow:
    """Returns the row with INSTRUCTION before the question's line: a rival that needs no access to the state."""
    if row.messages:  # without a span, such a row is asked by its messages
        last = replace(row.messages[-1], content=f"{INSTRUCTION}\n{row.messages[-1].content.strip()}")
        return replace(row, messages=(*row.messages[:-1], last), question_span=None)
    start = row.prompt.rfind("\n", 0, (row.question_span or (0, 0))[0]) + 1
    return replace(row, prompt=f"{row.prompt[:start]}{INSTRUCTION}\n{row.prompt[start:]}", question_span=None)
