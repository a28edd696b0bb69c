"""Diagnoses one row of a log: its verdict, the source of its answer, and the cause of its error."""

from collections.abc import Sequence
from dataclasses import replace

from wack_lens.diagnosis.claims import Reader
from wack_lens.diagnosis.logs import LogRow
from wack_lens.diagnosis.parts import Layout, Part, split_prompt
from wack_lens.diagnosis.recall import Recall, recall
from wack_lens.diagnosis.requests import ANSWER_TOKENS, Asker, PromptFormat, Steps
from wack_lens.diagnosis.result import RowDiagnosis
from wack_lens.diagnosis.search import CauseSearch, find_source
from wack_lens.diagnosis.turns import LoggedPrompt
from wack_lens.errors import WackError
from wack_lens.judge import Judge
from wack_lens.replies import final_answer, is_refusal

MAX_WORKING_TOKENS = 512  # for a base model that works its answer out over several lines


def prompt_of(row: LogRow, format: PromptFormat) -> LoggedPrompt:
    """What the model is asked. Text that was built for a RAG row reaches a chat model as a user's message."""
    return [{"role": "user", "content": row.prompt}] if row.from_template and format.chat else row.prompt


def asker_for(row: LogRow, format: PromptFormat) -> Asker:
    """Gives the model as much room as the logged answer shows that it needs, within the log's own limit."""
    logged = (row.response or "").strip()
    room = min(MAX_WORKING_TOKENS, max(ANSWER_TOKENS, len(logged) // 2, *map(len, row.golds)))
    asker = Asker(format, row.tools, room, row.max_tokens, "answer", row.stop)
    first_line = logged.partition("\n")[0]
    is_worked_out = final_answer(logged)[:20] not in first_line and "</think>" not in logged
    return replace(asker, until="end") if is_worked_out else asker


def diagnose_row(row: LogRow, format: PromptFormat, judge: Judge) -> Steps[RowDiagnosis]:
    """The steps that diagnose a row. A row that cannot be run is `skipped`, with the reason."""
    found = RowDiagnosis(row.id, prompt_of(row, format), row.golds, answer=row.response)
    try:
        if row.skipped:
            raise WackError(row.skipped)
        asker = asker_for(row, format)
        greedy = yield from asker.answer(found.prompt)
        layout = split_prompt(found.prompt, row.question, row.passages, row.shots)
        reader = Reader(layout.question, row.golds, judge)
        answer = greedy if row.response is None else row.response
        diagnosed = replace(found, question=layout.question, answer=answer, greedy_answer=greedy)
        diagnosed.greedy_right = reader.is_right(greedy)
        diagnosed.reproduced = reader.same_answer(answer, greedy)
        yield from _explain(diagnosed, answer, layout, reader, asker)
    except WackError as error:
        return replace(found, reason=str(error))
    if diagnosed.verdict == "right" and row.graded_right is False:
        diagnosed.reason += " The log's own grader marked it wrong."
    return diagnosed


def _explain(found: RowDiagnosis, answer: str, layout: Layout, reader: Reader, asker: Asker) -> Steps[None]:
    """Fills in the verdict, and all that goes with it."""
    bare = Recall()
    if layout.stands_alone:
        bare = yield from recall(reader, asker.format, asker.format(layout.prompt, asker.tools).is_chat)
        found.knowledge, found.bare_answer = bare.score, bare.answer
    early = _early_verdict(found, answer, layout, reader, bare)
    if early and early[0] not in ("no_gold", "refused"):
        found.verdict, found.reason = early
        return

    source, from_memory = None, bare.gives(answer, reader)
    if not from_memory and not is_refusal(answer):
        source = yield from find_source(layout, reader, asker, answer)
    if source:
        found.source, found.source_spans = source.text, list(source.spans)
    if not reader.golds:
        found.verdict, found.reason = "no_gold", _describe_source(answer, source, from_memory, bare)
        return

    stating = next((part for part in layout.parts if reader.states_gold(part)), None)
    followed = source if source and reader.states_claim(source, reader.claim(answer)) else None
    found.verdict, found.reason = early or _failure_verdict(bare, stating, followed)
    if found.verdict == "followed" and followed:
        found.blamed = {followed.text: followed.kind}
    if (bare.half_knows or stating) and layout.parts and not found.greedy_right:
        found.reason += " " + (yield from _mend(found, answer, layout, reader, asker))
    if not found.reproduced and not early:
        found.reason += f" Asked again, it gives another answer: {_quoted(found.greedy_answer)}."


def _early_verdict(
    found: RowDiagnosis, answer: str, layout: Layout, reader: Reader, bare: Recall
) -> tuple[str, str] | None:
    """The verdicts that come before asking why the answer is wrong, each with its reason."""
    if not reader.golds:
        return "no_gold", ""
    judged = reader.verdict(answer)
    if judged == "right":
        return "right", "The answer gives a gold."
    if is_refusal(answer):
        return "refused", "The model declined to answer" + (", though it knows." if bare.knows else ".")
    if judged == "unsure":
        return "unsure", "The judge cannot tell whether the answer gives a gold."
    if not layout.stands_alone:
        return "unsure", f"The answer is wrong, but {_quoted(layout.question)} means nothing alone."
    if found.greedy_right:
        return "not_reproduced", f"Asked again greedily, the model is right: {_quoted(found.greedy_answer)}."
    if bare.is_unclear:
        return (
            "unsure",
            "The answer is wrong, but the judge cannot tell whether the model knows the right one.",
        )
    return None


def _failure_verdict(bare: Recall, stating: Part | None, followed: Part | None) -> tuple[str, str]:
    tested = f"The model answers the bare question rightly in {bare.right} of {len(bare.answers)} framings"
    if bare.is_guess:
        tested += ", but as readily for an invented subject"
    if bare.knows:
        return "misled", f"{tested}, so the prompt misled it."
    if stating:
        return (
            "overlooked",
            f"The {stating.kind} {_quoted(stating.text)} states the answer, but it was missed.",
        )
    if followed:
        return "followed", f"The wrong answer comes from the {followed.kind} {_quoted(followed.text)}."
    if bare.half_knows:
        return "shaky", f"{tested}, so it only half knows."
    return "never_knew", f"{tested}, and the prompt does not state the answer."


def _describe_source(answer: str, source: Part | None, from_memory: bool, bare: Recall) -> str:
    if from_memory:
        return "The answer comes from memory: the model gives it to the bare question too."
    if is_refusal(answer):
        reason = "The model declined to answer."
    elif source:
        reason = f"The answer rests on the {source.kind} {_quoted(source.text)}."
    else:
        reason = "No part of the prompt supports the answer."
    return (
        f"{reason} Asked the bare question, the model says {_quoted(bare.answer)}." if bare.answer else reason
    )


def _mend(found: RowDiagnosis, answer: str, layout: Layout, reader: Reader, asker: Asker) -> Steps[str]:
    """Searches for the cause and fills it in. Returns a sentence on the outcome."""
    search = CauseSearch(layout, reader, asker, reader.claim(found.greedy_answer or ""))
    cause = yield from search.run()
    if not cause:
        return "No removal that was tried mends it."
    found.cause = [text for part in cause for text in part.texts]
    found.cause_spans = [span for part in cause for span in part.spans]
    found.blamed |= {part.text: part.kind for part in cause}
    found.fixed_prompt, found.fixed_answer = layout.without(cause), search.answers[frozenset(cause)]
    found.effect, found.control_effect = yield from search.effects(cause, reader.claim(answer))
    outcome = f"Removing {_listed(cause)} mends it"
    if found.effect < max(0.0, found.control_effect or 0.0) + 1:
        return f"{outcome}, perhaps by chance: that raises the odds little more than removing other text."
    return f"{outcome}."


def _listed(parts: Sequence[Part]) -> str:
    """For example "one exchange and 2 passages"."""
    kinds = [part.kind for part in parts]
    counts = {kind: kinds.count(kind) for kind in kinds}
    return " and ".join(f"one {kind}" if n == 1 else f"{n} {kind}s" for kind, n in counts.items())


def _quoted(text: str | None) -> str:
    words = " ".join((text or "").split())
    return f'"{words}"' if len(words) <= 100 else f'"{words[:97]}..."'
