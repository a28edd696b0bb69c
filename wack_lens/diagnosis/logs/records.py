"""Makes a `LogRow` of one record of a table. A RAG row's prompt is built from a template."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from wack_lens.diagnosis.logs.messages import content_text, holds_messages, parsed, read_messages
from wack_lens.diagnosis.logs.row import LogRow, Messages
from wack_lens.errors import WackError
from wack_lens.questions.columns import fold, reach, require
from wack_lens.questions.layout import Layout
from wack_lens.questions.question import MAX_GOLD_CHARS, MAX_QUESTION_CHARS, clean_text, distinct_texts
from wack_lens.questions.values import as_text

# Each field of a row, and the columns in which it is looked for.
COLUMNS = {
    "id": ("id",),
    "messages": ("messages",),
    "prompt": ("prompt",),
    "response": ("response",),
    "golds": ("golds", "answers", "gold", "reference"),
    "question": ("question", "user_input"),
    "passages": ("passages", "retrieved_contexts"),
    "tools": ("tools",),
    "model": ("model",),
}
DEFAULT_TEMPLATE = (
    "Answer the question with the help of these passages.\n\n{passages}\n\nQuestion: {question}\nAnswer:"
)
_PLACEHOLDER = re.compile(r"\{(?:(question|user_input)|passages|retrieved_contexts|contexts?)\}")
_LETTER = re.compile(r"\(?[A-J][.)]?")
_LETTERED_OPTIONS = re.compile(r"(?:^|\s)\(?A[.):] .*\s\(?B[.):] ", re.DOTALL)


class RecordReader:
    """Reads the records of one log, given the user's names for its columns and their template."""

    def __init__(self, columns: Mapping[str, str], template: str | None) -> None:
        if unknown := [field for field in columns if field not in COLUMNS]:
            raise WackError(f"There is no field {unknown[0]!r}; the fields are {', '.join(COLUMNS)}.")
        if template is not None and {bool(found) for found in _PLACEHOLDER.findall(template)} != {
            True,
            False,
        }:
            raise WackError("The template must hold both {question} and {passages}.")
        self.named = {field: fold(name) for field, name in columns.items()}
        self.columns = COLUMNS | {field: (name,) for field, name in self.named.items()}
        if "prompt" in self.named and "messages" not in self.named:
            self.columns["messages"] = ()
        self.template = template or DEFAULT_TEMPLATE

    def check_columns(self, found: Collection[str], source: object) -> None:
        """Refuses a table that lacks a column that the user named, or has no column to make a prompt of."""
        require([[name] for name in self.named.values()], found, source)
        prompts = [
            *self.columns["messages"],
            *self.columns["prompt"],
            *self.columns["passages"],
            "user_input",
        ]
        if not any(name.partition(".")[0] in found or name in found for name in prompts):
            raise WackError(
                f"{source} has no column 'messages' or 'prompt', and no 'retrieved_contexts'; it has "
                f"{', '.join(repr(name[:40]) for name in list(found)[:20]) or 'none'}. "
                "Name the column that holds what the model was given, with --prompt-column."
            )

    def cell(self, record: Mapping[str, Any], field: str) -> Any:
        """Returns the value of a field, from the first of its columns that the record fills."""
        cells = (reach(record, name) for name in self.columns[field])
        return next((cell for cell in cells if cell is not None), None)

    def row(self, record: Mapping[str, Any], id: str) -> LogRow:
        """Returns the record as a row. Raises a `WackError` that says why, if it cannot be diagnosed."""
        question = clean_text(self.cell(record, "question"), "question", MAX_QUESTION_CHARS) or None
        prompt, response = self._prompt_and_response(record)
        is_rag = self.cell(record, "passages") is not None or "user_input" in record
        from_template = not prompt and is_rag and question is not None
        passages = _passages(self.cell(record, "passages"), with_titles=from_template)
        if from_template:
            prompt = _PLACEHOLDER.sub(
                lambda found: str(question) if found[1] else "\n\n".join(passages), self.template
            )
        if not last_turn(prompt).strip() and len(prompt if isinstance(prompt, list) else "") < 2:
            raise WackError("The row has no prompt.")
        golds = self._golds(record)
        if golds and all(map(_LETTER.fullmatch, golds)) and _LETTERED_OPTIONS.search(last_turn(prompt)):
            raise WackError(
                "The gold is the letter of an option, which says nothing of what the model knows."
            )
        tools = parsed(self.cell(record, "tools"))
        return LogRow(
            id,
            prompt,
            golds,
            response,
            question,
            passages,
            from_template=from_template,
            tools=tools if isinstance(tools, list) and tools and isinstance(tools[0], dict) else None,
            model=model if isinstance(model := self.cell(record, "model"), str) else None,
        )

    def _prompt_and_response(self, record: Mapping[str, Any]) -> tuple[str | Messages, str | None]:
        response = self.cell(record, "response")
        if isinstance(response, dict):
            response = [response]
        if response and holds_messages(response) and "role" in str(response):
            response = read_messages(response)[-1]["content"]
        response = None if response is None else content_text(response)

        messages, prompt = self.cell(record, "messages"), self.cell(record, "prompt")
        if not messages and not (prompt and holds_messages(prompt)):
            return content_text(prompt or ""), response
        turns = read_messages(messages or prompt)
        if turns[-1]["role"] != "assistant":
            return turns, response
        *turns, last = turns
        if response is None and last.get("tool_calls"):
            raise WackError("The conversation ends with a tool call, and has no answer yet.")
        return turns, last["content"] if response is None else response

    def _golds(self, record: Mapping[str, Any]) -> tuple[str, ...]:
        """Golds are read as in a question file, where "a|b" is a list only under a plural header."""
        column = next((name for name in self.columns["golds"] if reach(record, name) is not None), "")
        name = "answers" if column.endswith("s") else "answer"
        golds = Layout(answer_column=name).golds({name: as_text(self.cell(record, "golds"))})
        return distinct_texts(golds, "gold answer", MAX_GOLD_CHARS)


def last_turn(prompt: str | Messages) -> str:
    """Returns the text of a conversation's last message, or the whole of a prompt that is text."""
    return prompt if isinstance(prompt, str) else prompt[-1]["content"] if prompt else ""


def _passages(cell: Any, with_titles: bool) -> tuple[str, ...]:
    """A passage is a text or a record. Its title is left out where we cannot know how the prompt wrote it."""
    items = parsed(cell)
    texts = []
    for item in items if isinstance(items, list) else [items]:
        if isinstance(item, dict):
            title = item.get("title") if with_titles else None
            item = next((item[key] for key in ("text", "content", "page_content") if key in item), None)
            if item is None:
                raise WackError("A passage is a record with no `text`.")
            item = f"{title}: {item}" if title else item
        texts.append("" if item is None else content_text(item).strip())
    return tuple(filter(None, texts))
