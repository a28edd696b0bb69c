"""`ask`: answer, steer and answer, retrieve, or abstain."""

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from experiments.answering.router import read_router, save_router
from experiments.answering.trials import Trials
from experiments.runs.compute import Compute
from experiments.runs.run import Run
from probes.acting.detector import Detector, probabilities, read_detectors
from probes.acting.routing import choose_thresholds
from probes.acting.steering import Steering, as_edits
from probes.fitting.probe import Probe
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.errors import WackError
from wack_lens.hashing import uniform
from wack_lens.labels.answers import CHAT_TOKENS, spoken
from wack_lens.labels.selection import CLASSES
from wack_lens.prompts.prompt import Prompt
from wack_lens.protocol import Protocol
from wack_lens.questions.question import MAX_QUESTION_CHARS, clean_text


@dataclass(frozen=True)
class Reply:
    """`answer` is None when the action is "abstain". The probabilities are those before the answer."""

    question: str
    answer: str | None
    action: Literal["answer", "steer", "retrieve", "abstain"]
    probabilities: dict[str, float]


@overload
def ask(run: str | os.PathLike[str], questions: str, **options: Any) -> Reply: ...  # type: ignore[overload-overlap]
@overload
def ask(run: str | os.PathLike[str], questions: Sequence[str], **options: Any) -> list[Reply]: ...
def ask(  # type: ignore[misc]
    run: str | os.PathLike[str],
    questions: str | Sequence[str],
    *,
    error_rate: float = 0.2,
    retrieve: Callable[[str], str | None] | None = None,
    steer: bool | None = None,
    model: Any = None,
    compute: Compute | None = None,
) -> Reply | list[Reply]:
    """Answers where at most `error_rate` of such answers were wrong on the run's validation questions.

    Instead of abstaining, it calls `retrieve(question)` and answers from that text, with no such promise.
    By default it steers only if that beat a random direction. `model` spares loading the run's model.
    The first call on a run tries steering on its questions, which takes minutes and is kept.
    """
    asked = [questions] if isinstance(questions, str) else list(questions)
    if not 0 < error_rate <= 1:
        raise WackError(f"The error rate is a share above 0 and up to 1, such as 0.1, not {error_rate}.")
    if not all(isinstance(question, str) and question.strip() for question in asked):
        raise WackError("Each question must be text, and none empty.")
    folder = Path(run)
    info = read_detectors(folder)[1]
    with ExitStack() as stack:
        compute = compute or stack.enter_context(closing(Compute()))
        made = info["model"]
        if model is None:
            model = compute.load(made["name"], made["revision"], made["dtype"])
        detector = Detector.load(folder, model)
        while (router := read_router(folder, info["inputs"])) is None:
            with Run(folder, compute=compute) as opened:
                opened.use_model(detector.workers)
                save_router(Trials(opened, 1000))
            detector, info = Detector.load(folder, detector.workers), read_detectors(folder)[1]
        replies = _route(folder, detector, router, asked, error_rate, retrieve, steer)
    return replies[0] if isinstance(questions, str) else replies


def _route(
    folder: Path,
    detector: Detector,
    router: dict[str, Any],
    questions: list[str],
    error_rate: float,
    retrieve: Callable[[str], str | None] | None,
    steer: bool | None,
) -> list[Reply]:
    steering = Steering.load(folder, setting=router["steering"])
    wrong, steers = np.array(router["wrong"]), steering.info["helps"] if steer is None else steer
    limits = choose_thresholds(
        np.array(router["chances"]), wrong[:, 0], wrong[:, 1] if steers else None, error_rate
    )
    if np.isinf([limits.answer, limits.steer]).all():
        warnings.warn(
            f"No threshold keeps errors within {error_rate:.1%} on the {len(wrong):,} validation rows, so "
            "nothing is answered from memory; accept more errors, or label more questions.",
            stacklevel=3,
        )

    def prompt(question: str, context: str = "") -> str:
        prefix = router["prefixes"][int(uniform(question) * len(router["prefixes"]))]
        return f"{prefix}{context}question: {clean_text(question, 'question', MAX_QUESTION_CHARS)}\nanswer:"

    def say(prompts: list[str], variants: Sequence[Steering] = ()) -> list[tuple[str, list[float]]]:
        options = {"protocol": Protocol(**router["protocol"]), "chat": detector.chat, "variants": variants}
        return detector.workers.each(partial(_say, probe=detector.probes["pre"], **options), prompts)  # type: ignore[arg-type]

    first = say(list(map(prompt, questions)))
    answered, to_steer = limits.masks(np.reshape([chances for _, chances in first], (-1, 3)))
    done: dict[int, tuple[str | None, Any]] = {
        n: (first[n][0], "answer") for n in np.flatnonzero(answered).tolist()
    }
    again = {n: prompt(questions[n]) for n in np.flatnonzero(to_steer).tolist()}
    done |= {
        n: (text, "steer") for n, (text, _) in zip(again, say([*again.values()], [steering]), strict=True)
    }
    texts = {n: retrieve(question) for n, question in enumerate(questions) if retrieve and n not in done}
    if odd := [text for text in texts.values() if not isinstance(text, str | None)]:
        raise WackError(f"The retrieval function must return text or None, not {type(odd[0]).__name__}.")
    again = {
        n: prompt(questions[n], f"context: {text.strip()}\n")
        for n, text in texts.items()
        if text and text.strip()
    }
    done |= {n: (text, "retrieve") for n, (text, _) in zip(again, say([*again.values()]), strict=True)}
    return [
        Reply(question, *done.get(n, (None, "abstain")), dict(zip(CLASSES, first[n][1], strict=True)))
        for n, question in enumerate(questions)
    ]


def _say(
    engine: Engine,
    prompts: list[str],
    probe: Probe,
    protocol: Protocol,
    chat: bool,
    variants: Sequence[Steering],
) -> list[tuple[str, list[float]]]:
    """The probe reads the pass that gives the answer's first token, so it costs no pass of its own."""
    room = 2 * protocol.answer_tokens + CHAT_TOKENS * chat  # no gold says how long the answer is
    edits = as_edits(variants[0]) if variants else ()
    encoded = engine.tokens.encode([Prompt(text, one_turn=chat) for text in prompts])
    requests = [Request(tokens, room).edited_from_last(edits) for tokens in encoded]
    answers = engine.generate(requests, whole_line=True, read=[probe.hook_name])
    return [
        (
            spoken(engine, answer, protocol)[0].partition("\n")[0].strip(),
            probabilities(probe, answer.states[probe.hook_name][None])[0].tolist(),
        )
        for (answer,) in answers
    ]
