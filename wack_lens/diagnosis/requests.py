"""What a diagnosis asks of the model: greedy answers, and the scores of given ones.

A row's diagnosis is a generator of `Steps`. It yields a list of requests, and is sent their results. That
lets the `Scheduler` run the requests of many rows in one batch.
"""

from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from wack_lens.diagnosis.blocks import sentences
from wack_lens.diagnosis.turns import LoggedPrompt, Span, holds_template
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.generation import CHAT_TOKENS, Generation, Until, generate
from wack_lens.prompts.prompt import ChatFormat, Prompt
from wack_lens.replies import has_answered

T = TypeVar("T")
ANSWER_TOKENS = 32  # the least room that an answer is given, if the window has it
MIN_ANSWER_TOKENS = 4  # a prompt that leaves fewer is past the window
UNSCORED = -1e4  # the log-probability of an answer to a prompt that cannot be run
OTHER_ROUNDINGS = 16  # samples that stand for the same model run with other kernels or batches

Steps = Generator[list[Any], list[Any], T]


class Generate(NamedTuple):
    """Asks for the greedy answer, and with `close_calls` also for those that rounding could turn it into.

    The result is a list of texts with the greedy one first, or a `WackError` if the prompt cannot be run.
    """

    prompt: Prompt
    max_tokens: int = ANSWER_TOKENS
    limit: int | None = None  # the log's own, at which the answer is cut off
    until: Until = "answer"
    close_calls: bool = False


class Score(NamedTuple):
    """Asks for the log-probability of each of `answers` as the start of the reply."""

    prompt: Prompt
    answers: tuple[str, ...]


@dataclass(frozen=True)
class Renderer:
    """Turns a logged prompt into the text that plain transformers would give the model."""

    chat: ChatFormat | None
    bos: str  # what the checkpoint's own tokenizer puts before a text

    @classmethod
    def of(cls, engine: Engine, _: None = None) -> "Renderer":
        from transformers import AutoTokenizer

        tokens, bos = engine.tokens, engine.tokens.bos
        # TransformerLens gives GPT-2 and others a BOS that they would not have had when the log was made.
        name, revision = tokens.tokenizer.name_or_path, engine.adapter.identity["revision"]
        with suppress(OSError, ValueError):  # A tokenizer that has no files keeps the model's rule.
            own = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
            bos = [token for token in own("a")["input_ids"][:1] if token == own.bos_token_id]
        return cls(tokens.chat if tokens.has_chat_template else None, "".join(map(tokens.spell, bos)))

    def __call__(self, prompt: LoggedPrompt, tools: Any = None) -> Prompt:
        if not isinstance(prompt, str):
            if self.chat:
                return self.chat.prompt(prompt, tools=tools)
            lines = [f"{message['role'].title()}: {message['content']}\n" for message in prompt]
            prompt = "".join(lines) + "Assistant:"
        if holds_template(prompt):
            return Prompt(prompt, raw=True)
        return Prompt(self.bos + prompt.removeprefix(self.bos))


def continuation(prompt: Prompt, answer: str) -> str:
    """An answer as it follows a prompt: behind a space, unless the prompt ends with one or with a marker."""
    return answer if not answer or prompt.text[-1:].isspace() or prompt.text.endswith(">") else f" {answer}"


def first_answer(text: str) -> str:
    """A base model's line up to the sentence that answers. It often goes on, and then contradicts itself."""
    ends = (span.end for span in sentences(text, Span(0, 0, len(text))))
    return text[: next((end for end in ends if has_answered(text[:end])), None)].strip()


