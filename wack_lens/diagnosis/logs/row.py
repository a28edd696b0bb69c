"""A log in the one form that every reader gives and that diagnosis takes."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

Messages = list[dict[str, Any]]


@dataclass(frozen=True)
class LogRow:
    """One logged answer, with the prompt that led to it.

    Attributes
    ----------
    id : str
        The log's own id, or else the row's position, counted from 0. Ids may repeat.
    prompt : str or list of dict
        What the model was given, without its answer. Text is sent as it stands, unless `from_template`.
        Every message has a `role` and a text `content`, and keeps its other fields, such as `tool_calls`.
    golds : tuple of str
        The right answers. Empty if the log has none.
    response : str or None
        The logged answer, or None if it is still to be generated.
    question : str or None
        The bare question, if the log gives it.
    passages, shots : tuple of str
        Texts that the log says are in the prompt. Each is one part.
    from_template : bool
        Whether the prompt is text that we built for a RAG row. A chat model gets it as a user's message.
    tools : list of dict or None
        The tools that the model was offered, as a chat template takes them.
    stop : tuple of str
        The texts at which the logged answer was cut off.
    max_tokens : int or None
        The most tokens that the logged answer was allowed.
    model : str or None
        The model that the log names.
    graded_right : bool or None
        What the log's own grader said.
    skipped : str or None
        Why the row cannot be diagnosed, as a sentence. Its other fields may then be empty.
    """

    id: str
    prompt: str | Messages = ""
    golds: tuple[str, ...] = ()
    response: str | None = None
    question: str | None = None
    passages: tuple[str, ...] = ()
    shots: tuple[str, ...] = ()
    from_template: bool = False
    tools: list[dict[str, Any]] | None = None
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None
    model: str | None = None
    graded_right: bool | None = None
    skipped: str | None = None


@dataclass(frozen=True)
class Log:
    """A log's rows in order, and `notes`: sentences that tell the user what the reader had to assume."""

    rows: list[LogRow]
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Log({len(self.rows):,} rows, {len(self.notes)} notes)"

    def _repr_html_(self) -> str:
        return pd.DataFrame(map(vars, self.rows))._repr_html_()
