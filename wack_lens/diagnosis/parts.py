"""Splits a logged prompt into its question and its parts, and builds the prompt without some of them."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from wack_lens.diagnosis.blocks import PASSAGE_MARK, between, find_blocks, matches, sentences
from wack_lens.diagnosis.question import bare, find_question, needs_context
from wack_lens.diagnosis.turns import LoggedPrompt, Span, Turn, contents, find_shots, find_turns, text_at
from wack_lens.errors import WackError


@dataclass(frozen=True)
class Part:
    """Something that could be removed from a prompt. Where the same text stands twice, both are one part."""

    kind: str  # "system sentence", "exchange", "shot", "passage", "tool result" or "sentence"
    texts: tuple[str, ...]  # one, or one for each turn of an exchange
    spans: tuple[Span, ...]  # where the texts stand
    cuts: tuple[Span, ...]  # what is removed: also a passage's number, or a template's markers between turns
    messages: tuple[int, ...] = ()  # the messages that are removed whole

    @property
    def text(self) -> str:
        return "\n".join(self.texts)


@dataclass(frozen=True)
class Layout:
    """A prompt with its bare `question` and its `parts`, in the order in which they stand."""

    prompt: LoggedPrompt
    turns: list[Turn]
    question: str
    stands_alone: bool  # whether the question means something without the prompt
    parts: list[Part]

    def without(self, removed: Collection[Part]) -> LoggedPrompt:
        """The prompt in the form in which it was given, less the `removed` parts."""
        cuts = sorted(cut for part in removed for cut in part.cuts)
        if isinstance(self.prompt, str):
            return self._cut(self.prompt, cuts)
        gone = {number for part in removed for number in part.messages}
        messages = []
        for number, message in enumerate(self.prompt):
            content = self._cut(message["content"], [cut for cut in cuts if cut.message == number])
            is_emptied_system = self.turns[number].role == "system" and message["content"] and not content
            if number not in gone and not is_emptied_system:
                messages.append({**message, "content": content})
        return messages

    def only(self, kept: Collection[Part]) -> LoggedPrompt:
        """The prompt with no parts but the `kept` ones."""
        return self.without(set(self.parts) - set(kept))

    def _cut(self, text: str, cuts: list[Span]) -> str:
        """Removes `cuts`, and leaves at each the wider of the two separators that met there."""
        merged: list[Span] = []
        for cut in cuts:
            if merged and not text[merged[-1].end : cut.start].strip():
                cut = cut._replace(start=merged[-1].start, end=max(cut.end, merged.pop().end))
            merged.append(cut)
        starts = {turn.span[:2] for turn in self.turns}
        ends = {(turn.span.message, turn.span.end) for turn in self.turns}
        for message, start, end in reversed(merged):
            head, tail = text[:start].rstrip(), text[end:].lstrip()
            before, after = text[len(head) : start], text[end : len(text) - len(tail)]
            opens, closes = (message, start) in starts, (message, end) in ends
            # The space at a turn's edge belongs to the template.
            gap = before * opens + after * closes if opens or closes else max(before, after, key=_width)
            text = head + gap + tail
        return text


def _width(space: str) -> tuple[int, int]:
    return space.count("\n"), len(space)


def split_prompt(
    prompt: LoggedPrompt, question: str | None = None, passages: Sequence[str] = (), shots: Sequence[str] = ()
) -> Layout:
    """Finds a prompt's question and parts. `question`, `passages` and `shots` override what is found."""
    turns, texts = find_turns(prompt), contents(prompt)
    known: dict[Turn, list[Part]] = {}  # each turn's given passages and its shots
    free: dict[Turn, list[Span]] = {}  # the rest of it
    for turn in turns:
        known[turn], free[turn] = _known_parts(texts[turn.span.message], turn, passages, shots)
    asking, asked = _locate_question(prompt, turns, free, question)

    parts, opened = [], turns
    for exchange, part in _exchanges(prompt, turns, asking):
        if not any(given.kind == "passage" for turn in exchange for given in known[turn]):
            parts.append(part)
            opened = [turn for turn in opened if turn not in exchange]
    for turn in opened:
        parts += known[turn]
        if turn.role == "assistant":  # a tool call, or the start of the answer
            continue
        text, kinds = texts[turn.span.message], {"system": "system sentence", "tool": "tool result"}
        for stretch in free[turn]:
            for rest in between(text, stretch, [asked] if turn == asking else []):
                for is_passage, span, cut in find_blocks(text, rest, turn.role, not passages):
                    kind = kinds.get(turn.role, "sentence")
                    kind = "passage" if is_passage and turn.role != "tool" else kind
                    parts.append(Part(kind, (text_at(prompt, span),), (span,), (cut,)))

    found = text_at(prompt, asked)
    follows_turns = any(part.kind == "exchange" for part in parts)
    stands_alone = bool(question) or not needs_context(found, 4 if follows_turns else 1)
    return Layout(prompt, turns, question or bare(found), stands_alone, _distinct(parts))


