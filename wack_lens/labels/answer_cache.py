"""`AnswerCache`: the answers that a model has given, so that none is generated twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from wack_lens.engine.interventions import Bound
from wack_lens.labels.answers import answer_rows, fitting, sample_rows
from wack_lens.labels.health import check_answers
from wack_lens.labels.rows import LabelRow, question_id, read_rows, write_rows
from wack_lens.progress import bar
from wack_lens.protocol import Protocol
from wack_lens.workers import Workers

_ANSWER_FIELDS = ("generation", "tokens", "cut_off", "answered", "logprob", "first_logprob", "entropy")


def answer_key(row: LabelRow) -> tuple:
    """The golds count, since they decide how long an answer may be."""
    return row.prompt, row.answers


def _test_key(row: LabelRow) -> tuple:
    return question_id(row.id), row.question, row.answers


@dataclass
class AnswerCache:
    """`load` gives the model, and is called only when an answer is missing."""

    load: Callable[[], Workers]
    protocol: Protocol
    seed: int
    journal: Path | None = None  # a folder in which finished batches survive a crash
    progress: bool = False
    bound: Sequence[Bound] = ()
    answered: dict[tuple, LabelRow] = field(default_factory=dict)
    tested: dict[tuple, LabelRow] = field(default_factory=dict)

    def __post_init__(self) -> None:
        parts = sorted(self.journal.glob("part-*")) if self.journal else []
        self._next_part = len(parts)
        for part in parts:
            self.remember(read_rows(part))

    def remember(self, rows: Iterable[LabelRow]) -> None:
        """They must come from this model, under this protocol's way of generating."""
        for row in rows:
            if row.knowledge:
                self.tested[_test_key(row)] = row
            if row.generation is not None:
                self.answered[answer_key(row)] = row

    def has_tested(self, row: LabelRow) -> bool:
        return _test_key(row) in self.tested

    def fitting(self, rows: list[LabelRow]) -> list[bool]:
        return self.load().each(partial(fitting, protocol=self.protocol), rows) if rows else []

    def test(self, rows: Sequence[LabelRow], is_right: Callable[[LabelRow], bool]) -> list[LabelRow]:
        """The rows with the knowledge test's answers. `is_right` serves an early warning."""
        missing = [row for row in rows if not self.has_tested(row)]
        job, seen, warned = partial(sample_rows, seed=self.seed), [], False
        for batch in self._generate("Labelling", "questions", job, missing, len(rows)):
            if not warned:
                seen += batch
                warned = check_answers(seen, is_right, finished=len(seen) == len(missing))
        return [replace(row, knowledge=self.tested[_test_key(row)].knowledge) for row in rows]

    def answer(self, rows: Sequence[LabelRow], stage: str = "Answering") -> list[LabelRow]:
        """The rows with their greedy answers."""
        missing = list({answer_key(r): r for r in rows if answer_key(r) not in self.answered}.values())
        for _ in self._generate(stage, "prompts", answer_rows, missing, len(missing)):
            pass
        return [
            replace(row, **{name: getattr(self.answered[answer_key(row)], name) for name in _ANSWER_FIELDS})
            for row in rows
        ]

    def _generate(
        self, stage: str, unit: str, job: Callable, rows: list[LabelRow], total: int
    ) -> Iterable[list[LabelRow]]:
        if not rows:
            return
        workers = self.load()
        # In the order of their prompts, questions with the same shots meet in one batch.
        batches = workers.batches(sorted(rows, key=lambda row: row.prompt))
        with bar(stage, total, unit, self.progress, done=total - len(rows)) as shown:
            for batch in workers.map(partial(job, protocol=self.protocol, bound=self.bound), batches):
                if self.journal:
                    write_rows(self.journal / f"part-{self._next_part:07}.jsonl", batch)
                    self._next_part += 1
                self.remember(batch)
                shown.update(len(batch))
                yield batch

    def spare(self, used: Iterable[LabelRow]) -> list[LabelRow]:
        """The answers that `used` does not hold, which a later choice of options may want again."""
        held = AnswerCache(self.load, self.protocol, self.seed)
        held.remember(used)
        spare = [row for key, row in self.answered.items() if key not in held.answered]
        held.remember(spare)
        return spare + [row for key, row in self.tested.items() if key not in held.tested]
