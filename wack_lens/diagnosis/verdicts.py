"""Diagnoses one row of a log: its verdict, the source of its answer, and the cause of its error."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from wack_lens.diagnosis.claims import MAX_CLAIM_WORDS, Reader
from wack_lens.diagnosis.logs import LogRow
from wack_lens.diagnosis.parts import Layout, Part, split_prompt
from wack_lens.diagnosis.recall import Recall, recall
from wack_lens.diagnosis.requests import ANSWER_TOKENS, Asker, Renderer, Steps, continuation
from wack_lens.diagnosis.result import RowDiagnosis
from wack_lens.diagnosis.search import CauseSearch, find_source
from wack_lens.diagnosis.turns import LoggedPrompt, text_at
from wack_lens.errors import WackError
from wack_lens.generation import Until
from wack_lens.judge import Judge
from wack_lens.prompts.prompt import Prompt
from wack_lens.questions.question import Question
from wack_lens.replies import final_answer, is_refusal

MAX_WORKING_TOKENS = 512  # for a base model that works its answer out over several lines


def prompt_of(row: LogRow, render: Renderer) -> LoggedPrompt:
    """What the model is asked. Text that was built for a RAG row reaches a chat model as a user's message."""
    is_built_text = row.from_template and isinstance(row.prompt, str)
    return [{"role": "user", "content": row.prompt}] if is_built_text and render.chat else row.prompt


