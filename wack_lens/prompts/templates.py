"""Fills in a setting's template: as text for a base model, or as turns for a chat model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from string import Formatter

from wack_lens.errors import WackError
from wack_lens.prompts.prompt import ChatFormat, Message, Prompt, Range, as_message, is_conversation
from wack_lens.prompts.settings import QUESTION_FIELDS, SHOT_FIELDS, Setting, Turn
from wack_lens.prompts.shots import Shot, method_texts

_SHOTS = "|".join(SHOT_FIELDS)
# A text template in the method's layout, which has a natural form as turns.
_LAYOUT = re.compile(rf"(\{{story\}})?((?:\{{(?:{_SHOTS})\}})*)(?:question: )?(.*?)(?:\nanswer:)?", re.DOTALL)


class Fields(dict[str, str]):
    """A question's template fields. The costly ones are made on first use, and only then appear as keys."""

    def __init__(
        self,
        question: str,
        shots: Sequence[Shot],
        other_shots: Sequence[Shot] = (),
        show_good: bool = True,
        **later: Callable[[], str],
    ) -> None:
        good = [(shot.question, shot.good) for shot in shots]
        self.exchanges = {
            "good_shots": good if show_good else [],
            "bad_shots": [(shot.question, shot.bad) for shot in shots],
            "first_shot": good[:1],
            "other_shots": [(shot.question, shot.good) for shot in other_shots],
        }
        blocks = {
            name: "".join(f"question: {asked}\nanswer: {answer}\n" for asked, answer in pairs)
            for name, pairs in self.exchanges.items()
        }
        super().__init__(question=question, story=method_texts()["alice_bob"], **blocks)
        self._later = later

    def __missing__(self, field: str) -> str:
        return self.setdefault(field, self._later[field]())


def text_prompt(setting: Setting, fields: Fields) -> Prompt:
    """Returns the setting's prompt for a base model."""
    text = setting.prompt(fields)
    return Prompt(text, question=_question_in(text, setting.template, fields))


def chat_prompt(setting: Setting, fields: Fields, chat: ChatFormat, system: str | None) -> Prompt:
    """Returns the setting's prompt for a chat model. `system` joins the setting's own system prompt."""
    turns = _messages(setting, fields)
    if system is not None and turns[0][0].role == "system":
        first, template = turns[0]
        turns[0] = replace(first, content=f"{first.content}\n\n{system}"), template
    elif system is not None:
        turns.insert(0, (Message("system", system), ""))
    question = None
    for number, (message, template) in enumerate(turns):
        if place := _question_in(message.content, template, fields):
            question = number, place
    return chat.prompt([message for message, _ in turns], question)


def _messages(setting: Setting, fields: Fields) -> list[tuple[Message, object]]:
    """Returns each message of a setting, with the template or the function that made it."""
    if callable(setting.template):
        made = setting.template(fields)
        if not (isinstance(made, str) or is_conversation(made)):
            raise WackError(f"The setting {setting.name} must return text or messages, not {made!r:.60}.")
        listed = [Message("user", made)] if isinstance(made, str) else map(as_message, made)
        return [(message, setting.template) for message in listed]
    messages: list[tuple[Message, object]] = []
    for turn in _turns(setting.template):
        if isinstance(turn, Message):
            messages.append((replace(turn, content=turn.content.format_map(fields)), turn.content))
            continue
        for asked, answer in fields.exchanges[turn[1:-1]]:
            messages += [(Message("user", asked), ""), (Message("assistant", answer), "")]
    return messages


@cache
def _turns(template: str | tuple[Turn, ...]) -> tuple[Turn, ...]:
    """Returns a template as turns. In a text template, the story and the shots become turns of their own."""
    if not isinstance(template, str):
        return template
    story, shots, asked = _LAYOUT.fullmatch(template).groups()  # type: ignore[union-attr]
    # In a turn, "context:" reads as an order to use the passage, and a small model then always copies it.
    asked = asked.replace("context: {passage}\nquestion: ", 'Search result: "{passage}"\n\n')
    opening = [Message("system", story)] if story else []
    last = Message("user", asked.removesuffix("{instruction}") + "{instruction}")
    return (*opening, *re.findall(r"\{\w+\}", shots), last)


def _question_in(text: str, template: object, fields: Fields) -> Range | None:
    """Returns where the template last put the question. A function's text can only be searched for it."""
    if not isinstance(template, str):
        start = max(text.rfind(fields[name]) for name in QUESTION_FIELDS if name in fields)
        return (start, start + len(fields["question"])) if start >= 0 else None
    length, found = 0, None
    for literal, name, spec, conversion in Formatter().parse(template):
        length += len(literal)
        if name is not None:
            size = len(format(Formatter().convert_field(fields[name], conversion), spec or ""))
            found = (length, length + size) if name in QUESTION_FIELDS else found
            length += size
    return found
