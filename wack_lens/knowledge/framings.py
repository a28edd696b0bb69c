"""The prompts over which a knowledge score is averaged: a question's wordings, each in another framing.

A framing is what surrounds the question. For a base model it is a set of shots. A chat model is asked as
its users ask it, without shots, so its framing is the instruction that follows the question.
"""

from dataclasses import replace

from wack_lens.hashing import shuffled, uniform
from wack_lens.labels.builder import BRIEF, Case, PromptBuilder
from wack_lens.labels.rows import LabelRow
from wack_lens.questions import Question

FIRST_FRAMINGS = 6  # the questions' first prompts are spread over these, so that no one moves all the scores
INSTRUCTIONS = tuple(
    f"{verb} {manner}."
    for verb in ("Answer", "Reply", "Respond", "Please answer")
    for manner in ("in a few words", "briefly", "concisely", "in a short phrase", "as briefly as you can")
)


def knowledge_rows(builder: PromptBuilder, question: Question, count: int, done: int = 0) -> list[LabelRow]:
    """Returns the question's first `count` prompts, without the `done` that were asked before.

    Every wording is asked at least once, and `count` is rounded down so that all are asked equally often.
    """
    wordings = (question.question, *(question.paraphrases if builder.protocol.paraphrases else ()))
    first = int(uniform("knowledge", question.question) * FIRST_FRAMINGS)
    rows = []
    for number in range(done, max(1, count // len(wordings)) * len(wordings)):
        # Few questions get further prompts, so those all share their shots, which are then computed once.
        is_spread = not done and number < FIRST_FRAMINGS
        framing = (first + number) % FIRST_FRAMINGS if is_spread else FIRST_FRAMINGS + number
        rows.append(framed(builder, question, wordings[number % len(wordings)], framing))
    return rows


def framed(builder: PromptBuilder, question: Question, wording: str, framing: int) -> LabelRow:
    """Returns the row that asks one wording of a question in the builder's framing of this number."""
    worded = Question(wording, question.answers, question.id)
    if builder.instruction == BRIEF and not builder.good_shots:
        instruction = shuffled(INSTRUCTIONS, builder.seed)[framing % len(INSTRUCTIONS)]
        return replace(builder, instruction=instruction).row(Case(worded, (), ()))
    without_shots = Case(worded, (), ())  # for a question whose answer every set of shots gives away
    case = builder.redrawn(Case(question, (), ()), 1 + framing) or without_shots
    return builder.row(replace(case, question=worded))
