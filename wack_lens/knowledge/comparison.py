"""`compare`: the facts that one model has lost or gained against another."""

import gc
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from wack_lens.knowledge.scores import ShotsLike, measure_knowledge
from wack_lens.questions.records import each_question

N_PROMPTS = 12  # at most, for each question and model: a difference of two scores is noisier than one score
# A change must exceed both of these.
SMALLEST_CHANGE = 0.25
STANDARD_ERRORS = 2


def compare(
    before: Any,
    after: Any,
    questions: Iterable[Any],
    *,
    seed: int = 0,
    chat: bool | tuple[bool | None, bool | None] | None = None,
    system: str | None = None,
    shots: ShotsLike = None,
    judge: Any = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Lists the facts that the model `after` has lost or gained against the model `before`.

    Both get the same wordings behind the same shots. A change is reported only if it is larger than what
    other shots and wordings do to these models.

    Parameters
    ----------
    before, after
        Each is a model, its name or folder, or `Workers`. Named models are loaded one at a time.
    questions
        `Question`s, records, or (question, answers) pairs.
    chat
        Whether to ask through the chat template: one choice for both models, or a pair. By default, a model
        that has a template is asked through it.
    system
        A system prompt, for each model that is asked as a chat model.
    seed, shots, judge, progress
        As in `measure_knowledge`.

    Returns
    -------
    DataFrame
        A row for each question, in order and with any repeats. `change` is "lost", "gained" or "same". Beside
        it stand `score_before`, `score_after`, their `difference`, the `margin` that the difference had to
        exceed, and each model's likeliest answer in `answer_before` and `answer_after`.

    Examples
    --------
    >>> table = compare("HuggingFaceTB/SmolLM2-135M", "gpt2", load_questions(limit=50))
    >>> table[table["change"] == "lost"].sort_values("difference")
    """
    asked, tables = each_question(questions), []
    options = {"seed": seed, "system": system, "shots": shots, "judge": judge, "progress": progress}
    chats = chat if isinstance(chat, tuple) else (chat, chat)
    for model, is_chat in zip((before, after), chats, strict=True):
        tables.append(measure_knowledge(model, asked, chat=is_chat, n_prompts=N_PROMPTS, **options))
        gc.collect()  # frees a model that was loaded by name: a hooked model is full of reference cycles
    return compare_scores(*tables)


def compare_scores(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Returns the table of `compare`, from two tables of `measure_knowledge` for the same questions."""
    difference = after["score"] - before["score"]
    noise = STANDARD_ERRORS * np.hypot(before["uncertainty"], after["uncertainty"])
    # The answers that the judge cannot decide may all be right, so they never make a change.
    undecided = np.where(difference < 0, after["unsure"], before["unsure"])
    margin = np.maximum(noise, SMALLEST_CHANGE) + undecided
    table = before[["question"]].assign(
        change=np.select([difference < -margin, difference > margin], ["lost", "gained"], "same"),
        score_before=before["score"],
        score_after=after["score"],
        difference=difference,
        margin=margin,
        answer_before=before["answer"],
        answer_after=after["answer"],
    )
    return pd.concat([table, before[["gold", "relation", "id"]]], axis=1)