@dataclass(frozen=True)
class Asker:
    """Makes the requests for one row's prompt and its variants, under that row's options for generating."""

    render: Renderer
    tools: Any = None
    max_tokens: int = ANSWER_TOKENS
    limit: int | None = None
    until: Until = "answer"
    stop: tuple[str, ...] = ()
    one_sentence: bool = False

    def answers(self, prompt: LoggedPrompt, close_calls: bool = False) -> Steps[list[str]]:
        """The result of a `Generate`. Raises a `WackError` if the prompt is refused or too long."""
        rendered = self.render(prompt, self.tools)
        [texts] = yield [Generate(rendered, self.max_tokens, self.limit, self.until, close_calls)]
        if isinstance(texts, WackError):
            raise texts
        return list(map(self._trimmed, texts))

    def _trimmed(self, text: str) -> str:
        for stop in self.stop:
            text = text.lstrip().partition(stop)[0]
        return first_answer(text) if self.one_sentence else text.strip()

    def score(self, prompts: Sequence[LoggedPrompt], answers: Sequence[str]) -> Steps[list[list[float]]]:
        """For each prompt, the log-probability of each answer."""
        try:
            return (yield [Score(self.render(prompt, self.tools), tuple(answers)) for prompt in prompts])
        except WackError:  # the template refuses one of them
            return [[UNSCORED] * len(answers) for _ in prompts]


def run_requests(engine: Engine, requests: list[Generate | Score]) -> list[Any]:
    """The result of each request. One that cannot be run does not stop the others."""
    results: list[Any] = [[] for _ in requests]
    to_generate: dict[tuple[Until, bool], list[tuple[int, Any, int]]] = defaultdict(list)
    to_score: list[tuple[int, list[int], int]] = []
    window = engine.adapter.cfg.n_ctx
    for number, request in enumerate(requests):
        prompt, answers = request.prompt, request.answers if isinstance(request, Score) else ()
        try:
            # As raw text, it gets no BOS but the one that it spells.
            [ids] = engine.tokens.encode([prompt if prompt.is_chat else replace(prompt, raw=True)])
            engine.check(ids, "The prompt", MIN_ANSWER_TOKENS + CHAT_TOKENS * prompt.is_chat)
            endings = [engine.tokens.answer_ids(continuation(prompt, answer)) for answer in answers]
        except WackError as error:
            results[number] = [UNSCORED] * len(answers) if answers else error
            continue
        to_score += [(number, (ids + ending)[:window], len(ids)) for ending in endings]
        if isinstance(request, Generate):
            room = min(request.max_tokens, window - len(ids) - CHAT_TOKENS * prompt.is_chat)
            job = number, prompt if prompt.is_chat else ids, room
            to_generate[request.until, request.close_calls].append(job)

    scored = [(ids, start) for _, ids, start in to_score if len(ids) > start]
    # A row's later prompts are its first one with parts removed, so they begin as that one does.
    with engine.reusing_keys():
        for (until, close_calls), group in to_generate.items():
            numbers, prompts, rooms = zip(*group, strict=True)
            # Samples at the temperature of the logits' noise leave the greedy answer only at near ties.
            noise = engine.adapter.logit_noise if close_calls else 0
            sampling: dict[str, Any] = {"n_samples": OTHER_ROUNDINGS, "temperature": noise} if noise else {}
            replies = generate(engine, prompts, rooms, until=until, keys=[""] * len(group), **sampling)
            for number, said in zip(numbers, replies, strict=True):
                results[number] = _output(engine, requests[number], said)  # type: ignore[arg-type]
        logprobs = iter(engine.score(*zip(*scored, strict=True)) if scored else ())
    for number, ids, start in to_score:
        results[number].append(sum(next(logprobs)) if len(ids) > start else 0.0)
    return results


def _output(engine: Engine, request: Generate, greedy: Generation) -> list[str] | WackError:
    if greedy.cut_off and not greedy.answered and not greedy.text:
        return WackError(f"The model was still thinking after {len(greedy.tokens):,} tokens.")
    limit = request.limit
    texts = [
        engine.tokens.decode(said.tokens[:limit]) if limit and len(said.tokens) > limit else said.text
        for said in (greedy, *greedy.samples)
    ]
    return list(dict.fromkeys(texts))
