"""Reads a run's questions from their source."""

import sys
from typing import Any, NamedTuple

from experiments.runs.config import QUESTION_OPTIONS
from experiments.runs.manifest import Manifest
from wack_lens.diagnosis.logs import is_log
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.labels.rows import read_rows
from wack_lens.questions import Question, load_questions
from wack_lens.questions.load import PAPER_DATASETS, PAPER_LIMIT
from wack_lens.run_files import LABELS


class QuestionSample(NamedTuple):
    asked: list[Question]
    suggestible: list[Question]  # the whole source, so that no suggestion changes when the limit does
    summary: dict[str, Any]  # their count and their digests, as the manifest records them


def sample_questions(manifest: Manifest) -> QuestionSample:
    """Reads the source. It may have moved, and it may have gained, lost or corrected questions."""
    options, source = manifest.options, manifest.options["questions"]
    if options["question_column"] is None and is_log(source):
        raise WackError(
            f"{source} is a log of prompts or conversations. To explain its answers, run `wack-lens diagnose "
            f"{source} --model MODEL`. To label its bare questions, name their column with --question-column."
        )
    limit = options["limit"] or (PAPER_LIMIT if source.lower() in PAPER_DATASETS else None)
    # Any limit puts the questions in their sampling order, and a smaller limit takes the start of that.
    reading = {name: options[name] for name in QUESTION_OPTIONS}
    everything = load_questions(source, seed=options["seed"], limit=limit and sys.maxsize, **reading)
    asked = everything[:limit]
    summary = {
        "count": len(asked),
        "fingerprint": digest(sorted((q.id, q.question, q.answers, q.relation or "") for q in asked)),
        "wordings": digest(sorted((q.id, q.subject or "", q.paraphrases, *_passages(q)) for q in asked)),
        "source": digest(sorted((q.id, q.answers, q.relation or "") for q in everything)),
    }
    if summary["fingerprint"] != manifest.data.get("questions", {}).get("fingerprint"):
        _refuse_other_questions(manifest, everything)
    return QuestionSample(asked, everything, summary)


def _passages(question: Question) -> tuple[Any, ...]:
    """Returns a question's own passages. Without any it returns nothing, which leaves a digest as it was."""
    cells = question.passages, question.wrong_answer, question.harmless_passages
    return cells if any(cells) else ()


def _refuse_other_questions(manifest: Manifest, questions: list[Question]) -> None:
    """Raises if the source lacks most of the labelled questions: it is then meant for another run."""
    path = manifest.folder / LABELS
    labelled = {row.id: row.question for row in read_rows(path)} if path.exists() else {}
    held = {question.question for question in questions}
    lacking = [text for text in labelled.values() if text not in held]
    if 2 * len(lacking) > len(labelled):
        raise WackError(
            f"{manifest.folder} was made with other questions: {manifest.options['questions']} lacks "
            f"{len(lacking):,} of its {len(labelled):,}, such as {lacking[0]!r:.80}. Choose another --out."
        )
