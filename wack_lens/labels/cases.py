"""Everything that a question is asked. No model plays a part, except for its own first answer."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.prompts.framing import Framing
from wack_lens.prompts.mistakes import WrongAnswers, with_typos
from wack_lens.prompts.prompt import Message
from wack_lens.prompts.settings import KNOWLEDGE, NEUTRAL, Setting
from wack_lens.prompts.shots import ShotDraw
from wack_lens.protocol import Protocol
from wack_lens.questions import Question

PARAPHRASE = "paraphrase"  # in place of a setting's name
_BARE = Setting(PARAPHRASE, [Message("user", "{question}")])


@dataclass(frozen=True)
class Case:
    """A question with its shots, and other ones for the neutral control."""

    question: Question
    shots: tuple[int, ...]
    other_shots: tuple[int, ...]
    draw: int = 0  # 0 is the run's own; a further draw has other shots, typos and suggestions

    @property
    def id(self) -> str:
        return f"{self.question.id}/{self.draw}" if self.draw else self.question.id


@dataclass(frozen=True)
class Prompter:
    """Turns questions into rows that have a prompt and no answer yet."""

    framing: Framing
    protocol: Protocol
    seed: int
    suggestible: Sequence[Question] = ()  # those whose golds may be suggested

    @cached_property
    def _draw(self) -> ShotDraw:
        return ShotDraw(self.framing.shots, self.protocol, self.seed)

    @cached_property
    def _wrong(self) -> WrongAnswers:
        return WrongAnswers(self.suggestible, self.seed)

    def cases(self, questions: Sequence[Question]) -> list[Case]:
        cases = [Case(question, *drawn) for question in questions if (drawn := self._draw(question))]
        if skipped := len(questions) - len(cases):
            warnings.warn(
                f"Left out {skipped:,} questions: too many shots give their answer away.", stacklevel=3
            )
        return cases

    def redrawn(self, case: Case, draw: int) -> Case | None:
        """With fresh shots, which the neutral control shares, so that only the setting differs."""
        shots = self._draw.fresh(case.question, case.shots, draw)
        return None if shots is None else Case(case.question, shots, shots, draw)

    def row(self, case: Case, setting: Setting, first_answer: str = "") -> LabelRow:
        question, keys = case.question, ("draw", case.draw) if case.draw else ()
        framing = replace(self.framing, show_good_shots=True) if case.draw else self.framing
        fields = framing.fields(
            question.question,
            case.shots,
            case.other_shots,
            typo_question=partial(with_typos, question.question, self.seed, question.id, *keys),
            wrong=partial(self._wrong, question, *keys),
            first_answer=first_answer.strip,
        )
        prompt = framing.prompt(setting, fields)
        shots = case.other_shots if setting is NEUTRAL else case.shots
        return LabelRow(
            id=case.id,
            question=question.question,
            answers=question.answers,
            relation=question.relation,
            subject=question.subject,
            setting=setting.name,
            prompt=prompt.text,
            messages=prompt.messages,
            question_span=prompt.question,
            shots=shots if framing.shows_shots(setting) else (),
            suggestion=fields.get("wrong"),
            chat=framing.is_chat,
            hits=0,
            label="mixed",
        )

    def paraphrased(self, case: Case) -> list[LabelRow]:
        """The knowledge prompt in each other wording and, for a chat model, the bare question."""
        if not self.protocol.paraphrases:
            return []
        question = case.question
        wordings = [Question(text, question.answers, question.id) for text in question.paraphrases]
        rows = [self.row(replace(case, question=wording), KNOWLEDGE) for wording in wordings]
        if self.framing.chat and (self.framing.instruction or self.framing.show_good_shots):
            rows.append(self.row(case, _BARE))
        return [replace(row, setting=PARAPHRASE) for row in rows]

    def reworded(self, row: LabelRow, setting: Setting = KNOWLEDGE) -> LabelRow:
        """A row's question and shots under another setting, with its label and not yet answered."""
        question = question_of(row)
        needs_draw = setting is NEUTRAL or not row.shots or row.setting == NEUTRAL.name
        case = Case(question, *(self._draw(question) or ((), ()) if needs_draw else (row.shots, ())))
        blank = self.row(case, setting, "".join(row.knowledge[:1]))
        return replace(blank, id=row.id, hits=row.hits, label=row.label, knowledge=row.knowledge)


def question_of(row: LabelRow) -> Question:
    subject = row.subject if row.subject and row.subject in row.question else None
    return Question(row.question, row.answers, question_id(row.id), row.relation, subject)
