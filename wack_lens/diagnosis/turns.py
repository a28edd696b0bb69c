"""Finds who says what in a logged prompt: in messages, in a rendered chat template, or in few-shot text."""

import re
from collections import Counter
from typing import Any, NamedTuple

LoggedPrompt = str | list[dict[str, Any]]

_TOKEN = (
    r"<[|｜][^<>\s]{1,40}>|<\w{1,20}\|>|</?s>|<(?:bos|eos|(?:start|end)_of_turn)>|<</?SYS>>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|TOOL_RESULTS)\]"
)
_ROLE_WORD = r"(?:system|developer|user|assistant|model|bot|tool|ipython)\b:?"
_MARKERS = re.compile(rf"(?:(?:{_TOKEN})(?:{_ROLE_WORD})?\s*)+")
_ROLE = re.compile(
    r"(?P<system>(?<!/)(?:system|developer|SYS>))|(?P<user>user|\[INST|/SYS>)"
    r"|(?P<assistant>assistant|model|bot|/INST|/TOOL)|(?P<tool>tool|ipython)",
    re.IGNORECASE,
)
_LABEL = re.compile(r"^(?:#+ )?[^\W\d][\w ]{0,24}[:：]", re.MULTILINE)
# The label after which the model answers. A well-known one may have the start of the answer behind it.
_CUE = re.compile(
    r"(?:^|(?<=[.?!] ))(?:((?:#+ )?(?:answer|a|assistant|response|solution|output):)[^\n?]*"
    r"|((?:#+ )?[^\W\d]\w*(?: answer| response)?[:：]))\s*\Z",
    re.IGNORECASE | re.MULTILINE,
)
_SHORT_ANSWER = re.compile(r"\s*\S+(?: \S+){0,5} *(?=\n)")


class Span(NamedTuple):
    """The characters from `start` up to `end` of one message's content. A text prompt is message 0."""

    message: int
    start: int
    end: int


class Turn(NamedTuple):
    role: str  # system, user, assistant or tool
    span: Span


def contents(prompt: LoggedPrompt) -> list[str]:
    """The texts that a `Span` points into."""
    return [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]


def text_at(prompt: LoggedPrompt, span: Span) -> str:
    return (prompt if isinstance(prompt, str) else prompt[span.message]["content"])[span.start : span.end]


def trimmed(text: str, span: Span) -> Span:
    """`span` without the white space at its ends."""
    piece = text[span.start : span.end]
    start = span.end - len(piece.lstrip())
    return Span(span.message, start, start + len(piece.strip()))


def find_turns(prompt: LoggedPrompt) -> list[Turn]:
    """The prompt's turns. A chat template's markers lie between them, and text with none is a user's turn."""
    if not isinstance(prompt, str):
        spans = [trimmed(text, Span(number, 0, len(text))) for number, text in enumerate(contents(prompt))]
        return [Turn(_role(prompt[span.message]["role"], "tool"), span) for span in spans]
    turns, role, start = [], "user", 0
    for marker in [*_MARKERS.finditer(prompt), None]:
        span = trimmed(prompt, Span(0, start, marker.start() if marker else len(prompt)))
        if span.end > span.start:
            turns.append(Turn("tool" if prompt.startswith("<tool_response>", span.start) else role, span))
        if marker:
            role, start = _role(marker[0], role), marker.end()
    return turns


def holds_template(text: str) -> bool:
    """Whether a text is a conversation that a chat template has already rendered."""
    return any(_role(marker[0], "") for marker in _MARKERS.finditer(text))


def _role(marker: str, default: str) -> str:
    """The last role that a marker, or a message's own `role`, names."""
    return [default, *(str(found.lastgroup) for found in _ROLE.finditer(marker))][-1]


def find_shots(text: str, turn: Span) -> tuple[list[Span], int]:
    """The worked examples in a turn that ends with a cue such as "Answer:", and where that cue begins.

    Each earlier use of the cue is a shot. It begins at the label that opens every example, such as "Q:".
    """
    body = text[: turn.end]
    cue = _CUE.search(body, turn.start)
    if cue is None or cue.start() == turn.start:
        return [], turn.end
    cues = re.compile(rf"(?:^|(?<=[.?!] )){re.escape(cue[1] or cue[2])}", re.MULTILINE)
    earlier = list(cues.finditer(body, turn.start, cue.start()))
    labels = Counter(_LABEL.findall(body[turn.start : cue.start()]))
    opening = next((label for label, count in labels.items() if count == len(earlier) + 1), "\n\n")
    shots, done = [], turn.start
    for answer in earlier:
        if answer.start() < done:
            continue
        start = max(done, body.rfind(opening, done, answer.start()))
        ends = [end for mark in (opening, "\n\n") if (end := body.find(mark, answer.end() + 2)) >= 0]
        short = _SHORT_ANSWER.match(body, answer.end())
        done = short.end() if short else min(ends, default=body.find("\n", answer.end()))
        done = done if answer.end() <= done < cue.start() else cue.start()
        shots.append(trimmed(text, Span(turn.message, start, done)))
    return shots, cue.start()
