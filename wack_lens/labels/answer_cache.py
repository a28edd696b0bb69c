"""`AnswerCache`: the answers that a model has given, so that none is generated twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from wack_lens.hashing import digest
from wack_lens.labels.answers import Generate, answer_room, answer_rows, fitting, generate_rows, sample_rows
from wack_lens.labels.grader import judge_ahead
from wack_lens.labels.health import check_answers
from wack_lens.labels.rows import LabelRow, question_id, read_rows, write_rows
from wack_lens.progress import bar
from wack_lens.protocol import Protocol
from wack_lens.workers import Workers

_ANSWER_FIELDS = ("generation", "tokens", "cut_off", "answered", "logprob", "first_logprob", "entropy")


def _answer_key(row: LabelRow) -> str:
    return row.prompt


def _test_key(row: LabelRow) -> tuple[str, str]:
    return question_id(row.id), row.question


@dataclass
class AnswerCache:
    """Holds the greedy answer to each prompt, and the knowledge test's answers to each question.

    `load` gives the model, and is called only when an answer is missing.
    """

    load: Callable[[], Workers]
    protocol: Protocol
    seed: int
    journal: Path | None = None  # a folder in which finished batches survive a crash
    progress: bool = False
    generate: Generate = generate_rows
    answered: dict[str, LabelRow] = field(default_factory=dict)
    tested: dict[tuple, LabelRow] = field(default_factory=dict)

    def __post_init__(self) -> None:
        parts = sorted(self.journal.glob("part-*")) if self.journal else []
        self.has_changed = bool(parts)  # whether it holds anything that was not given to `remember`
        for part in parts:
            self.remember(read_rows(part))

    def remember(self, rows: Iterable[LabelRow]) -> None:
        """Adds the answers of `rows`, where none is held. They must come from this model and protocol."""
        for row in rows:
            if row.knowledge:
                unanswered = tuple(at for at in row.unanswered if at < len(row.knowledge))
                self.tested.setdefault(_test_key(row), replace(row, unanswered=unanswered, rephrased=()))
            if row.generation is not None:
                self.answered.setdefault(_answer_key(row), row)

    def rows(self) -> list[LabelRow]:
        """Returns rows that hold every answer once, for `remember` to read again."""
        answered = (replace(row, knowledge=(), rephrased=()) for _, row in sorted(self.answered.items()))
        tested = (replace(row, generation=None, tokens=None) for _, row in sorted(self.tested.items()))
        return [*answered, *tested]

    def has_tested(self, row: LabelRow) -> bool:
        """Returns whether the knowledge test has asked this question, with these golds."""
        return _test_key(row) in self.tested and self.tested[_test_key(row)].answers == row.answers

    def fitting(self, rows: list[LabelRow]) -> list[bool]:
        """Returns whether each row's gold fits in an answer. Raises if a prompt is too long."""
        return self.load().each(partial(fitting, protocol=self.protocol), rows) if rows else []

    def test(self, rows: Sequence[LabelRow], is_right: Callable[[LabelRow], bool]) -> list[LabelRow]:
        """Returns the rows with the knowledge test's answers. `is_right` serves an early warning."""
        missing = self._missing(rows, self.tested, _test_key)
        job, seen, warned = partial(sample_rows, seed=self.seed), [], False
        for batch in self._generate("Labelling", "questions", job, missing, len(rows)):
            if not warned:
                seen += batch
                warned = check_answers(seen, is_right, finished=len(seen) == len(missing))
        return [_with(row, self.tested[_test_key(row)], ("knowledge", "unanswered")) for row in rows]

    def answer(self, rows: Sequence[LabelRow], stage: str = "Answering") -> list[LabelRow]:
        """Returns the rows with their greedy answers."""
        # Without `knowledge`, so that after a crash no such row is taken for its question's own test.
        missing = [replace(row, knowledge=()) for row in self._missing(rows, self.answered, _answer_key)]
        for _ in self._generate(stage, "prompts", answer_rows, missing, len(missing)):
            pass
        return [_with(row, self.answered[_answer_key(row)], _ANSWER_FIELDS) for row in rows]

    def _missing(self, rows: Sequence[LabelRow], held: dict, key: Callable) -> list[LabelRow]:
        """Returns the rows that must be asked, each once.

        A question's golds decide its shots and how long its answer may be. So when they have changed, an
        answer is forgotten unless both of those have stayed the same.
        """
        changed = [(row, held[key(row)]) for row in rows if held.get(key(row), row).answers != row.answers]
        self.has_changed |= bool(changed)
        both = [row for pair in changed for row in pair]
        rooms = self.load().each(partial(answer_room, protocol=self.protocol), both) if both else []
        for (row, old), room, old_room in zip(changed, rooms[::2], rooms[1::2], strict=True):
            if room == old_room and row.shots in ((), old.shots):
                held[key(row)] = replace(old, answers=row.answers)
            else:
                held.pop(key(row), None)
        return list({key(row): row for row in rows if key(row) not in held}.values())

    def _generate(
        self, stage: str, unit: str, job: Callable, rows: list[LabelRow], total: int
    ) -> Iterable[list[LabelRow]]:
        if not rows:
            return
        workers, self.has_changed = self.load(), True
        # In the order of their prompts, questions with the same shots meet in one batch.
        batches = workers.batches(sorted(rows, key=lambda row: row.prompt))
        with bar(stage, total, unit, self.progress, done=total - len(rows)) as shown:
            for batch in workers.map(partial(job, protocol=self.protocol, generate=self.generate), batches):
                if self.journal:
                    write_rows(self.journal / f"part-{digest([row.prompt for row in batch])}.jsonl", batch)
                self.remember(batch)
                workers.meanwhile(partial(judge_ahead, row, self.protocol) for row in batch)
                shown.update(len(batch))
                yield batch


def _with(row: LabelRow, source: LabelRow, names: Sequence[str]) -> LabelRow:
    return replace(row, **{name: getattr(source, name) for name in names})
