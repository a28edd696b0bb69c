"""From rows to a detector's examples, running the model only for what the rows lack."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from probes.acting.attempts import Answerer, graded
from probes.acting.detection.readings import Reading, read_answered_rows
from probes.acting.detection.training import Example
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.labels.cases import question_of
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.progress import bar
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
        self, rows: Sequence[LabelRow], source: str, n_contrasted: int = 0
    ) -> tuple[list[LabelRow], list[Example]]:
        """The rows, answered and judged, and an example for each.

        Among the first `n_contrasted`, plain questions that were answered rightly get a wrong answer too.
        """
        answered, readings = dict(enumerate(rows)), {}
        missing = [n for n, row in enumerate(rows) if not self._has_usable_answer(row)]
        with bar("Reading for the detector", len(rows), "prompts", self.progress) as shown:
            for batch in self._batches(missing, rows):
                attempts = self.answerer.prompts([prompt_of(rows[n]) for n in batch])
                for n, attempt in zip(batch, attempts, strict=True):
                    answered[n], readings[n] = graded(rows[n], attempt, self.grader), attempt.reading
                shown.update(len(batch))
            answered |= {n: self.grader.graded(row) for n, row in answered.items() if n not in readings}
            wrong_answers = self._wrong_answers({n: answered[n] for n in range(n_contrasted)})
            contrasts: dict[int, Reading] = {}
            for batch in self._batches(
                (n for n in answered if n in wrong_answers or n not in readings), rows
            ):
                job = partial(_read_pairs, hook_names=self.answerer.hook_names)
                found = self.answerer.workers.each(job, [(answered[n], wrong_answers.get(n)) for n in batch])
                shown.update(sum(n not in readings for n in batch))
                for n, (reading, *wrong) in zip(batch, found, strict=True):
                    readings.setdefault(n, reading)
                    contrasts |= {n: wrong[0]} if wrong else {}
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


def _read_pairs(
    engine: Engine, pairs: list[tuple[LabelRow, str | None]], hook_names: Sequence[str]
) -> list[list[Reading]]:
    """Each row's own answer and then the other one, if it has any. The two share their prompt's tokens."""
    groups = []
    for row, other in pairs:
        others = engine.tokens.continuations([prompt_of(row)], [other]) if other else []
        groups.append([row, *(replace(row, tokens=tuple(tokens)) for tokens in others)])
    readings = iter(read_answered_rows(engine, [row for group in groups for row in group], hook_names))
    return [[next(readings) for _ in group] for group in groups]


def _is_known(row: LabelRow) -> bool | None:
    """A mixed question counts as known if at least half of the knowledge test's answers were right."""
    if row.refused or (row.label in ("mixed", "unsure") and not row.knowledge):
        return None
    return row.known or (row.hits > 0 and 2 * row.hits >= len(row.knowledge))
