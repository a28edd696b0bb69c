"""`ask`: answer, repair and answer, retrieve, or abstain."""

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from experiments.guard import format_1
from experiments.guard.guard import Guard, Remedy, open_guard
from experiments.runs.compute import Compute
from probes.guard.attempts import Attempt
from probes.guard.detection.detector import Detector
from probes.guard.detection.familiarity import is_another_kind
from probes.guard.repair import learned
from probes.guard.repair.directions import as_change
from probes.guard.repair.steering import Steering, best_of, saved_steerings, steering_file
from probes.guard.router import Router
from probes.guard.routing import choose_threshold
from wack_lens.errors import WackError
from wack_lens.models.identity import check_same_model
from wack_lens.prompts.prompt import Prompt, is_conversation

Retrieve = Callable[[str], str | None]


@dataclass(frozen=True)
class Reply:
    """`answer` is None when the action is "abstain". The probabilities are those before the answer.

    `trust` is the probability that the model's best answer from memory is right, given or not. `familiar`
    says whether the question resembles those that the router was set on, and `guaranteed` whether this
    answer falls under the accepted error rate.
    """

    question: str
    answer: str | None
    action: Literal["answer", "steer", "retrieve", "abstain"]
    probabilities: dict[str, float]
    trust: float | None = None
    familiar: bool | None = None
    guaranteed: bool = False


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
    compute: Compute | None = None,
) -> Reply | list[Reply]:
    """Answers so that, with 90% confidence, at most `error_rate` of its answers are wrong.

    That holds for questions drawn like the run's, or like those last given to `calibrate`. A question is
    a text, which is framed as the run's were, or for a chat run a list of messages, which is sent as it is.
    Instead of abstaining, it calls `retrieve(question)` and answers from that text, with no such promise.

    A doubtful answer is tried again under the run's repair, or else its steering, if it has one that
    helped on held-out questions. `steer=True` uses one in any case, fitting a steering if there is none,
    and False uses none. `model` is the run's own: loaded already, or where it has moved to.
    """
    is_one = isinstance(questions, str) or is_conversation(questions)
    asked: list[Any] = [questions] if is_one else list(questions)
    if not (isinstance(error_rate, Real) and 0 < error_rate <= 1):
        raise WackError(f"The error rate is a share above 0 and up to 1, such as 0.1, not {error_rate}.")
    if not all(is_conversation(given) or (isinstance(given, str) and given.strip()) for given in asked):
        raise WackError("Each question must be text or a list of messages, and none empty.")
    folder = Path(run)
    with ExitStack() as stack:
        compute = compute or stack.enter_context(closing(Compute()))
        uses_repair = steer is not False and (folder / learned.FILE).exists()
        guard = open_guard(folder, model, compute, keep_format_1=not uses_repair)
        prompts = [_prompt(guard, given) for given in asked]
        replies = _from_memory(guard, prompts, asked, error_rate, steer) if asked else []
        if retrieve:
            replies = _with_retrieved(guard, replies, asked, retrieve)
    return replies[0] if is_one else replies


def _prompt(guard: Guard, given: Any) -> Prompt:
    if isinstance(given, str):
        return guard.detector.questioner.prompt(given)
    if not guard.detector.questioner.framing.is_chat:
        raise WackError(f"{guard.run} was made without --chat, so a question is a text and not messages.")
    return guard.workers.call(lambda engine, messages: engine.tokens.as_prompt(messages), given)


def _from_memory(
    guard: Guard, prompts: list[Prompt], asked: list[Any], error_rate: float, steer: bool | None
) -> list[Reply]:
    attempts = guard.answerer.prompts(prompts)
    before = Detector(guard.workers, guard.detector).judge([attempt.reading for attempt in attempts], "pre")
    trust = guard.trust(attempts)
    if isinstance(guard.router, Router):
        remedy = _remedy(guard, steer)
        threshold = choose_threshold(guard.router.ordering, guard.calibration(remedy), error_rate)
        answers_nothing, steered = threshold == np.inf, {}
        for n, (attempt, new_trust) in (guard.retry(prompts, trust, remedy.change) if remedy else {}).items():
            steered[n], trust[n] = attempt, new_trust
        is_answered = trust >= threshold
    else:
        chances = np.array([list(prediction.values()) for prediction in before])
        is_answered, steered, answers_nothing = _as_format_1_did(guard, prompts, chances, error_rate, steer)
    if answers_nothing:
        warnings.warn(
            f"No threshold can be shown to keep errors within {error_rate:.1%}, so nothing is answered from "
            "memory; accept more errors, or calibrate on more questions.",
            stacklevel=3,
        )
    # If many of a batch are unfamiliar, the rest only happen to look familiar.
    is_at_home = not is_another_kind([prediction.familiar is not False for prediction in before])
    replies = []
    for n, (given, prediction) in enumerate(zip(asked, before, strict=True)):
        question = given if isinstance(given, str) else prompts[n].messages[-1].content
        reply = Reply(question, None, "abstain", dict(prediction), float(trust[n]), prediction.familiar)
        if is_answered[n]:
            # Other messages than the run's own are another kind of prompt, whatever their states say.
            guaranteed = (
                is_at_home and bool(prediction.familiar) and _is_framed_as_run(guard, prompts[n], given)
            )
            action: Any = "steer" if n in steered else "answer"
            text = steered.get(n, attempts[n]).text.strip()
            reply = replace(reply, answer=text, action=action, guaranteed=guaranteed)
        replies.append(reply)
    _warn_unless_guaranteed(guard, replies)
    return replies


