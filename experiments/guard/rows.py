"""Chooses which of a run's questions the guard is trained and tested on, and how each is asked."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from experiments.runs.run import Run
from probes.guard.provenance import split_questions
from probes.splits import Side
from wack_lens.hashing import shuffled, uniform
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.prompts.settings import KNOWLEDGE, NEUTRAL
from wack_lens.questions.question import text_id

PLAIN = KNOWLEDGE.name  # in place of a setting: the question as it is, behind its good shots
PLAIN_SHARE = 2 / 3  # of the rows; the settings share the rest
MIN_PER_SETTING = 100  # training rows. To have so many, a small run asks a question under several settings
MAX_QUESTIONS = 4000  # of one side
MAX_SHOT_SETS = 12


class RunRows:
    """A run's rows, as the guard needs them.

    Every sample is drawn from all the questions, mixed ones too, so it has the run's real shares of the labels.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.labels, self.builder = run, run.answered(), run.builder()
        first = self.labels.under([*self.labels.settings, NEUTRAL.name][0])
        self.by_question = {id: row for id, row in first.items() if id == question_id(id)}
        self.sides = split_questions(self.by_question, run.protocol, run.seed)
        self.misses = Counter(row.setting for row in self.labels if row.label == "hk_plus")
        # The settings under which the model misses enough of what it knows.
        self.settings = [
            name for name in self.labels.settings if self.misses[name] >= run.protocol.min_rows_per_class
        ]
        if (
            run.protocol.shot_sets is None
        ):  # each question has shots of its own, so `ask` borrows some of those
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
        """Returns the settings that change only what a user would type, and whose prompts could reach `ask`."""
        typed = []
        for name in self.settings:
            row = next(iter(self.labels.under(name).values()))
            plain = self.builder.reworded(row)
            start, end = plain.question_span or (0, 0)
            is_framed_alike = row.prompt.startswith(plain.prompt[:start]) and row.prompt.endswith(
                plain.prompt[end:]
            )
            if is_framed_alike and len(row.messages) == len(plain.messages):
                typed.append(name)
        return typed

    def testing(self) -> list[LabelRow]:
        """Returns the router's rows: each test question once, plainly or with a mistake that a user could type."""
        typed, ids = self.typed_settings(), self.sample("test")

        def setting_of(id: str) -> str:
            draw = (uniform(self.run.seed, "way", id) - PLAIN_SHARE) / (1 - PLAIN_SHARE)
            return typed[int(draw * len(typed))] if typed and draw >= 0 else PLAIN

        return [
            row
            for name in (PLAIN, *typed)
            for row in self.asked((i for i in ids if setting_of(i) == name), name)
        ]
