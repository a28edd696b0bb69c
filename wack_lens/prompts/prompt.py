"""A prompt as a value: text or a conversation, with the place of its question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from wack_lens.errors import WackError

# Some templates write today's date into every prompt. They get this one, Llama 3's own default, so that
# a run is asked the same tomorrow.
TEMPLATE_DATE = datetime(2024, 7, 26)
ROLES = ("system", "user", "assistant")
_GAP = "\x00"

Range = tuple[int, int]  # half-open, in characters


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Prompt:
    """`text` is what the model reads: for `messages`, what its chat template makes of them."""

    text: str
    messages: tuple[Message, ...] = ()
    question: Range | None = None
    one_turn: bool = False  # the text is still to be sent as a user turn, as format 1's chat runs do


def is_conversation(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping | Message)


def as_message(turn: Any) -> Message:
    if isinstance(turn, Mapping):
        turn = Message(turn.get("role"), turn.get("content"))  # type: ignore[arg-type]
    if not (isinstance(turn, Message) and isinstance(turn.role, str) and isinstance(turn.content, str)):
        raise WackError(f"A message needs a `role` and a `content`, both text; this is {turn!r:.80}.")
    return turn


@dataclass(frozen=True)
class ChatFormat:
    """A model's chat template with all that it reads, so that a run can frame questions without the model."""

    template: str
    bos_token: str | None = None
    eos_token: str | None = None
    thinking: bool = False

    def prompt(self, messages: Sequence[Message], question: tuple[int, Range] | None = None) -> Prompt:
        """`question` is the number of the message that holds it, and its place in that message."""
        messages = tuple(messages)
        if len(messages) > 1 and messages[0].role == "system" and not _takes_system(self):
            lead = messages[0].content + "\n\n"
            messages = (Message(messages[1].role, lead + messages[1].content), *messages[2:])
            if question:
                shift = len(lead) * (question[0] == 1)
                question = max(0, question[0] - 1), (question[1][0] + shift, question[1][1] + shift)
        text = self.render(messages)
        if question is None:
            return Prompt(text, messages)
        number, (start, end) = question
        content = messages[number].content
        # Templates may trim a message, and only ever add to what follows it.
        later = len(self.frame(messages)[-1]) + sum(len(m.content.strip()) for m in messages[number + 1 :])
        found = text.rfind(content.strip(), 0, len(text) - later)
        shift = found - (len(content) - len(content.lstrip()))
        return Prompt(text, messages, (start + shift, end + shift) if found >= 0 else None)

    def render(self, messages: Sequence[Message]) -> str:
        """Ready for the assistant's reply, unless the conversation ends with one."""
        from transformers.utils.chat_template_utils import _compile_jinja_template

        switches = {} if self.thinking else {"enable_thinking": False, "thinking": False}
        try:
            return _compile_jinja_template(self.template).render(
                messages=[{"role": message.role, "content": message.content} for message in messages],
                add_generation_prompt=messages[-1].role != "assistant",
                bos_token=self.bos_token or "",
                eos_token=self.eos_token or "",
                tools=None,
                documents=None,
                strftime_now=TEMPLATE_DATE.strftime,
                **switches,
            )
        except TemplateError as error:
            raise WackError(f"The model's chat template refuses this conversation: {error}.") from error

    def frame(self, messages: Sequence[Message]) -> list[str]:
        """The template's own text before, between and after the messages."""
        return _frame(self, tuple(message.role for message in messages))


@lru_cache(maxsize=256)
def _frame(chat: ChatFormat, roles: tuple[str, ...]) -> list[str]:
    return chat.render([Message(role, _GAP) for role in roles]).split(_GAP)


@lru_cache(maxsize=16)
def _takes_system(chat: ChatFormat) -> bool:
    """Gemma's template raises on a system message, and a few others drop it."""
    try:
        return len(_frame(chat, ("system", "user"))) >= 3
    except WackError:
        return False
