"""The model's answers as `ask` gets them: plainly or under an edit, each with what a detector reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from probes.guard.detection.readings import Reading, reading_of
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.engine.edits import Edit, Edits
from wack_lens.labels.answers import CHAT_TOKENS, answer_room
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.prompts.prompt import Prompt
from wack_lens.protocol import Protocol
from wack_lens.workers import Workers


@dataclass(frozen=True)
class Change:
    """Edits of every token, or of those from the prompt's last on. Without any, the model is as it was."""

    edits: tuple[Edit, ...] = ()
    everywhere: bool = False

    def of_request(self, request: Request) -> Request:
        if not self.everywhere:
            return request.edited_from_last(self.edits) if self.edits else request
        return replace(request, edits=self.of_text(len(request.tokens)), ongoing=self.edits)

    def of_text(self, length: int) -> Edits:
        """As if the model had written the text after its first token."""
        return dict.fromkeys(range(0 if self.everywhere else 1, length), self.edits) if self.edits else {}


UNCHANGED = Change()


@dataclass(frozen=True)
class Attempt:
    text: str
    tokens: tuple[int, ...]
    reading: Reading


@dataclass(frozen=True)
class Answerer:
    """Answers end with their line, whatever the protocol, since that is what a user wants of them."""

    workers: Workers
    protocol: Protocol
    hook_names: Sequence[str] = ()

    def prompts(self, prompts: Sequence[Prompt], change: Change = UNCHANGED) -> list[Attempt]:
        return [attempt for (attempt,) in self._each([(prompt, None) for prompt in prompts], [change])]

    def rows(self, rows: Sequence[LabelRow], changes: Sequence[Change]) -> list[list[Attempt]]:
        """For each row, an attempt under each change, with the room that labelling gave its answer."""
        return self._each([(prompt_of(row), row) for row in rows], changes)

    def _each(
        self, asked: Sequence[tuple[Prompt, LabelRow | None]], changes: Sequence[Change]
    ) -> list[list[Attempt]]:
        # In the order of their texts, prompts with the same shots meet in one batch.
        order = sorted(range(len(asked)), key=lambda index: asked[index][0].text)
        job = partial(_attempt, protocol=self.protocol, hook_names=self.hook_names, changes=changes)
        found = dict(zip(order, self.workers.each(job, [asked[index] for index in order]), strict=True))
        return [found[index] for index in range(len(asked))]


def _attempt(
    engine: Engine,
    asked: list[tuple[Prompt, LabelRow | None]],
    protocol: Protocol,
    hook_names: Sequence[str],
    changes: Sequence[Change],
) -> list[list[Attempt]]:
    requests = []
    for (prompt, row), tokens in zip(
        asked, engine.tokens.encode([prompt for prompt, _ in asked]), strict=True
    ):
        # No gold says how long the answer to a bare question is.
        room = 2 * protocol.answer_tokens + CHAT_TOKENS * bool(prompt.messages or prompt.one_turn)
        room = answer_room(engine, [row], protocol)[0] if row else room
        requests += [change.of_request(Request(tokens, room)) for change in changes]
    ending, attempts = engine.ending(True, protocol.skip_blank_lines), []
    for (answer,) in engine.generate(
        requests, whole_line=True, skip_blank=protocol.skip_blank_lines, read=hook_names
    ):
        text, tokens_said = ending.spoken(answer.tokens)
        attempts.append(Attempt(text, tuple(tokens_said), reading_of(answer)))
    return [attempts[start : start + len(changes)] for start in range(0, len(attempts), len(changes))]


def graded(row: LabelRow, attempt: Attempt, grader: Grader) -> LabelRow:
    reading = attempt.reading
    figures = {"logprob": reading.logprob, "first_logprob": reading.top_logprob, "entropy": reading.entropy}
    return grader.graded(replace(row, generation=attempt.text, tokens=attempt.tokens, **figures))  # type: ignore[arg-type]


def is_right(row: LabelRow, attempt: Attempt, grader: Grader) -> bool:
    """An answer of which the judge is unsure counts as wrong, so no promise rests on it."""
    return grader.verdict(row, attempt.text).verdict == "right"
