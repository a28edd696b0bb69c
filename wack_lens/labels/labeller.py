"""`label`: the knowledge test, then each setting."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from wack_lens.engine.interventions import Intervention, as_interventions
from wack_lens.errors import WackError
from wack_lens.files import journal, locked
from wack_lens.hashing import digest
from wack_lens.judge import Judge
from wack_lens.labels.answer_cache import AnswerCache
from wack_lens.labels.answers import generate_rows
from wack_lens.labels.builder import Case, PromptBuilder
from wack_lens.labels.grader import Grader, with_kinds
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.selection import unknown_to_answer
from wack_lens.labels.states import bind_rows
from wack_lens.labels.table import Labels
from wack_lens.models.identity import model_key
from wack_lens.prompts.prompt import ChatFormat
from wack_lens.prompts.settings import KNOWLEDGE, Setting, SettingLike, as_settings, fields_of, with_floors
from wack_lens.prompts.shots import Shot, load_shots
from wack_lens.protocol import Protocol, as_protocol, with_options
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

    The knowledge test runs once. The questions that the model knows are then asked under each setting. Of
    the others, only the hk_minus rows that probing will use are asked.

    Parameters
    ----------
    model
        A hooked model, a Hugging Face model, or `Workers`.
    questions
        `Question`s, records, or (question, answers) pairs.
    settings
        Built-in names, `Setting`s or TOML files. By default, the four built-in settings for base models.
    protocol, seed
        The choices of the method, and the seed of every random draw.
    shots, n_shots
        Your own shots or their file, and how many good ones stand before the plain question. By default
        that is the protocol's number for a base model, and none for a chat model.
    chat, system, instruction
        Whether to ask through the chat template, with this system prompt, and with this instruction after
        the question. The default instruction is to be brief.
    neutral
        Whether known questions are also asked behind other good shots, as a control.
    answer_all
        Whether every row is asked under its setting, whatever its label.
    path
        A file that must not exist yet. Finished batches then survive a crash, and the same call resumes.
    batch_tokens, progress
        The tokens in a forward pass, in place of what free memory allows; and whether to show progress.
    judge
        Decides unsure answers, as in `judge_answers`.
    interventions
        Edits of every prompt. They may name the positions "subject", "question" and "question_end".

    Returns
    -------
    Labels
        A row for each question and setting.

    Examples
    --------
    >>> label(model, load_questions(limit=20), ["typos"]).counts()
    """
    protocol = with_options(as_protocol(protocol), {"n_shots": n_shots, "judge": judge})
    chosen = as_settings(settings)
    if not chosen and not neutral:
        raise WackError("There is nothing to label: no setting, and no neutral control.")
    if shots is None or isinstance(shots, str | os.PathLike):
        shots = load_shots(shots)
    asked, workers = as_questions(questions), as_workers(model, batch_tokens)
    builder = PromptBuilder(
        protocol=protocol,
        seed=seed,
        shots=shots,
        chat=chat_format(workers, chat),
        system=system,
        instruction=instruction,
        good_shots=None if n_shots is None else n_shots > 0,
        suggestible=asked,
    )
    bound = []
    if edits := as_interventions(interventions):
        bound = workers.call(partial(bind_rows, edits), list(map(builder.row, builder.cases(asked))))
    with ExitStack() as stack:
        parts = None
        if path is not None:
            stack.enter_context(locked(path := Path(path)))
            if path.exists():
                raise WackError(f"{path} exists; read it with Labels.load, or write elsewhere.")
            shifts = [(b.record, None if b.shift is None else b.shift.tolist()) for b in bound]
            how = digest(model_key(workers.identity), builder.to_json(), shifts)
            parts = stack.enter_context(journal(path, how))
        generate = partial(generate_rows, interventions=bound)
        cache = AnswerCache(lambda: workers, protocol, seed, parts, progress, generate)
        labeller = Labeller(builder, cache, Grader(protocol, Judge(judge)))
        labels = labeller.label(asked, with_floors(chosen) if neutral else chosen, answer_all)
        if path is not None:
            labels.save(path)
    return labels


