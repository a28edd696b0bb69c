"""A prompt as a value: text or a conversation, with the place of its question."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from wack_lens.errors import WackError

# Some templates write today's date into every prompt. They get this one, Llama 3's own default, so that
# a run is asked the same tomorrow.
TEMPLATE_DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
ROLES = ("system", "user", "assistant")
_GAP = "\x00"

Range = tuple[int, int]  # half-open, in characters


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation. `extra` holds its other fields, such as `tool_calls` and `name`."""

    role: str
    content: str
    extra: dict[str, Any] = field(default_factory=dict, hash=False)

    def as_dict(self) -> dict[str, Any]:
        """Returns the message as transformers takes it."""
        return {"role": self.role, "content": self.content, **self.extra}


@dataclass(frozen=True, slots=True)
class Prompt:
    """What a model is asked.

    Attributes
    ----------
    text
        What the model reads. For `messages`, that is what its chat template makes of them.
    question
        The place of the question in `text`, if it is known.
    raw
        The text already holds a chat template. It gets no BOS, and special tokens in it are read as such.
    """

    text: str
    messages: tuple[Message, ...] = ()
    question: Range | None = None
    raw: bool = False

    @property
    def is_chat(self) -> bool:
        return self.raw or bool(self.messages)


def is_conversation(value: object) -> bool:
    """Returns whether `value` is a list of messages."""
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping | Message)


def as_message(turn: Any) -> Message:
    """Returns a message in the format of transformers or OpenAI as a `Message`, with all its fields.

    Content that is a list of text parts is joined, and a turn that only calls tools may have none.
    """
    if isinstance(turn, Mapping):
        extra = {name: value for name, value in turn.items() if value is not None}
        role, content = extra.pop("role", None), extra.pop("content", "" if turn.get("tool_calls") else None)
        if isinstance(content, list | tuple):
            content = "".join(map(_text_of_part, content))
        turn = Message(role, content, extra)
    if not (isinstance(turn, Message) and isinstance(turn.role, str) and isinstance(turn.content, str)):
        raise WackError(f"A message needs a `role` and a `content`, both text; this is {turn!r:.80}.")
    return turn


def _text_of_part(part: Any) -> str:
    text = part.get("text") if isinstance(part, Mapping) else part
    if not isinstance(text, str):
        raise WackError(f"Only text can be put to the model, and a message has the part {part!r:.80}.")
    return text


@dataclass(frozen=True)
class ChatFormat:
    """A model's chat template with all that it reads, so that a run can make prompts without the model."""

    template: str
    bos_token: str | None = None
    eos_token: str | None = None
    thinking: bool = False

    def prompt(
        self, messages: Sequence[Any], question: tuple[int, Range] | None = None, tools: Any = None
    ) -> Prompt:
        """Returns the prompt for a conversation.

        `question` is the number of the message that holds the question, and its place in that message.
        If the template has no system role, a system message opens the first turn.
        """
        turns = tuple(map(as_message, messages))
        if len(turns) > 1 and turns[0].role == "system" and not _takes_system(self):
            lead = turns[0].content + "\n\n"
            turns = (replace(turns[1], content=lead + turns[1].content), *turns[2:])
            if question:
                shift = len(lead) * (question[0] == 1)
                question = max(0, question[0] - 1), (question[1][0] + shift, question[1][1] + shift)
        text = self.render(turns, tools)
        if question is None:
            return Prompt(text, turns)
        number, (start, end) = question
        content = turns[number].content
        # Templates may trim a message, and only ever add to what follows it.
        later = len(self.frame(turns)[-1]) + sum(len(turn.content.strip()) for turn in turns[number + 1 :])
        found = text.rfind(content.strip(), 0, len(text) - later)
        shift = found - (len(content) - len(content.lstrip()))
        return Prompt(text, turns, (start + shift, end + shift) if found >= 0 else None)

    def render(self, messages: Sequence[Message], tools: Any = None) -> str:
        """Returns the text that invites the assistant's reply, or that continues a last turn of its own."""
        from transformers.utils.chat_template_utils import render_jinja_template

        is_prefilled = messages[-1].role == "assistant" and not messages[-1].extra.get("tool_calls")
        switches: dict[str, Any] = {} if self.thinking else {"enable_thinking": False, "thinking": False}
        try:
            return render_jinja_template(
                [[message.as_dict() for message in messages]],
                tools or None,
                chat_template=_TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), self.template),
                continue_final_message=is_prefilled,
                add_generation_prompt=not is_prefilled,
                bos_token=self.bos_token or "",
                eos_token=self.eos_token or "",
                **switches,
            )[0][0]
        except (TemplateError, TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0][:200].rstrip(".")
            raise WackError(f"The model's chat template refuses this conversation: {reason}.") from error

    def frame(self, messages: Sequence[Message]) -> list[str]:
        """Returns the template's own text before, between and after the messages' contents."""
        return _frame(self, tuple(Message(message.role, _GAP, message.extra) for message in messages))


@lru_cache(maxsize=256)
def _frame(chat: ChatFormat, gaps: tuple[Message, ...]) -> list[str]:
    return chat.render(gaps).split(_GAP)


@lru_cache(maxsize=16)
def _takes_system(chat: ChatFormat) -> bool:
    """Gemma's template raises on a system message, and a few others drop it."""
    try:
        return len(chat.frame([Message("system", ""), Message("user", "")])) >= 3
    except WackError:
        return False
