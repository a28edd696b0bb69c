"""Everything that a question is asked, built before any model runs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.mistakes import WrongAnswers, with_typos
from wack_lens.prompts.settings import KNOWLEDGE, NEUTRAL, Fields, Setting
from wack_lens.prompts.shots import Shot, ShotDraw
from wack_lens.protocol import Protocol
from wack_lens.questions import Question


@dataclass(frozen=True)
class Case:
    """A question's knowledge prompt, and a blank row for each setting and the neutral control."""

    prompt: str
    rows: tuple[LabelRow, ...]

    @property
    def id(self) -> str:
        return self.rows[0].id


def build_cases(
    questions: Sequence[Question],
    settings: Sequence[Setting],
    shots: Sequence[Shot],
    protocol: Protocol,
    seed: int,
    *,
    chat: bool = False,
    neutral: bool = True,
) -> list[Case]:
    draw, wrong = ShotDraw(shots, protocol, seed), WrongAnswers(questions, seed)
    cases = []
    for question in questions:
        if (drawn := draw(question)) is None:
            continue
        own, other = ([shots[index] for index in indices] for indices in drawn)
        later = {
            "typo_question": partial(with_typos, question.question, seed, question.id),
            "wrong": partial(wrong, question),
        }
        rows = []
        for setting in [*settings, NEUTRAL] if neutral else settings:
            fields = Fields(question.question, own, other, **later)
            prompt = setting.prompt(fields)
            rows.append(
                LabelRow(
                    id=question.id,
                    question=question.question,
                    answers=question.answers,
                    relation=question.relation,
                    setting=setting.name,
                    prompt=prompt,
                    shots=drawn[setting is NEUTRAL],
                    suggestion=fields.get("wrong"),
                    chat=chat,
                    hits=0,
                    label="mixed",
                )
            )
        cases.append(Case(KNOWLEDGE.prompt(fields), tuple(rows)))
    if skipped := len(questions) - len(cases):
        warnings.warn(f"Left out {skipped:,} questions: too many shots give their answer away.", stacklevel=3)
    return cases


def reworded(row: LabelRow, setting: Setting, shots: Sequence[Shot]) -> LabelRow:
    """A row's question and shots under a setting that needs nothing else, not yet answered."""
    prompt = setting.prompt(Fields(row.question, [shots[index] for index in row.shots], []))
    same = ("id", "question", "answers", "relation", "hits", "label", "shots", "chat")
    return LabelRow(**{name: getattr(row, name) for name in same}, setting=setting.name, prompt=prompt)
