"""From rows to a detector's examples, running the model only for what the rows lack."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from experiments.guard.detector_memory import Memory
from probes.guard.attempts import Answerer, Attempt, graded
from probes.guard.detection.readings import Reading, read_answered_rows
from probes.guard.detection.training import Example
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.labels.cases import question_of
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.progress import bar, skip
from wack_lens.prompts.mistakes import WrongAnswers
from wack_lens.prompts.settings import KNOWLEDGE

MAX_CONTRASTS = 150  # of one source


@dataclass(frozen=True)
class Examiner:
    answerer: Answerer
    grader: Grader
    seed: int
    progress: bool = False

    def examples(
        self, rows: Sequence[LabelRow], source: str, n_contrasted: int = 0, memory: Memory | None = None
    ) -> tuple[list[LabelRow], list[Example]]:
        """The rows, answered and judged, and an example for each.

        Among the first `n_contrasted`, plain questions that were answered rightly get a wrong answer too.
        The model is not asked what `memory` holds, and the rest is added to it.
        """
        memory = {} if memory is None else memory
        answered, readings = dict(enumerate(rows)), {}
        unanswered = {n: _key(row) for n, row in enumerate(rows) if not self._has_usable_answer(row)}
        with bar("Reading for the detector", len(rows), "prompts", self.progress) as shown:
            for batch in self._batches((n for n, key in unanswered.items() if key not in memory), rows):
                attempts = self.answerer.prompts([prompt_of(rows[n]) for n in batch])
                memory.update(zip((unanswered[n] for n in batch), attempts, strict=True))
                shown.update(len(batch))
            for n, row in enumerate(rows):
                if n in unanswered:
                    attempt = memory[unanswered[n]]
                    answered[n], readings[n] = graded(row, attempt, self.grader), attempt.reading
                else:
                    answered[n] = self.grader.graded(row)
            wrong_answers = self._wrong_answers({n: answered[n] for n in range(n_contrasted)})
            wanted: dict[int, list[str | None]] = {n: [] if n in readings else [None] for n in answered}
            wanted |= {n: [*wanted[n], wrong] for n, wrong in wrong_answers.items()}
            self._read(answered, wanted, memory, shown)
        for n, row in answered.items():
            if n not in readings:
                readings[n] = memory[_key(row, row.tokens)].reading
        contrasts = {n: memory[_key(rows[n], wrong)].reading for n, wrong in wrong_answers.items()}
        examples = [
            Example(
                readings[n],
                row.id,
                row.setting,
                source,
                row.relation,
                row.verdict == "right",
                _is_known(row),
                (readings[n], contrasts[n]) if n in contrasts else None,
            )
            for n, row in answered.items()
        ]
        return list(answered.values()), examples

    def _read(
        self, rows: Mapping[int, LabelRow], wanted: Mapping[int, list[str | None]], memory: Memory, shown: Any
    ) -> None:
        """Each row's prompt with each of its `wanted` answers. None stands for the row's own."""
        lacking = {
            n: {key: text for text in texts if (key := _key(rows[n], text or rows[n].tokens)) not in memory}
            for n, texts in wanted.items()
        }
        job = partial(_read_answers, hook_names=self.answerer.hook_names)
        for batch in self._batches((n for n in lacking if lacking[n]), list(rows.values())):
            found = self.answerer.workers.each(job, [(rows[n], list(lacking[n].values())) for n in batch])
            for n, readings in zip(batch, found, strict=True):
                memory.update(zip(lacking[n], (Attempt("", (), r) for r in readings), strict=True))
            shown.update(sum(None in lacking[n].values() for n in batch))
        skip(shown, len(rows) - shown.n)

    def _has_usable_answer(self, row: LabelRow) -> bool:
        """Whether `ask` would have got the same, although it gives an answer more room."""
        is_whole = self.answerer.protocol.whole_line and not row.cut_off
        return is_whole and row.tokens is not None and row.logprob is not None

    def _batches(self, numbers: Iterable[int], rows: Sequence[LabelRow]) -> list[list[int]]:
        """Each is work for all the workers at once."""
        workers = self.answerer.workers
        parts = workers.batches(sorted(numbers, key=lambda n: rows[n].prompt))
        starts = range(0, len(parts), workers.count)
        return [[n for part in parts[start : start + workers.count] for n in part] for start in starts]

    def _wrong_answers(self, rows: Mapping[int, LabelRow]) -> dict[int, str]:
        draw, found = WrongAnswers(list(map(question_of, rows.values())), self.seed), {}
        right = [n for n, row in rows.items() if row.verdict == "right" and row.setting == KNOWLEDGE.name]
        for n in right[:MAX_CONTRASTS]:
            with suppress(WackError):  # every question has the same gold
                found[n] = draw(question_of(rows[n]))
        return found


def _key(row: LabelRow, answer: str | tuple[int, ...] | None = None) -> str:
    return digest(row.prompt, bool(row.messages), row.chat, answer)


def _read_answers(
    engine: Engine, asked: list[tuple[LabelRow, list[str | None]]], hook_names: Sequence[str]
) -> list[list[Reading]]:
    """The answers to one row share their prompt's tokens."""

    def answered(row: LabelRow, text: str) -> LabelRow:
        return replace(row, tokens=tuple(engine.tokens.continuations([prompt_of(row)], [text])[0]))

    groups = [[answered(row, text) if text else row for text in texts] for row, texts in asked]
    readings = iter(read_answered_rows(engine, [row for group in groups for row in group], hook_names))
    return [[next(readings) for _ in group] for group in groups]


def _is_known(row: LabelRow) -> bool | None:
    """A mixed question counts as known if at least half of the knowledge test's answers were right."""
    if row.refused or (row.label in ("mixed", "unsure") and not row.knowledge):
        return None
    return row.known or (row.hits > 0 and 2 * row.hits >= len(row.knowledge))
