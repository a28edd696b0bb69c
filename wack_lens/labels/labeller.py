"""`label`: the knowledge test, then each setting."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from wack_lens.engine.interventions import Intervention, as_interventions
from wack_lens.errors import WackError
from wack_lens.files import journal, locked
from wack_lens.hashing import digest
from wack_lens.judge import Judge
from wack_lens.labels.answer_cache import AnswerCache
from wack_lens.labels.cases import Case, Prompter
from wack_lens.labels.grader import Grader, with_kinds
from wack_lens.labels.health import check_prompt
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.selection import unknown_to_answer
from wack_lens.labels.states import bind_rows
from wack_lens.labels.table import Labels
from wack_lens.models.identity import model_key
from wack_lens.prompts.framing import Framing
from wack_lens.prompts.prompt import ChatFormat
from wack_lens.prompts.settings import KNOWLEDGE, NEUTRAL, Setting, SettingLike, as_settings, fields_of
from wack_lens.prompts.shots import Shot, load_shots
from wack_lens.protocol import Protocol, as_protocol
from wack_lens.questions import Question, as_questions
from wack_lens.workers import Workers, as_workers


def label(
    model: Any,
    questions: Iterable[Any],
    settings: SettingLike | Iterable[SettingLike] | None = None,
    *,
    protocol: Protocol | str = "default",
    seed: int = 0,
    shots: Sequence[Shot] | str | os.PathLike[str] | None = None,
    chat: bool = False,
    neutral: bool = True,
    answer_all: bool = False,
    path: str | os.PathLike[str] | None = None,
    batch_tokens: int | None = None,
    progress: bool = False,
    system: str | None = None,
    instruction: str | None = None,
    n_shots: int | None = None,
    judge: Any = None,
    interventions: Intervention | Iterable[Intervention] | None = None,
) -> Labels:
    """Labels each question correct, hk_plus, hk_minus, mixed or unsure, under each setting.

    The knowledge test runs once. Known questions are then asked under each setting (by default the four
    built-in ones) and, unless `neutral` is off, behind other good shots. Of the rest, only the hk_minus
    rows that probing will use are asked, or every row with `answer_all`.

    `chat` asks through the model's chat template, with the `system` prompt, and after the question an
    `instruction`, by default to be brief. `n_shots` good shots stand before the plain question: by default
    the protocol's for a base model, and none for a chat model.
    `judge` decides unsure answers, as in `judge_answers`. `interventions` apply to every prompt, and may
    name the positions "subject", "question" and "question_end".

    With `path`, finished batches survive a crash and the same call resumes; the file must not exist yet.
    `batch_tokens` overrides the budget taken from free memory.
    """
    protocol, chosen = with_options(as_protocol(protocol), n_shots, judge), as_settings(settings)
    if not chosen and not neutral:
        raise WackError("There is nothing to label: no setting, and no neutral control.")
    if shots is None or isinstance(shots, str | os.PathLike):
        shots = load_shots(shots)
    asked, workers = as_questions(questions), as_workers(model, batch_tokens)
    framing = Framing.choose(shots, chat_format(workers, chat), system, instruction, n_shots)
    prompter, bound = Prompter(framing, protocol, seed, asked), []
    if edits := as_interventions(interventions):
        bound = workers.call(
            partial(bind_rows, edits), [prompter.row(case, KNOWLEDGE) for case in prompter.cases(asked)]
        )
    with ExitStack() as stack:
        parts = None
        if path is not None:
            stack.enter_context(locked(path := Path(path)))
            if path.exists():
                raise WackError(f"{path} exists; read it with Labels.load, or write elsewhere.")
            shifts = [(b.record, None if b.edit.shift is None else b.edit.shift.tolist()) for b in bound]
            how = digest(model_key(workers.identity), asdict(protocol), seed, asdict(framing), shifts)
            parts = stack.enter_context(journal(path, how))
        oracle = AnswerCache(lambda: workers, protocol, seed, parts, progress, bound)
        labeller = Labeller(prompter, oracle, Grader(protocol, Judge(judge)))
        labels = labeller.label(asked, [*chosen, NEUTRAL] if neutral else chosen, answer_all)
        if path is not None:
            labels.save(path)
    return labels


def with_options(protocol: Protocol, n_shots: int | None, judge: Any) -> Protocol:
    """Without good shots, the settings that are made of shots still get the protocol's."""
    if n_shots is not None and (not isinstance(n_shots, int) or n_shots < 0):
        raise WackError(f"n_shots is a whole number from 0 up, not {n_shots!r}.")
    return replace(
        protocol, n_shots=n_shots or protocol.n_shots, match=protocol.match if judge is None else "judge"
    )


