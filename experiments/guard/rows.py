"""Chooses which of a run's questions the guard is trained and tested on, and how each is asked."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from experiments.runs.compute import Compute
from experiments.runs.run import Run
from probes.guard.held_model import hold
from probes.guard.provenance import split_questions
from probes.splits import Side
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled, uniform
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.prompts.settings import KNOWLEDGE, NEUTRAL
from wack_lens.questions.question import text_id
from wack_lens.run_files import MANIFEST

PLAIN = KNOWLEDGE.name  # in place of a setting: the question as it is, behind its good shots
PLAIN_SHARE = 2 / 3  # of the rows; the settings share the rest
MIN_PER_SETTING = 100  # training rows. To have so many, a small run asks a question under several settings
MAX_QUESTIONS = 4000  # of one side
MAX_SHOT_SETS = 12


class RunRows:
    """A run's rows, as the guard needs them.

    Every sample is drawn from all the questions, mixed ones too, so its labels have their real shares.
    `settings` are those under which the model misses enough of what it knows.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.labels, self.builder = run, run.answered(), run.builder()
        first = self.labels.under([*self.labels.settings, NEUTRAL.name][0])
        self.by_question = {id: row for id, row in first.items() if id == question_id(id)}
        self.sides = split_questions(self.by_question, run.protocol, run.seed)
        self.misses = Counter(row.setting for row in self.labels if row.label == "hk_plus")
        least = run.protocol.min_rows_per_class
        self.settings = [name for name in self.labels.settings if self.misses[name] >= least]
        if run.protocol.shot_sets is None:  # each question has shots of its own, so `ask` borrows some
            drawn = dict.fromkeys(self.by_question[id].shots for id in self.sample("train"))
            self.builder = replace(self.builder, shot_sets=list(filter(None, drawn))[:MAX_SHOT_SETS])

    def sample(self, side: Side, size: int = MAX_QUESTIONS) -> list[str]:
        """Returns the ids of up to `size` random questions of one side."""
        return shuffled(self.sides[side], self.run.seed, "detector")[:size]

    def text_ids(self, *sides: Side) -> set[str]:
        """Returns the `text_id` of each question on these sides, by which it is known in any other file."""
        return {text_id(self.by_question[id].question) for side in sides for id in self.sides[side]}

    def asked(self, ids: Iterable[str], setting: str) -> list[LabelRow]:
        """Returns the rows that ask these questions under a setting, or plainly."""
        if setting == PLAIN:
            return [self.builder.reworded(self.by_question[id]) for id in ids]
        under = self.labels.under(setting)
        return [under[id] for id in ids if id in under]

    def training(self) -> list[LabelRow]:
        """Returns the rows on which the detector is fitted."""
        ids, rows = self.sample("train"), []
        shares = dict.fromkeys(self.settings, (1 - PLAIN_SHARE) / max(1, len(self.settings)))
        for setting, share in {PLAIN: 1 - sum(shares.values()), **shares}.items():
            count = max(MIN_PER_SETTING, round(share * len(ids)))
            rows += self.asked(ids[:count], setting)
            ids = ids[count:] + ids[:count]
        return rows

    def typed_settings(self) -> list[str]:
        """Returns the settings that change only what a user would type, and so could reach `ask`."""

        def is_typed(row: LabelRow) -> bool:
            plain = self.builder.reworded(row)
            start, end = plain.question_span or (0, 0)
            is_alike = row.prompt.startswith(plain.prompt[:start]) and row.prompt.endswith(plain.prompt[end:])
            return is_alike and len(row.messages) == len(plain.messages)

        return [name for name in self.settings if is_typed(next(iter(self.labels.under(name).values())))]

    def testing(self) -> list[LabelRow]:
        """Returns the router's rows: each test question once, plainly or with a mistake that a user types."""
        typed, ids = self.typed_settings(), defaultdict(list)
        for id in self.sample("test"):
            draw = (uniform(self.run.seed, "way", id) - PLAIN_SHARE) / (1 - PLAIN_SHARE)
            ids[typed[int(draw * len(typed))] if typed and draw >= 0 else PLAIN].append(id)
        return [row for setting in ids for row in self.asked(ids[setting], setting)]


@contextmanager
def open_rows(folder: Path, model: Any, compute: Compute | None) -> Iterator[RunRows]:
    """Opens a run. `model` is None, the run's own model if it is loaded, or where that has moved to."""
    if not (folder / MANIFEST).exists():
        raise WackError(f"{folder} is not a run; `wack-lens probe-sweep --out {folder}` makes one.")
    has_moved = isinstance(model, str | os.PathLike)
    with Run(folder, compute=compute, model=model if has_moved else None) as run:
        if model is not None and not has_moved:
            run.use_model(hold(model, run.manifest.data["model"], f"The run {folder}"))
        yield RunRows(run)
