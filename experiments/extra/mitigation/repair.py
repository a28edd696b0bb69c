"""What the learned repair and the mean direction do to held-out questions, beside their controls."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from experiments.guard.assessment import PLAIN, UNEDITED, effect_records, perplexity_records, rows_to_try
from experiments.guard.detector_rows import RunRows
from experiments.guard.reliability import Record
from experiments.guard.repairs import METHOD, STEPS, make_repair
from experiments.runs.cache import cached
from experiments.runs.run import Run
from experiments.studies.generic_set import generic_examples
from experiments.studies.study import REPAIR_STEPS_PER_QUESTION, Study
from probes.guard.attempts import Change
from probes.guard.detection.files import DetectorFile
from probes.guard.detection.training import POOLED
from probes.guard.repair import learned
from probes.guard.repair.directions import as_change, mean_direction, random_directions, scaled_to_match
from probes.guard.repair.steering import Steering
from probes.guard.repair.steering_choice import choose_steering
from probes.guard.repair.trials import GATES, Trial, try_changes
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.labels.rows import LabelRow, question_id, question_span
from wack_lens.prompts.prompt import Message

STEERING, RANDOM, GENERIC = "mean direction", "random direction", "generic direction"
INSTRUCTED = "an instruction"
INSTRUCTION = "The question may hold typos or a wrong guess. Ignore them, and give the correct answer."
RANDOM_DIRECTIONS = 3  # on test questions, for the table; 20 on validation questions decide whether it helps


def repair_of(run: Run, size: int) -> learned.Repair:
    """The run's own if it was trained on these labels. Another is trained out of the way of the run's."""
    with suppress(WackError):
        repair = learned.Repair.load(run.folder)
        if repair.info["labels"] == run.labels_fingerprint():
            return repair
    steps = min(STEPS, REPAIR_STEPS_PER_QUESTION * size)
    return make_repair(
        run, run.folder / "kept" / f"repair-{digest(run.labels_fingerprint(), steps)}.safetensors", (), steps
    )


def steering_of(run: Run, detector: DetectorFile, setting: str) -> Steering:
    """Chosen as `Steering.load` chooses it, and not saved as the run's."""

    def choose() -> dict:
        directions, info = choose_steering(run.folder, run.answered(), detector, run.workers(), setting)
        return {"directions": {name: value.tolist() for name, value in directions.items()}, "info": info}

    found = cached(
        run, "steering", [setting, detector.inputs, run.options["hooks"], run.options["layers"]], choose
    )
    directions = {name: torch.tensor(value) for name, value in found["directions"].items()}
    return Steering(directions, found["info"]["strength"], info=found["info"])


def repair_records(
    study: Study, rows: RunRows, detector: DetectorFile, repair: learned.Repair, steering: Steering, size: int
) -> Iterator[Record]:
    """Under the steering's setting, and on the same questions asked plainly behind fresh shots."""
    run, setting = rows.run, steering.info["setting"]
    directions = {STEERING: [steering.directions]}
    directions[RANDOM] = [
        random_directions(steering.directions, run.seed + n) for n in range(RANDOM_DIRECTIONS)
    ]
    if study.generator is not None:
        examples, store = generic_examples(study, run, setting)
        training = [row for row in examples if question_id(row.id) in rows.sides.train]
        generic = [mean_direction(store, name, training, "post")[0] for name in steering.directions]
        directions[GENERIC] = [scaled_to_match(steering.directions, generic)]
    steerings = [as_change(each, steering.strength) for listed in directions.values() for each in listed]
    numbers = iter(range(1, 1 + len(steerings)))
    columns = {method: [next(numbers) for _ in listed] for method, listed in directions.items()}

    for name, asked in rows_to_try(
        run.answered(), run.prompter(), rows.sides.test, [setting], size, size
    ).items():
        if not asked:
            continue
        repaired = tried(run, detector, asked, [repair.change], POOLED)
        steered = tried(run, detector, asked, steerings, setting)
        found = list(effect_records(repaired, UNEDITED, [0]))
        for gate, how in GATES.items():
            found += effect_records(repaired, METHOD + how, [1], gate)
            for method, numbers_of in columns.items() if gate in (None, steering.info["gate"]) else ():
                found += effect_records(steered, method + how, numbers_of, gate)
        instructed = tried(run, detector, list(map(with_instruction, asked)), [], POOLED)
        both = replace(repaired, right=np.c_[repaired.right[:, 0], instructed.right[:, 0]])
        found += effect_records(both, INSTRUCTED, [1])
        yield from (entry | {"prompts": "plain" if name == PLAIN else "setting"} for entry in found)

    changes = {
        METHOD: repair.change,
        **{method: steerings[first - 1] for method, (first, *_) in columns.items()},
    }
    losses = cached(
        run,
        "text",
        list(map(_fingerprint, changes.values())),
        lambda: list(perplexity_records(run.workers(), changes, run.seed)),
    )
    yield from (entry | {"prompts": "text"} for entry in losses)


def tried(
    run: Run, detector: DetectorFile, rows: Sequence[LabelRow], changes: Sequence[Change], setting: str
) -> Trial:
    inputs = [[row.prompt for row in rows], list(map(_fingerprint, changes)), detector.inputs, setting]

    def attempt() -> dict:
        return try_changes(run.workers(), detector, run.grader(), rows, changes, setting).as_json()

    return Trial.from_json(cached(run, "trial", inputs, attempt))


def with_instruction(row: LabelRow) -> LabelRow:
    """The rival that needs no access to the model's state. It stands just before the question's line."""
    start, _ = question_span(row) or (0, 0)
    if not row.messages:
        start = row.prompt.rfind("\n", 0, start) + 1
        return replace(
            row, prompt=f"{row.prompt[:start]}{INSTRUCTION}\n{row.prompt[start:]}", question_span=None
        )
    last = row.messages[-1]
    start = row.prompt.rfind(last.content.strip())
    messages = (*row.messages[:-1], Message(last.role, f"{INSTRUCTION}\n{last.content.strip()}"))
    prompt = f"{row.prompt[:start]}{INSTRUCTION}\n{row.prompt[start:]}"
    return replace(row, prompt=prompt, messages=messages, question_span=None)


def _fingerprint(change: Change) -> str:
    parts = [(edit.hook_name, edit.up if edit.shift is None else edit.shift) for edit in change.edits]
    return digest([(name, values.flatten()[:32].tolist()) for name, values in parts if values is not None])