def chat_format(workers: Workers, chat: bool) -> ChatFormat | None:
    if chat:
        return workers.call(lambda engine, _: engine.tokens.chat, None)
    if workers.call(lambda engine, _: engine.tokens.has_chat_template, None):
        warnings.warn(
            "This model has a chat template, and is being asked as a base model. If it is tuned to chat, "
            "add --chat (chat=True).",
            stacklevel=3,
        )
    return None


@dataclass(frozen=True)
class Labeller:
    prompter: Prompter
    oracle: AnswerCache
    grader: Grader

    def label(
        self, questions: Sequence[Question], settings: Sequence[Setting], answer_all: bool = False
    ) -> Labels:
        cases = self.prompter.cases(questions)
        blanks = [[self.prompter.row(case, setting) for setting in (KNOWLEDGE, *settings)] for case in cases]
        cases, blanks = self._admitted(cases, blanks)
        tested = self.test(cases, [plain for plain, *_ in blanks])
        rows = [
            self.under(case, setting, test, blank)
            for case, test, (_, *others) in zip(cases, tested, blanks, strict=True)
            for setting, blank in zip(settings, others, strict=True)
        ]
        del blanks
        return self.complete(rows, answer_all)

    def test(self, cases: Sequence[Case], plain: Sequence[LabelRow]) -> list[LabelRow]:
        """The knowledge test on the cases' `plain` rows, and in other wordings where it finds nothing."""

        def is_right(row: LabelRow) -> bool:
            return self.grader.verdict(row, row.generation or "").verdict == "right"

        rows = list(map(self.grader.tested, self.oracle.test(plain, is_right)))
        wordings = [
            self.prompter.paraphrased(case) if row.label == "hk_minus" else []
            for case, row in zip(cases, rows, strict=True)
        ]
        said = iter(self.oracle.answer([row for listed in wordings for row in listed], "Rephrasing"))
        return [
            self.grader.tested(replace(row, rephrased=tuple(next(said).generation or "" for _ in listed)))
            if listed
            else row
            for row, listed in zip(rows, wordings, strict=True)
        ]

    def under(self, case: Case, setting: Setting, test: LabelRow, blank: LabelRow | None = None) -> LabelRow:
        """A tested question's row under a setting, not yet answered."""
        if blank is None or callable(setting.template) or "first_answer" in fields_of(setting.template):
            blank = self.prompter.row(case, setting, "".join(test.knowledge[:1]))
        return replace(
            blank, knowledge=test.knowledge, rephrased=test.rephrased, hits=test.hits, label=test.label
        )

    def complete(self, rows: Sequence[LabelRow], answer_all: bool = False) -> Labels:
        """Answers the known rows, and the hk_minus rows that probing will use."""
        by_key = {(row.id, row.setting): row for row in rows}
        waiting = [row for row in rows if row.generation is None and (answer_all or row.known)]
        while waiting := waiting or self._unknown_to_answer(Labels(by_key.values())):
            by_key.update(
                ((row.id, row.setting), self.grader.graded(row)) for row in self.oracle.answer(waiting)
            )
            waiting = []
        return Labels(with_kinds(list(by_key.values())))

    def _unknown_to_answer(self, labels: Labels) -> list[LabelRow]:
        protocol, seed = self.prompter.protocol, self.prompter.seed
        by_setting = [list(labels.under(name).values()) for name in labels.settings]
        return [row for rows in by_setting for row in unknown_to_answer(rows, protocol, seed)]

    def _admitted(
        self, cases: list[Case], blanks: list[list[LabelRow]]
    ) -> tuple[list[Case], list[list[LabelRow]]]:
        """Without the questions whose gold cannot fit. Too long a prompt is an error now, not later."""
        new = [row for rows in blanks if not self.oracle.has_tested(rows[0]) for row in rows]
        for row in new[:1]:
            check_prompt(row.prompt)
        too_long = {row.id for row, fits in zip(new, self.oracle.fitting(new), strict=True) if not fits}
        if len(too_long) == len(cases):
            raise WackError("No question is left to label.")
        if too_long:
            limit = self.prompter.protocol.answer_tokens
            warnings.warn(
                f"Left out {len(too_long):,} questions whose gold is longer than {limit} tokens.",
                stacklevel=4,
            )
        return [c for c in cases if c.id not in too_long], [
            rows for rows in blanks if rows[0].id not in too_long
        ]
