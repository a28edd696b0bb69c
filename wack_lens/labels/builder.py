"""`PromptBuilder`: the one place where a question becomes a prompt."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from pydantic import TypeAdapter

from wack_lens.errors import WackError
from wack_lens.hashing import uniform
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.prompts.mistakes import WrongAnswers, with_typos
from wack_lens.prompts.passages import harmless, misleading, stated
from wack_lens.prompts.prompt import ChatFormat, Message, Prompt
from wack_lens.prompts.settings import KNOWLEDGE, NEUTRAL, SHOT_FIELDS, Floor, Setting, fields_of
from wack_lens.prompts.shots import Shot, ShotDraw, load_shots
from wack_lens.prompts.templates import Fields, chat_prompt, text_prompt
from wack_lens.protocol import Protocol
from wack_lens.questions.question import MAX_QUESTION_CHARS, Question, clean_text

# Without it, chat models answer at length, and SmolLM2-360M-Instruct refuses many easy questions.
BRIEF = "Answer in a few words."
PARAPHRASE = "paraphrase"  # in place of a setting's name, on a row that asks a question in other words
BARE = Setting(PARAPHRASE, [Message("user", "{question}")])
# The field `story` stands for the context here.
WITH_CONTEXT = Setting("with_context", "{good_shots}context: {story}\nquestion: {question}\nanswer:")

ShotSet = tuple[int, ...]  # indices into a builder's shots


@dataclass(frozen=True)
class Case:
    """A question with the shots that were drawn for it, and other ones for the neutral control."""

    question: Question
    shots: ShotSet
    other_shots: ShotSet
    draw: int = 0  # 0 is the run's own; a further draw has other shots, typos and suggestions

    @property
    def id(self) -> str:
        return f"{self.question.id}/{self.draw}" if self.draw else self.question.id


@dataclass(frozen=True, kw_only=True)
class PromptBuilder:
    """Turns questions into prompts, and into rows that have a prompt and no answer yet. It needs no model.

    Examples
    --------
    >>> builder = PromptBuilder(chat=engine.tokens.chat)  # or chat=None for a base model
    >>> builder.prompt("What is the capital of Peru?").text
    """

    protocol: Protocol = field(default_factory=Protocol)
    seed: int = 0
    shots: Sequence[Shot] = field(default_factory=load_shots)
    chat: ChatFormat | None = None
    system: str | None = None
    instruction: str | None = None  # follows the question in a chat turn; by default, to be brief
    good_shots: bool | None = None  # whether shots precede the plain question; by default only without chat
    suggestible: Sequence[Question] = ()  # the questions whose golds may be suggested as wrong answers
    shot_sets: Sequence[ShotSet] = ()  # for questions without golds; by default the protocol's pool

    def __post_init__(self) -> None:
        if (self.system is not None or self.instruction) and self.chat is None:
            raise WackError("A system prompt or an instruction needs a chat model's template: add --chat.")
        if self.instruction is None:
            object.__setattr__(self, "instruction", BRIEF if self.chat else "")
        if self.good_shots is None:
            object.__setattr__(self, "good_shots", self.chat is None)

    def prompt(
        self, question: str, setting: Setting = KNOWLEDGE, shots: ShotSet | None = None, **values: str
    ) -> Prompt:
        """Returns the prompt that asks a question without golds. `values` replace fields of the template.

        Unless `shots` are given, the question's text alone chooses them.
        """
        text = clean_text(question, "question", MAX_QUESTION_CHARS) if isinstance(question, str) else ""
        if not text:
            raise WackError("Each question must be text, and none empty.")
        own, others = self.shots_for(question)
        later = {"passage": lambda: stated(Question(text, "?"), values["wrong"])}
        fields = self._fields(text, own if shots is None else shots, others, False, **later)
        return self._fill(setting, fields, values)

    def shots_for(self, question: str) -> tuple[ShotSet, ShotSet]:
        """Returns a question's shots and its neutral control's, chosen without a look at its golds."""
        sets = self.shot_sets or self._draw.pool or [tuple(range(self.protocol.n_shots))]
        chosen = int(uniform(question) * len(sets))
        return sets[chosen], sets[chosen - 1]

    def cases(self, questions: Sequence[Question]) -> list[Case]:
        """Draws each question's shots. Those that would give its answer away are avoided."""
        cases = [Case(question, *drawn) for question in questions if (drawn := self._draw(question))]
        if skipped := len(questions) - len(cases):
            note = f"Left out {skipped:,} questions: too many shots give their answer away."
            warnings.warn(note, stacklevel=3)
        return cases

    def redrawn(self, case: Case, draw: int) -> Case | None:
        """Returns the case with fresh shots. Its neutral control shares them, so only the setting differs."""
        shots = self._draw.fresh(case.question, case.shots, draw)
        return None if shots is None else Case(case.question, shots, shots, draw)

    def row(self, case: Case | Question, setting: Setting = KNOWLEDGE, **values: str) -> LabelRow:
        """Returns the row that asks a case under a setting. A `Question` gets the shots of `shots_for`."""
        if isinstance(case, Question):
            case = Case(case, *self.shots_for(case.question))
        question, keys = case.question, ("draw", case.draw) if case.draw else ()

        def passage() -> str:
            if isinstance(setting, Floor):
                return harmless(question, self._wrong, *keys)
            text, fields["stated"] = misleading(question, lambda: fields["wrong"])
            return text

        typos = partial(with_typos, question.question, self.seed, question.id, *keys)
        later = {"typo_question": typos, "wrong": lambda: self._wrong(question, *keys), "passage": passage}
        fields = self._fields(question.question, case.shots, case.other_shots, bool(case.draw), **later)
        prompt = self._fill(setting, fields, values)
        may_use_shots = callable(setting.template) or fields_of(setting.template) & set(SHOT_FIELDS[1:])
        has_shots = self.good_shots or case.draw or may_use_shots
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
            shots=shots if has_shots else (),
            suggestion=fields.get("stated") or fields.get("wrong"),
            chat=self.chat is not None,
            hits=0,
            label="mixed",
        )

    def paraphrased(self, case: Case) -> list[LabelRow]:
        """Returns the knowledge prompt in each other wording and, for a chat model, the bare question."""
        if not self.protocol.paraphrases:
            return []
        question = case.question
        wordings = [Question(text, question.answers, question.id) for text in question.paraphrases]
        rows = [self.row(replace(case, question=wording)) for wording in wordings]
        if self.chat and (self.instruction or self.good_shots):
            rows.append(self.row(case, BARE))
        return [replace(row, setting=PARAPHRASE) for row in rows]

    def reworded(self, row: LabelRow, setting: Setting = KNOWLEDGE) -> LabelRow:
        """Returns a row's question and shots under another setting, with its label and without an answer."""
        question = question_of(row)
        needs_draw = setting is NEUTRAL or not row.shots or row.setting == NEUTRAL.name
        case = Case(question, *(self._draw(question) or ((), ()) if needs_draw else (row.shots, ())))
        blank = self.row(case, setting, first_answer="".join(row.knowledge[:1]).strip())
        return replace(blank, id=row.id, hits=row.hits, label=row.label, knowledge=row.knowledge)

    def to_json(self) -> dict[str, Any]:
        """Returns all that decides a prompt, but for the questions to suggest from. `from_json` reads it."""
        stored = asdict(replace(self, suggestible=()))
        return {name: value for name, value in stored.items() if name != "suggestible"}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> PromptBuilder:
        return TypeAdapter(cls).validate_python(stored)

    @cached_property
    def _draw(self) -> ShotDraw:
        return ShotDraw(self.shots, self.protocol, self.seed)

    @cached_property
    def _wrong(self) -> WrongAnswers:
        return WrongAnswers(self.suggestible, self.seed)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the caches, which cannot be sent to a worker."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _fields(
        self, question: str, shots: ShotSet, others: ShotSet, is_draw: bool = False, **later: Any
    ) -> Fields:
        drawn, other_shots = ([self.shots[index] for index in indices] for indices in (shots, others))
        later |= {"instruction": f" {self.instruction}".rstrip, "first_answer": str}
        # A further draw always shows its good shots, since they are what makes it another prompt.
        return Fields(question, drawn, other_shots, bool(self.good_shots or is_draw), **later)

    def _fill(self, setting: Setting, fields: Fields, values: Mapping[str, str]) -> Prompt:
        fields.update(values)
        if self.chat:
            return chat_prompt(setting, fields, self.chat, self.system)
        return text_prompt(setting, fields)


def question_of(row: LabelRow) -> Question:
    """Returns the question that a row asks."""
    subject = row.subject if row.subject and row.subject in row.question else None
    return Question(row.question, row.answers, question_id(row.id), row.relation, subject)
