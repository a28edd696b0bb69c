"""The prompts and answers that users give a detector, as the tokens that their model would read."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from probes.guard.detection.readings import Reading, read_answers, read_prompts
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.framing import Framing
from wack_lens.prompts.prompt import Message, Prompt, as_message, is_conversation

Answer = str | Sequence[int]


def read_inputs(
    engine: Engine, pairs: list[tuple[Any, Answer | None]], framing: Framing, hook_names: Sequence[str]
) -> list[Reading]:
    """Either every prompt has an answer or none has."""
    prompts, answers = [], []
    for given, answer in pairs:
        prompt, tokens = _prompt(engine.tokens, given, framing)
        prompts.append(tokens)
        if isinstance(answer, str):
            answers += engine.tokens.continuations([prompt], [answer.strip()]) if answer.strip() else [[]]
        elif answer is not None:
            answers.append(_answer_ids(engine, answer))
    if not answers:
        return read_prompts(engine, prompts, hook_names)
    for number, tokens in enumerate(prompts):
        engine.check(tokens, f"Prompt {number}")
    return read_answers(engine, prompts, answers, hook_names)


def _prompt(reader: Tokens, given: Any, framing: Framing) -> tuple[Prompt, list[int]]:
    """The prompt, which says how an answer follows it, and its tokens."""
    turn = (Message("user", ""),)
    if (ids := _as_ids(given)) is not None:
        return Prompt(reader.tokenizer.decode(ids[-8:]), turn * framing.is_chat), ids
    if isinstance(given, str) and framing.is_chat:
        if _is_rendered(reader, given):
            return Prompt(given, turn), reader.plain([given], special=True)[0]
        given = [Message("user", given)]
    if framing.one_turn and is_conversation(given) and [as_message(m).role for m in given] == ["user"]:
        given = Prompt(as_message(given[0]).content, one_turn=True)
    prompt = reader.as_prompt(given)
    return prompt, reader.encode([prompt])[0]


def _is_rendered(reader: Tokens, text: str) -> bool:
    """Whether it ends as the chat template does when it invites a reply, with thinking on or off."""
    ending = reader.chat.frame([Message("user", "")])[-1]
    thinking = reader.as_prompt(Prompt("\0", one_turn=True)).text.rpartition("\0")[2]
    return any(tail.strip() and text.rstrip().endswith(tail.strip()) for tail in (ending, thinking))


def _as_ids(given: Any) -> list[int] | None:
    listed = given.tolist() if hasattr(given, "tolist") else given
    is_ids = isinstance(listed, list | tuple) and all(isinstance(token, Integral) for token in listed)
    return list(map(int, listed)) if is_ids else None


def _answer_ids(engine: Engine, answer: Any) -> list[int]:
    """Without the end-of-text and the padding that `generate` leaves after an answer."""
    ids = _as_ids(answer)
    if ids is None:
        raise WackError(f"An answer is a text or a flat list of token ids, not {answer!r:.60}.")
    while ids and ids[-1] in engine.tokens.ends:
        ids.pop()
    return ids
