"""Turns a logged conversation into messages that a chat template takes."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from wack_lens.diagnosis.logs.row import Messages
from wack_lens.errors import WackError
from wack_lens.json_rows import MAX_NESTING, parse_literal
from wack_lens.questions.cells import unpacked
from wack_lens.questions.columns import as_text
from wack_lens.questions.question import LONE_SURROGATE

_SPELLED_MESSAGES = re.compile(r"""\s*\[\s*\{(?=.*['"]role['"]\s*:)(?=.*\}\s*\]\s*$)""", re.DOTALL)
_OPENS_RECORDS = re.compile(r"""\s*\[\s*\{\s*['"]""")
# A quoted text, which is passed over, or the gap that NumPy prints between two records in place of a comma.
_TEXT_OR_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)|\}\s+(?=\{)""")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_ROLE_SYNONYMS = {"human": "user", "ai": "assistant", "model": "assistant"}
_TEXT_PARTS = {"text", "input_text", "output_text"}
_REASONING_PARTS = {"reasoning", "thinking", "redacted_thinking"}


def plain(value: Any, depth: int = 0) -> Any:
    """Returns `value` with lists for NumPy's arrays, None for NaN, and no field that is null.

    Parquet gives each message every field that any message has, and fills the gaps with nulls.
    """
    if depth > MAX_NESTING:
        raise WackError(f"A value is nested more than {MAX_NESTING} levels deep.")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        fields = {key: plain(item, depth + 1) for key, item in value.items()}
        return {key: item for key, item in fields.items() if item is not None}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, str) and LONE_SURROGATE.search(value):
        raise WackError("The row holds half of a Unicode character.")
    return None if pd.isna(value) is True else value


def parsed(cell: Any) -> Any:
    """Returns the list that a text spells in JSON or as Python prints it, or else the cell as it is."""
    if isinstance(cell, str) and _OPENS_RECORDS.match(cell):
        cell = _TEXT_OR_GAP.sub(lambda found: found[1] or "},", cell.strip())
        if records := parse_literal(cell):  # Unlike `unpacked`, this keeps a tool call's numbers.
            return plain(records)
    return plain(unpacked(cell, plural=False))


def holds_messages(cell: Any) -> bool:
    """Returns whether a cell is a conversation, or spells one, rather than a plain text."""
    return isinstance(cell, list) or (isinstance(cell, str) and bool(_SPELLED_MESSAGES.match(cell)))


def read_messages(cell: Any) -> Messages:
    """Returns the messages in a cell, each with a text `content` and with tool calls parsed."""
    turns = parsed(cell)
    if not isinstance(turns, list) or not turns:
        raise WackError("The messages must be a list of objects, each with a `role` and a `content`.")
    return [message for turn in turns for message in _messages(turn)]


def _messages(turn: Any) -> Iterator[dict[str, Any]]:
    """Yields a turn in OpenAI's form. Anthropic's has tool calls and results as parts of a content."""
    if not isinstance(turn, dict) or not isinstance(turn.get("role"), str):
        raise WackError(f"A message needs a `role` and a `content`; this one is {turn!r:.80}.")
    role = turn["role"].strip().lower()
    role = _ROLE_SYNONYMS.get(role, role)
    if role not in _ROLES:
        raise WackError(f"A message has the role {role!r:.40}, which is none of {', '.join(_ROLES)}.")
    content, calls, others = turn.get("content", ""), turn.pop("tool_calls", None) or [], []
    calls = calls if isinstance(calls, list) else [calls]
    parts: list[Any] = content if isinstance(content, list) else [content_text(content)]
    for part in parts:
        match part:
            case {"type": "tool_use"}:
                function = {"name": part.get("name"), "arguments": part.get("input", {})}
                calls.append({"id": part.get("id"), "type": "function", "function": function})
            case {"type": "tool_result"}:
                result = content_text(part.get("content", ""))
                yield {"role": "tool", "content": result, "tool_call_id": part.get("tool_use_id")}
            case _:
                others.append(part)
    if others or calls or not parts:
        called = {"tool_calls": list(map(_tool_call, calls))} if calls else {}
        yield turn | {"role": role, "content": content_text(others)} | called


def content_text(content: Any) -> str:
    """Returns the text of a message's content. Its parts are joined by line breaks, as vLLM joins them."""
    if isinstance(content, dict):  # a tool's result
        return json.dumps(content, ensure_ascii=False, default=str)
    if not isinstance(content, list):
        return str(as_text(content))
    texts = []
    for part in content:
        kind = str(part.get("type", "text")) if isinstance(part, dict) else "text"
        if kind in _TEXT_PARTS:
            texts.append(content_text(part.get("text", part) if isinstance(part, dict) else part))
        elif kind not in _REASONING_PARTS:
            raise WackError(f"A message has a part of type {kind!r:.40}, and only text can be diagnosed.")
    return "\n".join(texts)


def _tool_call(call: Any) -> dict[str, Any]:
    """OpenAI's API logs a call's arguments as JSON text, and chat templates expect the object."""
    if not isinstance(call, dict):
        raise WackError(f"A tool call must be an object; this one is {call!r:.80}.")
    function = call.get("function")
    if isinstance(function, dict) and isinstance(function.get("arguments"), str):
        with suppress(ValueError, RecursionError):  # A model may write arguments that are not JSON.
            return call | {"function": function | {"arguments": json.loads(function["arguments"])}}
    return call