def _known_parts(
    text: str, turn: Turn, passages: Sequence[str], shots: Sequence[str]
) -> tuple[list[Part], list[Span]]:
    """A turn's shots and given passages, and the stretches that are left before its closing cue."""
    found, cue = find_shots(text, turn.span) if turn.role == "user" else ([], turn.span.end)
    body = turn.span._replace(end=cue)
    given = [span for shot in shots for span in _occurrences(shot, text, body)[:1]]
    parts = [Part("shot", (text[s.start : s.end],), (s,), (s,)) for s in given or found]
    marks = {mark.end: mark.start for mark in matches(PASSAGE_MARK, text, body)}
    for passage in sorted(passages, key=len, reverse=True):
        for stretch in between(text, body, [part.cuts[0] for part in parts]):
            for span in _occurrences(passage, text, stretch):
                cut = span._replace(start=marks.get(span.start, span.start))
                parts.append(Part("passage", (text[span.start : span.end],), (span,), (cut,)))
    return parts, between(text, body, [part.cuts[0] for part in parts])


def _occurrences(wanted: str, text: str, within: Span) -> list[Span]:
    """Where `wanted` stands, whatever its case and spacing."""
    words = map(re.escape, wanted.split())
    pattern = re.compile(r"(?<![a-z\d])" + r"\s+".join(words), re.IGNORECASE)
    return matches(pattern, text, within) if wanted.strip() else []


def _locate_question(
    prompt: LoggedPrompt, turns: list[Turn], free: dict[Turn, list[Span]], given: str | None
) -> tuple[Turn, Span]:
    """The last user turn that asks something, and where it does. A `given` question may be a rewording."""
    users = [turn for turn in reversed(turns) if turn.role == "user" and free[turn]]
    users = users or [turn for turn in reversed(turns) if free[turn]]
    if not users:
        raise WackError("The prompt has no text that could be its question.")
    for turn in users:
        text = contents(prompt)[turn.span.message]
        places = [span for stretch in free[turn] for span in _occurrences(given or "", text, stretch)]
        if asked := (places[-1] if places else find_question(text, free[turn])):
            return turn, asked
    return users[0], sentences(contents(prompt)[users[0].span.message], free[users[0]][-1])[-1]


def _exchanges(prompt: LoggedPrompt, turns: list[Turn], asking: Turn) -> Iterator[tuple[list[Turn], Part]]:
    """Each earlier user turn with its replies; after the question, each reply with the doubt behind it.

    In a rendered template a cut runs from one user's text to the next, so the remaining markers pair up.
    """
    users = [number for number, turn in enumerate(turns) if turn.role == "user"]
    for first, second in pairwise(users):
        this, following = turns[first].span, turns[second].span
        if second <= turns.index(asking):
            exchange, cut = turns[first:second], this._replace(end=following.start)
        else:
            exchange, cut = turns[first + 1 : second + 1], following._replace(start=this.end)
        spans = tuple(turn.span for turn in exchange if turn.span.end > turn.span.start)
        texts = tuple(text_at(prompt, span) for span in spans)
        if isinstance(prompt, str):
            yield exchange, Part("exchange", texts, spans, (cut,))
        else:
            yield exchange, Part("exchange", texts, spans, (), tuple(turn.span.message for turn in exchange))


def _distinct(parts: list[Part]) -> list[Part]:
    """The parts that hold a word, in the prompt's order, with those of the same text joined."""
    by_text: dict[tuple[str, ...], Part] = {}
    worded = [part for part in parts if re.search(r"\w", part.text)]
    for part in sorted(worded, key=lambda part: part.spans[0]):
        if same := by_text.get(part.texts):
            joined = same.spans + part.spans, same.cuts + part.cuts, same.messages + part.messages
            part = Part(same.kind, part.texts, *joined)
        by_text[part.texts] = part
    return list(by_text.values())
