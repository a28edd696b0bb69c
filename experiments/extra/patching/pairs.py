"""A right and a wrong prompt for each question, and the model's own right answer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from experiments.runs.run import Run
from wack_lens.engine.core import Engine
from wack_lens.labels.places import claim, locate_rows
from wack_lens.labels.rows import LabelRow, prompt_of, question_id
from wack_lens.labels.twins import Twin, twins_of

POSITIONS = ("subject", "question_end", "pre")


def twins_or_plain(run: Run, setting: str) -> tuple[list[Twin], str]:
    """Returns a right and a wrong row for each question, and words that say what the right row is."""
    if draws := run.draws():
        twins = twins_of(draws.under(setting).values(), run.seed)
        return list({question_id(twin[0].id): twin for twin in twins}.values()), "its right twin"
    builder, rows = run.builder(), run.answered().under(setting).values()
    missed = [row for row in rows if row.label == "hk_plus" and not row.refused]
    plain = [
        replace(builder.reworded(row), generation="".join(row.knowledge[:1]) or row.answers[0])
        for row in missed
    ]
    return list(zip(plain, missed, strict=True)), "the plain question"


def tokenise(engine: Engine, pairs: Sequence[Twin]) -> dict[str, Any]:
    """Returns the arguments of `patch` for these pairs: token ids, and the places of each position in them.

    The right prompt is the source. An answer that is a sentence is kept up to the words that carry it.
    """
    rights, wrongs = ([pair[side] for pair in pairs] for side in (0, 1))
    names = POSITIONS if all(row.subject for row in rights + wrongs) else POSITIONS[1:]
    texts = list(map(_up_to_claim, rights))
    found: dict[str, Any] = {"answers": engine.tokens.continuations(list(map(prompt_of, rights)), texts)}
    for rows, tokens, places in ((rights, "sources", "source_positions"), (wrongs, "targets", "positions")):
        prompts = locate_rows(engine.tokens, rows)
        found[tokens] = [prompt.tokens for prompt in prompts]
        found[places] = {name: [prompt.indices(name) for prompt in prompts] for name in names}
    return found


def _up_to_claim(row: LabelRow) -> str:
    answer = (row.generation or "").strip()
    answer = answer if row.chat else answer.partition("\n")[0]
    return answer[: claim(row.question, answer)[1]]
