"""How a question under a setting becomes a prompt: as text for a base model, or as turns for a chat model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from string import Formatter

from wack_lens.errors import WackError
from wack_lens.prompts.prompt import ChatFormat, Message, Prompt, Range
from wack_lens.prompts.settings import QUESTION_FIELDS, SHOT_FIELDS, Setting, Turn, fields_of
from wack_lens.prompts.shots import Shot, method_texts

# Without it, chat models answer at length, and SmolLM2-360M-Instruct refuses many easy questions.
BRIEF = "Answer in a few words."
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


@dataclass(frozen=True)
class Framing:
    shots: tuple[Shot, ...]
    chat: ChatFormat | None = None
    system: str | None = None
    instruction: str = ""  # follows the question in a chat turn
    show_good_shots: bool = True  # if not, the plain question stands alone, and only settings bring shots
    one_turn: bool = False  # format 1's chat runs send the whole text as one user turn

    def __post_init__(self) -> None:
        if (self.system is not None or self.instruction) and self.chat is None:
            raise WackError("A system prompt or an instruction needs a chat model's template: add --chat.")

    @classmethod
    def choose(
        cls,
        shots: Sequence[Shot],
        chat: ChatFormat | None,
        system: str | None = None,
        instruction: str | None = None,
        n_shots: int | None = None,
    ) -> "Framing":
        """By default a base model gets good shots, and a chat model none but an instruction to be brief."""
        instruction = (BRIEF if chat else "") if instruction is None else instruction
        return cls(tuple(shots), chat, system, instruction, not chat if n_shots is None else n_shots > 0)

    @property
    def is_chat(self) -> bool:
        return self.chat is not None or self.one_turn

    def fields(
        self, question: str, shots: Sequence[int], other_shots: Sequence[int] = (), **later: Callable[[], str]
    ) -> Fields:
        drawn, others = ([self.shots[index] for index in indices] for indices in (shots, other_shots))
        instruction = f" {self.instruction}".rstrip
        return Fields(question, drawn, others, self.show_good_shots, instruction=instruction, **later)

    def shows_shots(self, setting: Setting) -> bool:
        if self.show_good_shots or callable(setting.template):
            return True
        return not fields_of(setting.template).isdisjoint(SHOT_FIELDS[1:])

    def prompt(self, setting: Setting, fields: Fields) -> Prompt:
        if self.chat is None:
            text = setting.prompt(fields)
            return Prompt(text, question=_question_in(text, setting.template, fields), one_turn=self.one_turn)
        messages, question = [], None
        for turn in [None] if callable(setting.template) else _turns(setting.template):
            if isinstance(turn, str):
                for asked, answer in fields.exchanges[turn[1:-1]]:
                    messages += [Message("user", asked), Message("assistant", answer)]
                continue
            content = turn.content.format_map(fields) if turn else setting.prompt(fields)
            if place := _question_in(content, turn.content if turn else None, fields):
                question = len(messages), place
            messages.append(Message(turn.role if turn else "user", content))
        if self.system is not None and messages[0].role == "system":
            messages[0] = replace(messages[0], content=f"{messages[0].content}\n\n{self.system}")
        elif self.system is not None:
            messages.insert(0, Message("system", self.system))
            question = question and (question[0] + 1, question[1])
        return self.chat.prompt(messages, question)


@cache
def _turns(template: str | tuple[Turn, ...]) -> tuple[Turn, ...]:
    if not isinstance(template, str):
        return template
    story, shots, asked = _LAYOUT.fullmatch(template).groups()  # type: ignore[union-attr]
    opening = [Message("system", story)] if story else []
    return (
        *opening,
        *re.findall(r"\{\w+\}", shots),
        Message("user", asked.removesuffix("{instruction}") + "{instruction}"),
    )


def _question_in(text: str, template: object, fields: Fields) -> Range | None:
    """Where the template last put the question. A function's text can only be searched for it."""
    if not isinstance(template, str):
        start = max(text.rfind(fields[name]) for name in QUESTION_FIELDS if name in fields)
        return (start, start + len(fields["question"])) if start >= 0 else None
    length, found = 0, None
    for literal, name, spec, conversion in _parsed(template):
        length += len(literal)
        if name is not None:
            size = len(format(Formatter().convert_field(fields[name], conversion), spec or ""))
            found = (length, length + size) if name in QUESTION_FIELDS else found
            length += size
    return found


@cache
def _parsed(template: str) -> list[tuple[str, str | None, str | None, str | None]]:
    return list(Formatter().parse(template))
