"""A labelled row, and the file that holds a JSON line for each."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from wack_lens.errors import WackError
from wack_lens.files import check_version, committed
from wack_lens.prompts.prompt import Message, Prompt, Range

FORMAT_VERSION = 2
LABELS = ("correct", "hk_plus", "hk_minus", "mixed")
MAX_LINE_CHARACTERS = 2**24
_MAX_TAIL = 400  # characters that may follow the question in a prompt of format 1

Label = Literal["correct", "hk_plus", "hk_minus", "mixed", "unsure"]


# Slots, since a run holds every row in memory and a pydantic model keeps a dict and a set for each.
@dataclass(frozen=True, slots=True, kw_only=True, config=ConfigDict(allow_inf_nan=False))
class LabelRow:
    """One question under one setting. docs/formats.md describes the fields."""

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

    @property
    def known(self) -> bool:
        return self.label in ("correct", "hk_plus")


def question_id(row_id: str) -> str:
    """ "ID/..." is another example of the question ID, such as a further draw."""
    return row_id.partition("/")[0]


def prompt_of(row: LabelRow) -> Prompt:
    return Prompt(row.prompt, row.messages, question_span(row), one_turn=row.chat and not row.messages)


def question_span(row: LabelRow) -> Range | None:
    """Format 1 did not record it. There it is the last stretch with the question's letters, typos or not."""
    if row.question_span is not None:
        return row.question_span
    size, letters = len(row.question), sorted(row.question)
    last = len(row.prompt) - size
    for start in range(last, max(-1, last - _MAX_TAIL), -1):
        stretch = row.prompt[start : start + size]
        if stretch[:1] + stretch[-1:] == row.question[:1] + row.question[-1:] and sorted(stretch) == letters:
            return start, start + size
    start = row.prompt.rfind(row.question)
    return (start, start + size) if start >= 0 else None


def as_asked(row: LabelRow) -> str:
    """The question as the setting worded it, and whatever follows it in the prompt."""
    start, _ = question_span(row) or (0, 0)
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
    with path.open(encoding="utf-8-sig") as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise WackError(
                        f"{path}, line {number}, is longer than {MAX_LINE_CHARACTERS:,} characters."
                    )
                if line.strip():
                    version = _Versioned.model_validate_json(line).format_version
                    check_version(version, FORMAT_VERSION, f"{path}, line {number},")
                    yield _ROW.validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            where = "".join(f"{part}: " for part in fault["loc"][:1])
            raise WackError(f"{path}, line {number}: {where}{fault['msg']}.") from error
        except UnicodeDecodeError as error:
            raise WackError(f"{path} is not UTF-8 text.") from error
