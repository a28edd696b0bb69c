"""`measure_knowledge`: the probability that a model answers each question rightly."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wack_lens.errors import WackError
from wack_lens.judge import Judge
from wack_lens.knowledge.answers import LikelyAnswer, kept_answers, list_answers
from wack_lens.knowledge.framings import knowledge_rows
from wack_lens.labels.builder import PromptBuilder
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow
from wack_lens.models.loading import load_model
from wack_lens.progress import bar
from wack_lens.prompts.shots import Shot, read_shots
from wack_lens.protocol import Protocol
from wack_lens.questions import Question
from wack_lens.questions.records import each_question
from wack_lens.workers import Workers, as_workers

COLUMNS = ("question", "score", "uncertainty", "low", "high", "unsure", "answer", "gold", "relation", "id")
# The variance of a score p between shot sets is about this share of p (1 - p), measured on SmolLM2-135M.
# It counts as one more observation, so that a few prompts that happen to agree do not look certain.
TYPICAL_VARIANCE = 0.14

ShotsLike = Sequence[Shot] | str | os.PathLike[str] | None


def measure_knowledge(
    model: Any,
    questions: Iterable[Any],
    *,
    seed: int = 0,
    chat: bool | None = None,
    system: str | None = None,
    shots: ShotsLike = None,
    judge: Any = None,
    n_prompts: int = 4,
    progress: bool = False,
) -> pd.DataFrame:
    """Scores how well a model knows each fact.

    The score is the probability of a right answer at temperature 0.5, averaged over the question's wordings
    and over several framings: sets of shots for a base model, and instructions to be brief for a chat model.

    Parameters
    ----------
    model
        A model, its name or folder, or `Workers`.
    questions
        `Question`s, records, or (question, answers) pairs.
    seed
        Chooses the framings.
    chat
        Whether to ask through the chat template. By default, a model that has one is asked through it.
    system
        A system prompt, for a chat model.
    shots
        Your own shots, or their file. A chat model then gets them too, as earlier turns.
    judge
        Decides unsure answers, as in `judge_answers`.
    n_prompts
        The most prompts for a question. One whose score is near 0 or 1 needs fewer, down to a quarter.
        Every wording is asked at least once, and all equally often.
    progress
        Whether to show progress bars.

    Returns
    -------
    DataFrame
        A row for each question, in order and with any repeats. `score` runs from 0 to 1, and `uncertainty` is
        its standard error over framings and wordings. For the prompts that were asked, the exact probability
        lies between `low` and `high`. `unsure` is the probability of an answer that the judge cannot decide,
        and `answer` is the likeliest one.

    Examples
    --------
    >>> table = measure_knowledge("gpt2", [("What is the capital of France?", "Paris")])
    >>> table[["question", "score", "answer"]]
    """
    asked = each_question(questions)
    shots, grader = read_shots(shots), Grader(Protocol(), Judge(judge))
    workers = as_workers(load_model(model) if isinstance(model, str | os.PathLike) else model)
    builder = builder_for(workers, seed, chat, system, shots)
    return score_questions(workers, builder, grader, asked, n_prompts=n_prompts, progress=progress)


def builder_for(
    workers: Workers, seed: int = 0, chat: bool | None = None, system: str | None = None, shots: Any = None
) -> PromptBuilder:
    """Returns the builder of a model's prompts. The arguments are those of `measure_knowledge`."""
    if chat is None:
        chat = workers.call(lambda engine, _: engine.tokens.has_chat_template, None)
    template = workers.call(lambda engine, _: engine.tokens.chat, None) if chat else None
    if system is not None and not chat:
        warnings.warn("This model is asked as a base model, so it gets no system prompt.", stacklevel=3)
    builder = PromptBuilder(seed=seed, chat=template, system=system if chat else None)
    return builder if shots is None else replace(builder, shots=shots, good_shots=True)