def chat_format(workers: Workers, chat: bool) -> ChatFormat | None:
    """Returns the model's chat template if `chat` is asked for. Otherwise it notes one that goes unused."""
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
    """Labels questions: the `builder` makes their rows, the `cache` answers them and the `grader` judges."""

    builder: PromptBuilder
    cache: AnswerCache
    grader: Grader

    def label(
        self, questions: Sequence[Question], settings: Sequence[Setting], answer_all: bool = False
    ) -> Labels:
        """Runs the knowledge test on the questions, and then asks them under each setting."""
        cases = self.builder.cases(questions)
        blanks = [[self.builder.row(case, setting) for setting in (KNOWLEDGE, *settings)] for case in cases]
        too_long = self._too_long(blanks)
        cases = [case for case in cases if case.id not in too_long]
        blanks = [rows for rows in blanks if rows[0].id not in too_long]
        tested = self.test(cases, [plain for plain, *_ in blanks])
        rows = [
            self.under(case, setting, test, blank)
            for case, test, (_, *others) in zip(cases, tested, blanks, strict=True)
            for setting, blank in zip(settings, others, strict=True)
        ]
        del blanks
        return self.complete(rows, answer_all)

    def test(self, cases: Sequence[Case], plain: Sequence[LabelRow]) -> list[LabelRow]:
        """Runs the knowledge test on the `plain` rows. A question that it finds unknown is also rephrased."""

        def is_right(row: LabelRow) -> bool:
            return self.grader.verdict(row, row.generation or "").verdict == "right"

        rows = list(map(self.grader.tested, self.cache.test(plain, is_right)))
        wordings = [
            self.builder.paraphrased(case) if row.label == "hk_minus" else []
            for case, row in zip(cases, rows, strict=True)
        ]
        said = iter(self.cache.answer([row for listed in wordings for row in listed], "Rephrasing"))
        for number, listed in enumerate(wordings):
            if answers := [next(said) for _ in listed]:
                row, texts = rows[number], tuple(answer.generation or "" for answer in answers)
                silent = [at for at, answer in enumerate(answers, len(row.knowledge)) if not answer.answered]
                row = replace(row, rephrased=texts, unanswered=(*row.unanswered, *silent))
                rows[number] = self.grader.tested(row)
        return rows

    def under(self, case: Case, setting: Setting, test: LabelRow, blank: LabelRow | None = None) -> LabelRow:
        """Returns a tested question's row under a setting, not yet answered."""
        if blank is None or callable(setting.template) or "first_answer" in fields_of(setting.template):
            blank = self.builder.row(case, setting, first_answer="".join(test.knowledge[:1]).strip())
        tested = ("knowledge", "rephrased", "unanswered", "hits", "label")
        return replace(blank, **{name: getattr(test, name) for name in tested})

    def complete(self, rows: Sequence[LabelRow], answer_all: bool = False) -> Labels:
        """Answers the known rows, and the hk_minus rows that probing will use."""
        by_key = {(row.id, row.setting): row for row in rows}
        waiting = [row for row in rows if row.generation is None and (answer_all or row.known)]
        while waiting := waiting or self._unknown_to_answer(Labels(by_key.values())):
            answered = map(self.grader.graded, self.cache.answer(waiting))
            by_key |= {(row.id, row.setting): row for row in answered}
            waiting = []
        return Labels(with_kinds(list(by_key.values())))

    def _unknown_to_answer(self, labels: Labels) -> list[LabelRow]:
        protocol, seed = self.builder.protocol, self.builder.seed
        by_setting = [list(labels.under(name).values()) for name in labels.settings]
        return [row for rows in by_setting for row in unknown_to_answer(rows, protocol, seed)]

    def _too_long(self, blanks: list[list[LabelRow]]) -> set[str]:
        """Returns the ids of the questions whose gold cannot fit. Too long a prompt is an error now."""
        new = [row for rows in blanks if not self.cache.has_tested(rows[0]) for row in rows]
        too_long = {row.id for row, fits in zip(new, self.cache.fitting(new), strict=True) if not fits}
        if len(too_long) == len(blanks):
            raise WackError("No question is left to label.")
        if too_long:
            limit = self.builder.protocol.answer_tokens
            note = f"Left out {len(too_long):,} questions whose gold is longer than {limit} tokens."
            warnings.warn(note, stacklevel=4)
        return too_long
