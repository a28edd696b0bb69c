"""Cuts the text of one turn into passages and sentences. Headings, labels and tags belong to neither."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from wack_lens.diagnosis.turns import Span, trimmed

MAX_UNMARKED_PASSAGE_CHARS = 1500  # a longer paragraph is a document, and is cut into sentences

_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[a-z]\.[a-z])(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|Sr|vs))(?<!\bMrs)(?<!\bNo(?=\. \d))"
    r"""[.!?]+(?:["'”’)](?=\s+[^\sa-z])|(?=\s))|[。！？\n]"""
)
_NUMBERED = r"(?:document|doc|passage|source|context|result|chunk|snippet|article|excerpt) ?[#\[]?\d{1,3}\]?"
PASSAGE_MARK = re.compile(
    rf"^[ \t]*(?:\[\w{{0,10}} ?\d{{1,3}}\]:?|(?:#+ |\[)?{_NUMBERED}[:.)]?|(?:\(?\d\d?[.)]|[-*•])(?= ))\s*"
    r"|(?<=[.:] )\[\d\d?\] ",
    re.IGNORECASE | re.MULTILINE,
)
_TAGGED = re.compile(
    r"<(doc|document|passage|source|chunk|result|article)\b[^<>]*>(.*?)</\1>", re.IGNORECASE | re.DOTALL
)
_CONTEXT = r"(?:context|passages?|documents?|sources?|results|background|information|references?|notes)"
HEADING = re.compile(
    rf"^[ \t]*(?:(?:#+ .{{1,60}}|[^\n.?!]{{1,60}}:|[-=*`\"_]{{3,}}|</?[\w ]+>)[ \t]*$"
    rf"|(?:\w+ )?(?:{_CONTEXT}|question|q|query|problem|system|user|human):|<\w+>)|</\w+>",
    re.IGNORECASE | re.MULTILINE,
)
_NAMES_CONTEXT = re.compile(rf"\b{_CONTEXT}\b", re.IGNORECASE)
INSTRUCTION = re.compile(
    r"(?:please )?(?:you are|you're an?|answer|reply|respond|use|using|given|be|keep|do not|don't|only|think"
    r"|if you|read|below|the following|here (?:is|are)|cite|always|never|just|let's|thank|your)\b",
    re.IGNORECASE,
)
# A line that ends a sentence also ends a passage. One that does not is a title, or was wrapped.
_PARAGRAPH_END = re.compile(r"""\n\s*\n|(?<=[.!?…"”)\]])[ \t]*\n|(?<=[^\n]{120})\n""")
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.){40,})"')


class Block(NamedTuple):
    """A passage or a sentence. `cut` is what goes when it is removed: its `span`, with its number or tags."""

    is_passage: bool
    span: Span
    cut: Span


def between(text: str, whole: Span, taken: list[Span]) -> list[Span]:
    """The stretches of `whole` that are neither `taken` nor blank."""
    found, start = [], whole.start
    for span in [*sorted(taken), whole._replace(start=whole.end)]:
        found.append(trimmed(text, Span(whole.message, start, max(start, min(span.start, whole.end)))))
        start = max(start, span.end)
    return [span for span in found if span.end > span.start]


def matches(pattern: re.Pattern[str], text: str, within: Span) -> list[Span]:
    """Where `pattern` matches, reading `within` as a text of its own."""
    found = pattern.finditer(text[within.start : within.end])
    return [Span(within.message, within.start + each.start(), within.start + each.end()) for each in found]


def sentences(text: str, within: Span) -> list[Span]:
    ends = [span._replace(start=span.end) for span in matches(_SENTENCE_END, text, within)]
    return between(text, within, ends)


def marked_passages(text: str, within: Span) -> list[Block]:
    """The passages that stand in tags, or behind a number or a bullet."""
    if tagged := list(_TAGGED.finditer(text, within.start, within.end)):
        spans = [[Span(within.message, *found.span(group)) for group in (2, 0)] for found in tagged]
        return [Block(True, trimmed(text, inside), with_tags) for inside, with_tags in spans]
    marks = matches(PASSAGE_MARK, text, within)
    # A list inside a numbered passage is part of that passage.
    marks = [mark for mark in marks if re.search(r"\w.*\w|\[", text[mark.start : mark.end])] or marks
    blocks = []
    for mark, following in zip(marks, [*marks[1:], None], strict=False):
        end = following.start if following else within.end
        is_numbered = following and any(map(str.isdigit, text[mark.start : mark.end]))
        if not is_numbered and (blank := text.find("\n\n", mark.end, end)) >= 0:
            end = blank
        span = trimmed(text, Span(within.message, mark.end, end))
        blocks.append(Block(True, span, span._replace(start=mark.start)))
    return blocks


def find_blocks(text: str, within: Span, role: str, find_passages: bool) -> Iterator[Block]:
    """All the passages and sentences `within` a turn of this `role`."""
    if role == "tool" and text[within.start] in "[{":
        # Emptying a long string keeps the JSON valid. A result without any is one part.
        strings = [Span(s.message, s.start + 1, s.end - 1) for s in matches(_JSON_STRING, text, within)]
        if not PASSAGE_MARK.match(text[within.start : within.end]):
            yield from (Block(True, span, span) for span in (strings if len(strings) > 1 else [within]))
            return
    marked = marked_passages(text, within) if find_passages else []
    yield from marked
    for rest in between(text, within, [block.cut for block in marked]):
        headings = matches(HEADING, text, rest)
        context = [h.start for h in headings if _NAMES_CONTEXT.search(text, h.start, h.end)]
        # Unless a heading announces passages, only a user's or a tool's paragraphs are taken for them.
        first = min(context, default=rest.end if role == "system" or marked else rest.start)
        paragraphs = between(text, rest, [*headings, *matches(_PARAGRAPH_END, text, rest)])
        passages = {
            span
            for span in paragraphs
            if first <= span.start and span.end - span.start <= MAX_UNMARKED_PASSAGE_CHARS
            if find_passages and not INSTRUCTION.match(text, span.start)
        }
        for span in paragraphs:
            if span in passages and (len(passages) > 1 or context or role == "tool"):
                yield Block(True, span, span)
            else:
                yield from (Block(False, sentence, sentence) for sentence in sentences(text, span))
