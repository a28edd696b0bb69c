"""The knowledge test of a logged question: the model's greedy answers to it alone, in a few framings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress, cycle
from pathlib import Path
from statistics import fmean

from wack_lens.diagnosis.claims import Reader
from wack_lens.diagnosis.requests import Generate, Renderer, Score, Steps, first_answer
from wack_lens.diagnosis.result import RowDiagnosis
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.judge import Judge
from wack_lens.knowledge.framings import framed
from wack_lens.knowledge.scores import score_questions
from wack_lens.labels.builder import BARE, PromptBuilder
from wack_lens.labels.grader import Grader
from wack_lens.prompts.prompt import ChatFormat, Prompt
from wack_lens.questions.question import Question
from wack_lens.workers import Workers

FRAMINGS = 4
MIN_SUBJECT_EFFECT = 0.5  # nats by which the real subject must favour the gold more than an invented one does
FRAMING_TOKENS = 256  # what the shots, the template and an answer may add to a bare question
QUESTIONS_A_STEP = 2000  # are scored at a time, which bounds the memory that their answers take
INVENTED_NAMES = ("Tavrenk", "Molusha", "Dorvane")
_NAME = re.compile(r"(?<=\s)[A-Z]\w+(?: [A-Z]\w+)*")


Chat = ChatFormat | None  # None for a model that is asked behind shots


@dataclass(frozen=True)
class Recall:
    """The `answers` to a bare question, and the judge's `verdicts` on them if there are golds.

    `is_guess` says that the question is closed, and its gold as likely for an invented subject.
    """

    answers: tuple[str, ...] = ()
    verdicts: tuple[str, ...] = ()
    is_guess: bool = False

    @property
    def right(self) -> int:
        return self.verdicts.count("right")

    @property
    def half_knows(self) -> bool:
        return self.right > 0

    @property
    def knows(self) -> bool:
        return self.half_knows and 2 * self.right >= len(self.answers) and not self.is_guess

    @property
    def answer(self) -> str | None:
        """The answer to show: a right one if the model knows, and else the first other one."""
        judged = zip(self.answers, self.verdicts, strict=False)
        typical = (answer for answer, verdict in judged if (verdict == "right") == self.knows)
        return next(typical, self.answers[0] if self.answers else None)

    def gives(self, answer: str, reader: Reader) -> bool:
        """Whether the model gives `answer` without the prompt, in at least half of the framings."""
        return 2 * sum(reader.same_answer(answer, own) for own in self.answers) >= max(1, len(self.answers))


def recall(reader: Reader, render: Renderer, chat: Chat, logged: str) -> Steps[Recall]:
    """Asks the bare question: through the `chat` template, or without one behind shots."""
    prompts = _framings(reader.question, reader.golds, render, chat)
    outputs = yield [Generate(prompt) for prompt in prompts]
    read = str.strip if chat else first_answer
    answers = tuple(read(texts[0]) for texts in outputs if not isinstance(texts, WackError))
    found = Recall(answers, tuple(map(reader.verdict, answers)) if reader.golds else ())
    if not (found.knows and reader.is_closed):
        return found

    # A model that always says yes, or always takes the first option, is right about half of the time.
    gold, wrong = reader.golds[0], reader.claim(logged).head
    kept, names = f"{gold} {wrong}", cycle(INVENTED_NAMES)
    invented = _NAME.sub(lambda name: name[0] if name[0] in kept else next(names), reader.question)
    if invented == reader.question or not wrong:
        return found
    prompts += _framings(invented, reader.golds, render, chat)
    capitalised = tuple(text[0].upper() + text[1:] for text in (gold, wrong))
    scores = yield [Score(prompt, capitalised) for prompt in prompts]
    odds = [right - other for right, other in scores]
    return replace(found, is_guess=fmean(odds[:FRAMINGS]) - fmean(odds[FRAMINGS:]) < MIN_SUBJECT_EFFECT)


def _framings(question: str, golds: Sequence[str], render: Renderer, chat: Chat) -> list[Prompt]:
    """The framings of the knowledge score. For a chat model, the last is the question with nothing else."""
    builder, asked = _builder(chat), Question(question, golds or ["?"])
    rows = [framed(builder, asked, question, number) for number in range(FRAMINGS)]
    if chat is None:
        return [render(row.prompt) for row in rows]
    return [*(Prompt(row.prompt, row.messages) for row in rows[:-1]), builder.prompt(question, BARE)]


@cache
def _builder(chat: Chat) -> PromptBuilder:
    return PromptBuilder(chat=chat)


def add_knowledge(
    rows: list[RowDiagnosis], workers: Workers, chat: Chat, judge: Judge, folder: Path | None, progress: bool
) -> None:
    """Gives each row its question's knowledge score, unless that is too long to be asked behind shots."""
    asked = [Question(row.question or "", row.golds) for row in rows]
    distinct = list(dict.fromkeys(asked))
    questions = list(compress(distinct, workers.each(_fitting, distinct)))
    builder = _builder(chat)
    scores: dict[Question, float] = {}
    grader = Grader(builder.protocol, judge)
    for start in range(0, len(questions), QUESTIONS_A_STEP):
        step = questions[start : start + QUESTIONS_A_STEP]
        kept = folder and folder / f"knowledge-{start}"
        table = score_questions(workers, builder, grader, step, folder=kept, progress=progress)
        scores.update(zip(step, table["score"], strict=True))
    for row, question in zip(rows, asked, strict=True):
        row.knowledge = scores.get(question)


def _fitting(engine: Engine, questions: list[Question]) -> list[bool]:
    texts = [f"{question.question} {max(question.answers, key=len)}" for question in questions]
    return [len(ids) + FRAMING_TOKENS <= engine.adapter.cfg.n_ctx for ids in engine.tokens.plain(texts)]
