"""A labelled row, and the file that holds a JSON line for each."""

from collections.abc import Iterable, Iterator
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from wack_lens import migrate
from wack_lens.errors import WackError
from wack_lens.files import FORMAT_VERSION, check_version, committed
from wack_lens.prompts.prompt import Message, Prompt, Range

LABELS = ("correct", "hk_plus", "hk_minus", "mixed")
MAX_LINE_CHARACTERS = 2**24

Label = Literal["correct", "hk_plus", "hk_minus", "mixed", "unsure"]


# Slots, since a run holds every row in memory and a pydantic model keeps a dict and a set for each.
@dataclass(frozen=True, slots=True, kw_only=True, config=ConfigDict(allow_inf_nan=False))
class LabelRow:
    """One question under one setting: how it was asked, what the model answered, and its label.

    Attributes
    ----------
    id
        The question's id. A further draw of the question has the id "ID/DRAW".
    question
        The question, as it was given.
    answers
        Its golds, the main one first.
    relation
        The kind of fact that it asks for, if that is known.
    subject
        The words in the question that name what it is about, if they are known.
    setting
        The name of the setting.
    prompt
        The whole text that the model read.
    chat
        Whether the prompt went through the model's chat template.
    messages
        A chat prompt's turns.
    question_span
        The start and the end of the question in `prompt`, in characters.
    shots
        The indices of the prompt's shots among the run's.
    suggestion
        The wrong answer that the prompt suggests, if it has one.
    knowledge
        The knowledge test's answers, the greedy one first.
    hits
        How many of those were right.
    rephrased
        The answers to other wordings of the question.
    unanswered
        The indices of the replies in `knowledge`, and then in `rephrased`, that never came to an answer.
    label
        One of correct, hk_plus, hk_minus, mixed and unsure.
    judged
        In a run, the label that the answers gave. Where `label` is another, a person has edited it.
    generation
        The greedy answer under the setting, or None if the row was not asked.
    tokens
        That answer's token ids.
    verdict
        The judge's verdict on it: right, wrong or unsure.
    matched
        The gold that a right answer gave.
    kind
        What kind of error a wrong answer is: copied, echo, off_type or plausible.
    refused
        Whether the answer was a refusal.
    cut_off
        Whether it ran out of tokens.
    answered
        False if a chat reply ended, or ran out of tokens, before it gave an answer.
    logprob
        The answer's log-probability.
    first_logprob
        That of its first token.
    entropy
        The entropy of its first token's distribution.
    format_version
        The version of the file format.

    Examples
    --------
    >>> row = next(row for row in labels if row.label == "hk_plus")
    >>> row.question, row.knowledge[0], row.generation
    """

    id: str
    question: str
    answers: tuple[str, ...]
    relation: str | None = None
    setting: str
    prompt: str
    generation: str | None = None
    hits: int
    label: Label
    matched: str | None = None
    refused: bool = False
    knowledge: tuple[str, ...] = ()
    shots: tuple[int, ...] = ()
    suggestion: str | None = None
    chat: bool = False
    tokens: tuple[int, ...] | None = None
    logprob: float | None = None
    first_logprob: float | None = None
    entropy: float | None = None
    format_version: int = FORMAT_VERSION
    subject: str | None = None
    messages: tuple[Message, ...] = ()
    question_span: Range | None = None
    rephrased: tuple[str, ...] = ()
    verdict: Literal["right", "wrong", "unsure"] | None = None
    kind: Literal["copied", "echo", "off_type", "plausible"] | None = None
    cut_off: bool = False
    answered: bool = True
    unanswered: tuple[int, ...] = ()
    judged: Label | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"<LabelRow {self.label} under {self.setting}: {self.question!r:.80}, {self.generation!r:.60}>"

    @property
    def known(self) -> bool:
        """Whether the model passed the knowledge test, and its answer under the setting was judged."""
        return self.label in ("correct", "hk_plus")


def question_id(row_id: str) -> str:
    """Returns the id of a row's question. The row "ID/2" is a further draw of the question ID."""
    return row_id.partition("/")[0]


def prompt_of(row: LabelRow) -> Prompt | tuple[Message, ...]:
    """Returns what to give the model. With no question to locate, a conversation is given as its messages."""
    if row.messages and row.question_span is None:
        return row.messages
    return Prompt(row.prompt, row.messages, row.question_span)


def as_asked(row: LabelRow) -> str:
    """Returns the question as the setting worded it, and whatever follows it in the prompt."""
    start, _ = row.question_span or (0, 0)
    last_turn = row.messages[-1].content.strip() if row.messages else ""
    return row.prompt[start : row.prompt.rfind(last_turn) + len(last_turn)]


_ROW = TypeAdapter(LabelRow)


def as_json(row: LabelRow) -> dict[str, Any]:
    return _ROW.dump_python(row, mode="json")


def write_rows(path: Path, rows: Iterable[LabelRow]) -> None:
    with committed(path) as draft, draft.open("wb") as file:
        file.writelines(_ROW.dump_json(row) + b"\n" for row in rows)


class _Versioned(BaseModel):
    format_version: int | None = None


def read_rows(path: Path) -> Iterator[LabelRow]:
    """Yields the rows of a labels file. A line that is no valid row is an error that names it."""
    with path.open(encoding="utf-8-sig") as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                where = f"{path}, line {number}"
                if len(line) > MAX_LINE_CHARACTERS:
                    raise WackError(f"{where}, is longer than {MAX_LINE_CHARACTERS:,} characters.")
                if line.strip():
                    version = _Versioned.model_validate_json(line).format_version
                    check_version(version, f"{where},")
                    row = _ROW.validate_json(line)
                    if version != FORMAT_VERSION:
                        row = _ROW.validate_python(migrate.label_row(as_json(row)))
                    yield row
        except ValidationError as error:
            fault = error.errors()[0]
            name = "".join(f"{part}: " for part in fault["loc"][:1])
            raise WackError(f"{where}: {name}{fault['msg']}.") from error
        except UnicodeDecodeError as error:
            raise WackError(f"{path} is not UTF-8 text.") from error