def asker_for(row: LogRow, render: Renderer) -> Asker:
    """Gives the model as much room as the logged answer shows that it needs, within the log's own limit."""
    logged = (row.response or "").strip()
    room = min(MAX_WORKING_TOKENS, max(ANSWER_TOKENS, *(len(text) // 2 for text in (logged, *row.golds))))
    first_line, _, later = logged.partition("\n")
    answers_later = bool(row.stop) or final_answer(logged)[:20] not in first_line
    is_worked_out = bool(later) and answers_later and "</think>" not in logged
    is_chat = render(prompt_of(row, render), row.tools).is_chat
    one_sentence = not (is_chat or is_worked_out or re.search(r"[.!?] +\S", logged))
    until: Until = "end" if is_worked_out else "answer"
    return Asker(render, row.tools, room, row.max_tokens, until, row.stop, one_sentence)


def diagnose_row(row: LogRow, render: Renderer, judge: Judge) -> Steps[RowDiagnosis]:
    """The steps that diagnose a row. A row that cannot be run is `skipped`, with the reason."""
    found = RowDiagnosis(row.id, prompt_of(row, render), row.golds, answer=row.response)
    if row.skipped:
        return replace(found, reason=row.skipped)
    try:
        asker = asker_for(row, render)
        [greedy] = yield from asker.answers(found.prompt)
        layout = split_prompt(found.prompt, row.question, row.passages, row.shots)
        Question(layout.question, row.golds or ["?"])  # refuses what cannot be asked or judged
    except WackError as error:
        return replace(found, reason=str(error))

    reader = Reader(layout.question, row.golds, judge)
    answer = greedy if row.response is None else row.response
    found.question, found.stands_alone = layout.question, layout.stands_alone
    found.answer, found.greedy_answer, found.greedy_right = answer, greedy, reader.is_right(greedy)
    found.reproduced = reader.same_answer(answer, greedy)
    found.is_chat = render.chat is not None and render(found.prompt, row.tools).is_chat
    if reader.is_right(answer):
        disputed = " The log's own grader marked it wrong." if row.graded_right is False else ""
        return replace(found, verdict="right", reason=f"The answer matches an expected one.{disputed}")
    yield from _explain(found, answer, layout, reader, asker)
    return found


def _explain(found: RowDiagnosis, answer: str, layout: Layout, reader: Reader, asker: Asker) -> Steps[None]:
    """Fills in the verdict on an answer that is not right, and all that goes with it."""
    bare = Recall()
    if layout.stands_alone:
        bare = yield from recall(reader, asker.render, asker.render.chat if found.is_chat else None, answer)
        found.bare_answer = bare.answer
    refused = is_refusal(answer)
    if reader.golds and not refused and (doubt := _doubt(found, answer, reader, bare)):
        found.verdict, found.reason = doubt
        return

    source, from_memory = None, bare.gives(answer, reader)
    if not from_memory and not refused:
        source = yield from find_source(layout, reader, asker, answer)
    if source:
        head = reader.claim(answer).head  # Of an exchange, the turn that holds it is the source.
        found.source = next((text for text in source.texts if head in text), source.texts[0])
        found.source_spans = [span for span in source.spans if text_at(found.prompt, span) == found.source]
    if not reader.golds:
        found.verdict, found.reason = "no_gold", _describe_source(answer, source, from_memory, bare)
        return

    stating = next((part for part in layout.parts if reader.states_gold(part)), None)
    followed = source if source and reader.states_claim(source, reader.claim(answer)) else None
    found.verdict, found.reason = _verdict(refused, bare, stating, followed)
    if followed:
        found.blamed = {followed.text: followed.kind}
    could_be_right = bare.half_knows or stating is not None
    if (could_be_right or followed) and layout.parts and not found.greedy_right:
        search = CauseSearch(layout, reader, asker, reader.claim(found.greedy_answer or ""))
        found.reason += " " + (yield from _mend(found, answer, search, could_be_right))
    if not found.reproduced:
        found.reason += f" Asked again, it gives another answer: {_quoted(found.greedy_answer)}"


def _doubt(found: RowDiagnosis, answer: str, reader: Reader, bare: Recall) -> tuple[str, str] | None:
    """The verdict and its reason, if the answer is not surely a failure that can be explained."""
    if reader.verdict(answer) == "unsure":
        return "unsure", "The judge cannot tell whether the answer matches an expected one."
    if not found.stands_alone:
        return "unsure", f"The question means nothing alone: {_quoted(found.question)}"
    if found.greedy_right:
        return "not_reproduced", f"Asked again greedily, the model is right: {_quoted(found.greedy_answer)}"
    has_long_golds = min(len(gold.split()) for gold in reader.golds) > MAX_CLAIM_WORDS
    if has_long_golds and "unsure" in bare.verdicts and not bare.knows:
        return "unsure", "The answer is wrong, but the judge cannot tell whether the model knows better."
    return None


def _verdict(refused: bool, bare: Recall, stating: Part | None, followed: Part | None) -> tuple[str, str]:
    """The verdict on a failure, and its reason."""
    tested = f"Asked the question alone, the model is right in {bare.right} of {len(bare.answers)} tries"
    if bare.is_guess:
        tested += ", but as readily for an invented subject"
    copied = f"The wrong answer comes from the {followed.kind} {_quoted(followed.text)}" if followed else ""
    if refused:
        return "refused", "The model declined to answer" + (", though it knows." if bare.knows else ".")
    if bare.knows:
        return "misled", f"{tested}, so the prompt misled it. {copied}".strip()
    if stating:
        return "overlooked", f"The model missed the answer in the {stating.kind} {_quoted(stating.text)}"
    if followed:
        return "followed", copied
    if bare.half_knows:
        return "shaky", f"{tested}, so it only half knows."
    return "never_knew", f"{tested}, and the prompt does not state the answer."


def _describe_source(answer: str, source: Part | None, from_memory: bool, bare: Recall) -> str:
    if from_memory:
        return "The answer comes from memory: the model gives it to the question alone too."
    if is_refusal(answer):
        reason = "The model declined to answer."
    elif source:
        reason = f"The answer rests on the {source.kind} {_quoted(source.text)}"
    else:
        reason = "No part of the prompt supports the answer."
    if bare.answer:
        reason += f" Asked the question alone, the model says {_quoted(bare.answer)}"
    return reason


def _mend(found: RowDiagnosis, answer: str, search: CauseSearch, thorough: bool) -> Steps[str]:
    """Searches for the cause and fills it in. Returns a sentence on the outcome."""
    layout, reader, asker = search.layout, search.reader, search.asker
    cause = yield from search.run(thorough)
    if not cause:
        narrow = [
            parts for parts, answers in search.answers.items() if answers and reader.is_right(answers[0])
        ]
        if narrow:
            fewest = min(narrow, key=len)
            parts = [part for part in layout.parts if part in fewest]
            removal = f"Removing {_listed(parts)}, from {_quoted(parts[0].text)}, gives a right answer"
            return f"{removal}, but so narrowly that rounding could undo it; try float32."
        return "No removal that was tried mends it."
    found.cause = [text for part in cause for text in part.texts]
    found.cause_spans = [span for part in cause for span in part.spans]
    found.blamed |= {part.text: part.kind for part in cause}
    found.fixed_prompt, found.fixed_answer = layout.without(cause), search.answers[frozenset(cause)][0]
    found.effect, found.control_effect = yield from search.effects(cause, reader.claim(answer))
    found.pair = _pair(found, reader, asker)
    outcome = f"Removing {_listed(cause)} mends it"
    if found.effect < max(0.0, found.control_effect or 0.0) + 1:
        return f"{outcome}, perhaps by chance: that raises the odds little more than removing other text."
    return f"{outcome}."


def _listed(parts: Sequence[Part]) -> str:
    """For example "one exchange and 2 passages"."""
    counts = Counter(part.kind for part in parts)
    return " and ".join(f"one {kind}" if n == 1 else f"{n} {kind}s" for kind, n in counts.items())


def _pair(found: RowDiagnosis, reader: Reader, asker: Asker) -> tuple[Prompt, Prompt, str]:
    """The mended and the failing prompt, each continued up to the mended reply's gold, and that gold."""
    reply = found.fixed_answer or ""
    wanted = [*reader.golds, reader.claim(reply).head, reply]
    places = (re.search(rf"(?<!\w){re.escape(text)}", reply, re.IGNORECASE) for text in wanted)
    gold = next(filter(None, places))
    opening = reply[: gold.start()].rstrip(" ")
    source = asker.render(found.fixed_prompt or "", asker.tools)
    target = asker.render(found.prompt, asker.tools)
    answer = reply[len(opening) : gold.end()] if opening else continuation(source, gold[0])
    source, target = (Prompt(p.text + continuation(p, opening), raw=True) for p in (source, target))
    return source, target, answer


def _quoted(text: str | None) -> str:
    """A text on one line, shortened, and with a closing mark so that it can end a sentence."""
    words = " ".join((text or "").split())
    words = words if len(words) <= 100 else f"{words[:97]}..."
    return f'"{words}"' if words.endswith((".", "?", "!")) else f'"{words}".'
