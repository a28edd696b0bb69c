"""Splits of readings that never put a source document on two sides."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from probes.spans.readings import Reading
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled

AnyReading = TypeVar("AnyReading", bound=Reading)

VALIDATION_SPLITS = ("dev", "val", "valid", "validation")
MAX_VALIDATION_ANSWERS = 800  # held in memory, however large the data


def assign_folds(readings: Sequence[Reading], count: int, *keys: str | int) -> list[int]:
    """A fold for each reading. Each task's source documents are shared out evenly."""
    task_of = {reading.source: reading.sample.task_type for reading in reversed(readings)}
    fold_of = {}
    for task in set(task_of.values()):
        sources = shuffled((source for source in task_of if task_of[source] == task), *keys)
        fold_of.update({source: rank % count for rank, source in enumerate(sources)})
    return [fold_of[reading.source] for reading in readings]


def split_validation(readings: Sequence[AnyReading], seed: int) -> tuple[list[AnyReading], list[AnyReading]]:
    """The samples' own validation split, for tasks that have one; of the others, a fifth of the sources."""
    marked = {reading.source for reading in readings if reading.sample.split in VALIDATION_SPLITS}
    marked_tasks = {reading.sample.task_type for reading in readings if reading.source in marked}
    for reading, fold in zip(readings, assign_folds(readings, 5, seed, "validation"), strict=True):
        if fold == 0 and reading.sample.task_type not in marked_tasks:
            marked.add(reading.source)
    training = [reading for reading in readings if reading.source not in marked]
    validation = [reading for reading in readings if reading.source in marked]
    check_both_classes(training, "training")
    check_both_classes(validation, "validation")
    return training, shuffled(validation, seed, name=lambda reading: reading.source)[:MAX_VALIDATION_ANSWERS]


def check_both_classes(readings: Sequence[Reading], name: str) -> None:
    wrong = np.concatenate([np.zeros(0, bool), *(reading.wrong for reading in readings)])
    if wrong.all() or not wrong.any():
        raise WackError(
            f"The {name} rows ({len(readings)} samples) need both wrong and supported words; "
            "give samples from more source documents."
        )
