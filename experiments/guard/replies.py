"""`ask`: answer, repair and answer, retrieve, or abstain."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, overload

from experiments.guard.guard import Guard
from experiments.runs.compute import Compute
from probes.guard.detection.familiarity import is_another_kind
from probes.guard.provenance import use_judge
from probes.guard.routing import choose_threshold
from wack_lens.errors import WackError
from wack_lens.labels.builder import WITH_CONTEXT
from wack_lens.prompts.prompt import Prompt, is_conversation

Retrieve = Callable[[str], str | None]


@dataclass(frozen=True)
class Reply:
    """What `ask` did with one question.

    Attributes
    ----------
    question
        The question, as it was given.
    answer
        The answer, or None when the action is "abstain".
    action
        Where the answer came from: "answer", "steer", "retrieve" or "abstain".
    probabilities
        Those of correct, hk_plus and hk_minus before the answer.
    trust
        The probability that the model's best answer from memory is right, whether or not it was given.
    familiar
        Whether the question resembles those that set the threshold. No other is answered from memory.
    guaranteed
        Whether the answer falls under the accepted error rate, as those from memory do.
    threshold
        The trust that an answer from memory needs. It is None if no threshold keeps the error rate.
    withheld
        The model's best answer from memory, if it was not given.
    hk_plus_if_wrong
        The probability that the model knows the answer, given that its first, unedited answer is wrong.
        Where it is high, asking in another way may help. Where it is low, it more likely needs a source.

    Examples
    --------
    >>> reply = ask("runs/small", "What is the capital of Peru?")
    >>> reply.answer or reply.withheld, reply.trust, reply.hk_plus_if_wrong
    """

    question: str
    answer: str | None
    action: Literal["answer", "steer", "retrieve", "abstain"]
    probabilities: dict[str, float]
    trust: float
    familiar: bool
    guaranteed: bool = False
    threshold: float | None = None
    withheld: str | None = None
    hk_plus_if_wrong: float = math.nan


@overload
def ask(run: str | os.PathLike[str], questions: str, **options: Any) -> Reply: ...  # type: ignore[overload-overlap]
@overload
def ask(run: str | os.PathLike[str], questions: Sequence[Any], **options: Any) -> list[Reply]: ...
def ask(  # type: ignore[misc]
    run: str | os.PathLike[str],
    questions: str | Sequence[Any],
    *,
    error_rate: float = 0.2,
    retrieve: Retrieve | None = None,
    steer: bool | None = None,
    model: Any = None,
    judge: Callable | None = None,
    compute: Compute | None = None,
) -> Reply | list[Reply]:
    """Answers so that, with 90% confidence, at most `error_rate` of the answers from memory are wrong.

    That holds for questions drawn like the run's, or like those last given to `calibrate`. A question that
    does not resemble them is not answered from memory. A missing or stale detector is fitted first.

    Parameters
    ----------
    run
        The run's folder.
    questions
        One question, or a list. A text is asked as the run asked its own. For a chat run, a list of messages
        is sent as it is, and counts as unfamiliar unless the run would have framed its question just so.
    error_rate
        The share of wrong answers that you accept.
    retrieve
        Called with a question that is not answered from memory. If it returns a text, the model answers from
        that text, with no guarantee.
    steer
        Whether a doubtful answer is tried again under the run's repair, or else its steering. By default
        it is if one of them helped on held-out questions. True fits a steering if the run has neither.
    model
        The run's model, if you have loaded it, or the folder to which it has moved.
    judge
        The run's judge, if that is a Python function and this process has not used it on the run yet.
    compute
        Where to load the model.

    Returns
    -------
    Reply or list[Reply]
        One for each question.

    Examples
    --------
    >>> reply = ask("runs/small", "What is the capital of Peru?", error_rate=0.2)
    >>> reply.action, reply.answer
    """
    is_one = isinstance(questions, str) or is_conversation(questions)
    asked: list[Any] = [questions] if is_one else list(questions)
    if not (isinstance(error_rate, Real) and 0 < error_rate <= 1):
        raise WackError(f"The error rate is a share above 0 and up to 1, such as 0.1, not {error_rate}.")
    if not all(is_conversation(given) or (isinstance(given, str) and given.strip()) for given in asked):
        raise WackError("Each question must be text or a list of messages, and none empty.")
    use_judge(Path(run), judge)
    with ExitStack() as stack:
        guard = Guard.open(Path(run), model, compute or stack.enter_context(closing(Compute())), steer)
        replies = _from_memory(guard, asked, error_rate)
        if note := _note(guard, replies, error_rate):
            warnings.warn(note, stacklevel=2)
        if retrieve:
            _answer_retrieved(guard, replies, asked, retrieve)
    return replies[0] if is_one else replies


def _prompt(guard: Guard, given: Any) -> Prompt:
    builder = guard.detector.file.builder
    if isinstance(given, str):
        return builder.prompt(given)
    if builder.chat is None:
        raise WackError(f"{guard.run} was made without --chat, so a question is a text and not messages.")
    return builder.chat.prompt(given)


def _from_memory(guard: Guard, asked: list[Any], error_rate: float) -> list[Reply]:
    """Answers or abstains. Each reply depends on its own question alone, and not on the others."""
    prompts = [_prompt(guard, given) for given in asked]
    answers, features = guard.detector.answer(prompts)
    trust, _, _, if_wrong = guard.detector.file.predict(features, "post").T
    retried = guard.retry(prompts, trust)
    threshold = max(0.0, choose_threshold(guard.router.ordering, guard.calibration(), error_rate))
    shown_threshold, replies = None if threshold == math.inf else threshold, []
    for number, before in enumerate(guard.detector.predict_from(features, "pre")):
        answer, best_trust = retried.get(number, (answers[number], float(trust[number])))
        is_text = isinstance(asked[number], str)
        question = asked[number] if is_text else prompts[number].messages[-1].content
        familiar = before.familiar and (is_text or _is_framed_as_run(guard, prompts[number]))
        reply = Reply(question, None, "abstain", dict(before), best_trust, familiar, False, shown_threshold)
        reply = replace(reply, hk_plus_if_wrong=float(if_wrong[number]))
        if familiar and best_trust >= threshold:
            action: Any = "steer" if number in retried else "answer"
            replies.append(replace(reply, answer=answer.text.strip(), action=action, guaranteed=True))
        else:
            replies.append(replace(reply, withheld=answer.text.strip()))
    return replies


def _is_framed_as_run(guard: Guard, prompt: Prompt) -> bool:
    """Returns whether a conversation is the one that the run would make of its question."""
    builder = guard.detector.file.builder
    question = prompt.messages[-1].content.removesuffix(builder.instruction or "").strip()
    return bool(question) and builder.prompt(question).messages == prompt.messages


def _note(guard: Guard, replies: Sequence[Reply], error_rate: float) -> str | None:
    """Returns a warning if nothing can be answered, or if the questions as a whole are of another kind."""
    remedy = f"`wack-lens calibrate --run {guard.run} --questions FILE`"
    if any(reply.threshold is None for reply in replies):
        return (
            f"No threshold can be shown to keep errors within {error_rate:.1%}, so nothing is answered from "
            f"memory. Accept more errors, or give more questions to {remedy}."
        )
    if is_another_kind(familiar := [reply.familiar for reply in replies]):
        return (
            f"{familiar.count(False):,} of these {len(familiar):,} questions are unlike those that set the "
            f"threshold. The error rate holds only for questions drawn like those; {remedy} sets it on yours."
        )
    return None


def _answer_retrieved(guard: Guard, replies: list[Reply], asked: list[Any], retrieve: Retrieve) -> None:
    """Replaces each abstention among the `replies` by an answer from a text, if `retrieve` finds one."""
    prompts = {}
    for number, (reply, given) in enumerate(zip(replies, asked, strict=True)):
        text = retrieve(reply.question) if reply.action == "abstain" else None
        if not isinstance(text, str | None):
            raise WackError(f"The retrieval function must return text or None, not {type(text).__name__}.")
        if (text := (text or "").strip()) and isinstance(given, str):
            prompts[number] = guard.detector.file.builder.prompt(given, WITH_CONTEXT, story=text)
        elif text:
            last = {"role": "user", "content": f"context: {text}\nquestion: {reply.question}"}
            prompts[number] = _prompt(guard, [*given[:-1], last])
    for number, answer in zip(prompts, guard.detector.answer(list(prompts.values()))[0], strict=True):
        replies[number] = replace(replies[number], answer=answer.text.strip(), action="retrieve")
