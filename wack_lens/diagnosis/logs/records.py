"""Makes a `LogRow` of one record of a table. A RAG row's prompt is built from a template."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from wack_lens.diagnosis.logs.messages import content_text, holds_messages, parsed, plain, read_messages
from wack_lens.diagnosis.logs.row import LogRow, Messages
from wack_lens.errors import WackError
from wack_lens.questions.columns import as_text, fold, reach, require
from wack_lens.questions.layout import Layout
from wack_lens.questions.question import MAX_QUESTION_CHARS, clean_golds, clean_text

# Each field of a row, and the columns in which it is looked for.
COLUMNS = {
    "id": ("id",),
    "messages": ("messages",),
    "prompt": ("prompt",),
    "response": ("response",),
    "golds": ("golds", "answers", "gold", "reference"),
    "question": ("question", "user_input"),
    "passages": ("passages", "retrieved_contexts"),
    "system": ("system", "system_prompt", "system_message"),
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
        self.template = DEFAULT_TEMPLATE if template is None else template
        if len(set(map(bool, _PLACEHOLDER.findall(self.template)))) < 2:  # Only the question's is captured.
            raise WackError("The template must hold both {question} and {passages}.")
        self.named = {field: fold(name) for field, name in columns.items()}
        taken = self.named.values()
        self.columns = {
            field: (self.named[field],) if field in self.named else tuple(n for n in names if n not in taken)
            for field, names in COLUMNS.items()
        }
        if "prompt" in self.named and "messages" not in self.named:
            self.columns["messages"] = ()
        request = self.named.get("messages", "").rpartition(".")[0]
        for field in {"system", "tools", "model"} - self.named.keys() if request else ():
            # In a logged request, they stand beside the messages.
            self.columns[field] += (f"{request}.{field}",)

    def check_columns(self, found: Collection[str], source: object) -> None:
        """Refuses a table that lacks a column that the user named, or has no column to make a prompt of."""
        prompts = [*self.columns["messages"], *self.columns["prompt"], *self.columns["passages"]]
        require([*([name] for name in self.named.values()), prompts], found, source)

    def cell(self, record: Mapping[str, Any], field: str) -> Any:
        """Returns the value of a field, from the first of its columns that the record fills."""
        cells = (plain(reach(record, name)) for name in self.columns[field])
        return next((cell for cell in cells if cell is not None), None)

    def row(self, record: Mapping[str, Any], id: str) -> LogRow:
        """Returns the record as a row. Raises a `WackError` that says why, if it cannot be diagnosed."""
        question = clean_text(self.cell(record, "question"), "question", MAX_QUESTION_CHARS) or None
        prompt, response = self._prompt_and_response(record)
        is_rag = self.cell(record, "passages") is not None or "user_input" in record
        from_template = not prompt and is_rag and question is not None
        passages = _passages(self.cell(record, "passages"), with_titles=from_template)
        if from_template:
            context = "\n\n".join(passages)
            prompt = _PLACEHOLDER.sub(lambda found: str(question) if found[1] else context, self.template)
        if not prompt or (isinstance(prompt, str) and prompt.isspace()):
            raise WackError("The row has no prompt.")
        if system := content_text(self.cell(record, "system") or "").strip():
            prompt = _with_system(prompt, system)
        golds = self._golds(record)
        if golds and all(map(_LETTER.fullmatch, golds)) and _LETTERED_OPTIONS.search(last_turn(prompt)):
            raise WackError("The gold is the letter of an option, which the bare question lacks.")
        tools, model = _tools(self.cell(record, "tools")), self.cell(record, "model")
        model = model if isinstance(model, str) else None
        return LogRow(id, prompt, golds, response, question, passages, (), from_template, tools, model=model)

    def _prompt_and_response(self, record: Mapping[str, Any]) -> tuple[str | Messages, str | None]:
        response = self.cell(record, "response")
        replies = [response] if isinstance(response, dict) else response
        if holds_messages(replies) and any(isinstance(r, dict) and "role" in r for r in parsed(replies)):
            reply = read_messages(replies)[-1]
            if reply.get("tool_calls") and not reply["content"]:
                raise WackError("The response is a tool call, so the conversation has no answer yet.")
            replies = reply["content"]
        response = None if replies is None else content_text(replies)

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
        for column in self.columns["golds"]:
            name = "answers" if column.endswith("s") else "answer"
            if golds := Layout(answer_column=name).golds({name: as_text(plain(reach(record, column)))}):
                return clean_golds(golds)
        return ()


def _with_system(prompt: str | Messages, system: str) -> str | Messages:
    """Returns the prompt behind a system prompt that the log keeps apart, unless it holds that already."""
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    is_instructed = turns[0]["role"] in ("system", "developer")
    if (is_instructed or isinstance(prompt, str)) and system in turns[0]["content"]:
        return prompt
    if is_instructed:  # Many templates take only one system message.
        return [turns[0] | {"content": f"{system}\n\n{turns[0]['content']}"}, *turns[1:]]
    return [{"role": "system", "content": system}, *turns]


def last_turn(prompt: str | Messages) -> str:
    """Returns the text of a conversation's last message, or the whole of a prompt that is text."""
    return prompt if isinstance(prompt, str) else prompt[-1]["content"]


def read_grade(score: Any) -> bool | None:
    """Returns whether a grader's score says right, or None if it says neither. Inspect writes C and I."""
    return True if score in (1, "C") else False if score in (0, "I") else None


def _tools(cell: Any) -> list[dict[str, Any]] | None:
    """Returns the tools that a cell lists, in OpenAI's form, which chat templates expect."""
    listed = parsed(cell)
    tools = [tool for tool in listed if isinstance(tool, dict)] if isinstance(listed, list) else []
    for at, tool in enumerate(tools):
        if schema := tool.pop("input_schema", None):  # Anthropic's form
            tools[at] = {"type": "function", "function": tool | {"parameters": schema}}
    return tools or None


def _passages(cell: Any, with_titles: bool) -> tuple[str, ...]:
    """A passage is a text or a record. Its title is left out where we cannot know how the prompt wrote it."""
    items = parsed(cell)
    texts = []
    for item in items if isinstance(items, list) else [items]:
        if isinstance(item, dict):
            fields = [item[key] for key in ("title", "text", "content", "page_content") if key in item]
            if not fields:
                raise WackError("A passage is a record with no `text`.")
            item = ": ".join(filter(None, map(content_text, fields if with_titles else fields[-1:])))
        texts.append("" if item is None else content_text(item).strip())
    return tuple(filter(None, texts))
