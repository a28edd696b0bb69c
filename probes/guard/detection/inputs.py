"""Turns the prompts and answers that users give a detector into the tokens that their model would read."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from probes.guard.detection.features import Features, read_answers
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.prompt import Message, Prompt

Answer = str | Sequence[int]


def read_inputs(
    engine: Engine, pairs: list[tuple[Any, Answer]], is_chat: bool, hook_names: Sequence[str]
) -> list[Features]:
    """Reads each prompt with its answer, which may be empty. `is_chat` says how the run asked its questions."""
    prompts, answers = [], []
    for number, (given, answer) in enumerate(pairs):
        prompt, tokens = _prompt(engine.tokens, given, is_chat)
        engine.check(tokens, f"Prompt {number}")
        prompts.append(tokens)
        answers.append(_answer(engine.tokens, prompt, answer))
    return read_answers(engine, prompts, answers, hook_names)


def _prompt(tokenizer: Tokens, given: Any, is_chat: bool) -> tuple[Prompt, list[int]]:
    """Returns the prompt, which says how an answer's text follows it, and its tokens."""
    if (ids := _as_ids(given)) is not None:
        return Prompt(tokenizer.tokenizer.decode(ids[-8:]), raw=is_chat), ids
    if isinstance(given, str) and is_chat:
        given = Prompt(given, raw=True) if _has_template(tokenizer, given) else [Message("user", given)]
    prompt = tokenizer.as_prompt(given)
    return prompt, tokenizer.encode([prompt])[0]


def _has_template(tokenizer: Tokens, text: str) -> bool:
    """Returns whether a text ends as the chat template does when it invites a reply, with thinking or not."""
    chats = (tokenizer.chat, replace(tokenizer.chat, thinking=True))
    endings = [chat.frame([Message("user", "")])[-1].strip() for chat in chats]
    return text.rstrip().endswith(tuple(filter(None, endings)))


def _answer(tokenizer: Tokens, prompt: Prompt, answer: Any) -> list[int]:
    """Returns an answer's tokens, without the end-of-text and the padding that `generate` leaves after it."""
    if isinstance(answer, str):
        return tokenizer.continuations([prompt], [answer.strip()])[0] if answer.strip() else []
    ids = _as_ids(answer)
    if ids is None:
        raise WackError(f"An answer is a text or a flat list of token ids, not {answer!r:.60}.")
    while ids and ids[-1] in tokenizer.ends:
        ids.pop()
    return ids


def _as_ids(given: Any) -> list[int] | None:
    listed = given.tolist() if hasattr(given, "tolist") else given
    is_ids = isinstance(listed, list | tuple) and all(isinstance(token, Integral) for token in listed)
    return list(map(int, listed)) if is_ids else None