def score_questions(
    workers: Workers,
    builder: PromptBuilder,
    grader: Grader,
    questions: Sequence[Question],
    n_prompts: int = 4,
    folder: Path | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Returns the table of `measure_knowledge`. With a `folder`, answers are kept, and a call resumes."""
    if not isinstance(n_prompts, Integral) or n_prompts < 1:
        raise WackError(f"n_prompts is a whole number from 1 up, not {n_prompts!r}.")
    facts = {question: _Fact(question) for question in questions}
    kept = kept_answers(workers, builder.protocol, folder)
    with bar("Scoring", 0, "prompts", progress) as shown:
        while wanted := [(f, row) for f in facts.values() for row in f.next_rows(builder, n_prompts)]:
            listed = list_answers(workers, [row for _, row in wanted], builder.protocol, kept, shown)
            for (fact, row), answers in zip(wanted, listed, strict=True):
                fact.add(row, answers, grader)
    return pd.DataFrame([facts[question].summary() for question in questions], columns=list(COLUMNS))


class PromptScore(NamedTuple):
    """The probability of a right answer to one prompt: its estimate, its bounds, and the undecided part."""

    score: float
    low: float
    high: float
    unsure: float


def score_prompt(answers: Sequence[LikelyAnswer], verdicts: Sequence[str], chat: bool) -> PromptScore:
    """Adds up the probability of the right answers, and estimates it for those that were not followed.

    Answers that were not followed count as right if their start is right already. A base model's others
    count as wrong. A chat model's often differ only in their wording: see `_share_right_later`.
    """
    share_right = _share_right_later(answers, verdicts) if chat else {}
    finished, not_followed = dict.fromkeys(("right", "wrong", "unsure"), 0.0), 0.0
    for answer, verdict in zip(answers, verdicts, strict=True):
        if answer.finished:
            finished[verdict] += answer.probability
        else:
            share = 1 if verdict == "right" else share_right.get(tuple(answer.tokens), 0)
            not_followed += share * answer.probability
    score = finished["right"] + not_followed
    low, high = (0.0, 1.0) if answers[0].sampled else (finished["right"], 1 - finished["wrong"])
    return PromptScore(*np.clip([score, low, max(high, score), finished["unsure"]], 0, 1))


def _share_right_later(answers: Sequence[LikelyAnswer], verdicts: Sequence[str]) -> dict[tuple, float]:
    """Returns, for each start of a reply, the share of its probability that is known to end up right.

    After "The capital of Peru", the replies that were not followed are other wordings, and are taken to be
    right as often as that. After "The capital of Peru is" they name other cities. So the replies that begin
    to spell a gold with their very next token are left out of the share.
    """
    at_gold = {tuple(answer.tokens) for answer in answers if answer.spells_gold}
    total: dict[tuple, float] = defaultdict(float)
    right: dict[tuple, float] = defaultdict(float)
    for answer, verdict in zip(answers, verdicts, strict=True):
        tokens = tuple(answer.tokens)
        for length in range(len(tokens) + 1):
            total[tokens[:length]] += answer.probability
            if verdict == "right" and tokens[: length + 1] not in at_gold:
                right[tokens[:length]] += answer.probability
    return {start: probability / total[start] for start, probability in right.items() if probability}


@dataclass
class _Fact:
    """A question, with what the prompts so far have shown."""

    question: Question
    prompts: list[PromptScore] = field(default_factory=list)
    said: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # probability, by answer

    def next_rows(self, builder: PromptBuilder, n_prompts: int) -> list[LabelRow]:
        """Returns the prompts that are still needed: most for a score near 0.5, which varies most."""
        score = np.mean([prompt.score for prompt in self.prompts] or [0])
        share = max(1 / 4, 2 * math.sqrt(score * (1 - score)))
        return knowledge_rows(builder, self.question, math.ceil(share * n_prompts), done=len(self.prompts))

    def add(self, row: LabelRow, answers: Sequence[LikelyAnswer], grader: Grader) -> None:
        """Judges the answers to one more prompt."""
        verdicts = [grader.verdict(row, answer.text, answer.answered).verdict for answer in answers]
        self.prompts.append(score_prompt(answers, verdicts, row.chat))
        for answer in answers:
            if answer.finished:
                self.said[answer.text.strip()] += answer.probability

    def summary(self) -> tuple:
        """Returns the question's values of `COLUMNS`."""
        question, values = self.question, np.array(self.prompts)
        score, low, high, unsure = values.mean(0)
        squares = TYPICAL_VARIANCE * score * (1 - score) + ((values[:, 0] - score) ** 2).sum()
        uncertainty = squares**0.5 / len(values)
        answer = max(self.said, key=self.said.__getitem__)
        about = (question.answers[0], question.relation, question.id)
        return question.question, score, uncertainty, low, high, unsure, answer, *about
