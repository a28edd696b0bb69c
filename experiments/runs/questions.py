"""A run's questions, and how they are put to its model."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from experiments.runs.manifest import Manifest
from experiments.runs.options import QUESTION_OPTIONS
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.labels.rows import read_rows
from wack_lens.prompts.framing import Framing
from wack_lens.prompts.prompt import ChatFormat
from wack_lens.prompts.settings import Setting
from wack_lens.prompts.shots import Shot, load_shots
from wack_lens.questions import Question, load_questions


class Sample(NamedTuple):
    asked: list[Question]
    suggestible: list[Question]  # the whole source, so that no suggestion changes when the run grows


def sample_questions(record: Manifest) -> Sample:
    """Reads the source. It may have moved or gained questions, but not changed one that is labelled."""
    options, recorded = record.options, record.data.get("questions")
    source = (
        "builtin-1"
        if options["questions"] == "builtin" and record.began_in_format_1
        else options["questions"]
    )
    old_limit = recorded.get("limit", record.before["limit"]) if recorded else options["limit"]
    # Any limit puts the questions in their sampling order, of which a smaller limit takes the start.
    whole = sys.maxsize if options["limit"] or old_limit else None
    everything = load_questions(
        source, seed=record.seed, limit=whole, **{n: options[n] for n in QUESTION_OPTIONS}
    )
    if recorded and recorded["fingerprint"] != _fingerprint(everything[:old_limit]):
        labels, held = record.folder / "labels.jsonl", {(q.id, q.question, q.answers) for q in everything}
        if labels.exists() and any((r.id, r.question, r.answers) not in held for r in read_rows(labels)):
            raise WackError(
                f"{record.folder} was made with other questions than {source} holds; choose another --out."
            )
    asked = everything[: options["limit"]]
    record.data["questions"] = {
        "count": len(asked),
        "fingerprint": _fingerprint(asked),
        "limit": options["limit"],
    }
    if record.began_in_format_1:
        return Sample(asked, asked)
    record.data["questions"]["wordings"] = digest(
        sorted((q.id, q.subject or "", q.paraphrases) for q in asked)
    )
    return Sample(asked, everything)


def _fingerprint(questions: Sequence[Question]) -> str:
    return digest(sorted((q.id, q.question, q.answers, q.relation or "") for q in questions))


def framing_of(record: Manifest) -> Framing:
    """It needs no model, since the record holds the chat template."""
    options = record.options
    shots = load_shots() if options["shots"] is None else [Shot(**shot) for shot in options["shots"]]
    if options["chat"] and record.began_in_format_1:
        return Framing(tuple(shots), one_turn=True)
    chat = ChatFormat(**record.data["chat_format"]) if options["chat"] else None
    return Framing.choose(shots, chat, options["system"], options["instruction"], options["n_shots"])


def settings_of(record: Manifest) -> list[Setting]:
    return [Setting(name, template) for name, template in record.options["settings"].items()]