def _is_framed_as_run(guard: Guard, prompt: Prompt, given: Any) -> bool:
    if isinstance(given, str):
        return True
    questioner = guard.detector.questioner
    question = prompt.messages[-1].content.removesuffix(questioner.framing.instruction).strip()
    return bool(question) and questioner.prompt(question).messages == prompt.messages


def _remedy(guard: Guard, steer: bool | None) -> Remedy | None:
    if steer is False:
        return None
    if (guard.run / learned.FILE).exists():
        repair = learned.Repair.load(guard.run)
        check_same_model(repair.info["model"], guard.detector.model, f"The repair in {guard.run}")
        if steer or repair.info["helps"]:
            return Remedy(repair.change, guard.run / learned.FILE, repair.info["questions"])
    found = [Steering.load(guard.run, model=guard.workers)] if steer else saved_steerings(guard.run)
    if not (found and (steer or best_of(found).info["helps"])):
        return None
    steering = best_of(found)
    path = guard.run / steering_file(steering.info["setting"])
    return Remedy(as_change(steering.directions, steering.strength), path, steering.info.get("questions", ()))


def _as_format_1_did(
    guard: Guard, prompts: list[Prompt], chances: np.ndarray, error_rate: float, steer: bool | None
) -> tuple[np.ndarray, dict[int, Attempt], bool]:
    assert not isinstance(guard.router, Router)
    steering = Steering.load(guard.run, setting=guard.router["steering"], model=guard.workers)
    steers = steering.info["helps"] if steer is None else steer
    thresholds = format_1.choose_thresholds(guard.router, steers, error_rate)
    answered, to_steer = format_1.masks(chances, thresholds)
    again, change = np.flatnonzero(to_steer).tolist(), as_change(steering.directions, steering.strength)
    steered = dict(zip(again, guard.answerer.prompts([prompts[n] for n in again], change), strict=True))
    return answered | to_steer, steered, bool(np.isinf(thresholds).all())


def _warn_unless_guaranteed(guard: Guard, replies: Sequence[Reply]) -> None:
    answered = [reply for reply in replies if reply.answer is not None]
    if not (count := sum(not reply.guaranteed for reply in answered)):
        return
    reason = "their questions are unlike those that it was set on"
    if guard.detector.is_format_1:
        reason = "this run's detector is of the first release, and cannot tell which questions it is fit for"
    warnings.warn(
        f"The accepted error rate is not guaranteed for {count:,} of {len(answered):,} answers: {reason}. "
        f"`wack-lens calibrate --run {guard.run} --questions FILE` sets it on questions like yours.",
        stacklevel=4,
    )


def _with_retrieved(guard: Guard, replies: list[Reply], asked: list[Any], retrieve: Retrieve) -> list[Reply]:
    prompts = {}
    for n, (reply, given) in enumerate(zip(replies, asked, strict=True)):
        text = retrieve(reply.question) if reply.action == "abstain" else None
        if not isinstance(text, str | None):
            raise WackError(f"The retrieval function must return text or None, not {type(text).__name__}.")
        if text and text.strip() and isinstance(given, str):
            prompts[n] = guard.detector.questioner.with_context(given, text)
        elif text and text.strip():
            last = {"role": "user", "content": f"context: {text.strip()}\nquestion: {reply.question}"}
            prompts[n] = _prompt(guard, [*given[:-1], last])
    attempts = dict(zip(prompts, guard.answerer.prompts(list(prompts.values())), strict=True))
    return [
        replace(reply, answer=attempts[n].text.strip(), action="retrieve") if n in attempts else reply
        for n, reply in enumerate(replies)
    ]
