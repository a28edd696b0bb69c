"""Further draws of a setting, and twins: a right and a wrong answer to one question."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from wack_lens.hashing import shuffled
from wack_lens.labels.builder import question_of
from wack_lens.labels.labeller import Labeller
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.table import Labels
from wack_lens.prompts.settings import Setting, with_floors

MAX_TWINS = 3  # of one question, so that a few fragile questions cannot fill the task

Twin = tuple[LabelRow, LabelRow]  # the right answer, then the wrong one


def ask_draws(labeller: Labeller, labels: Labels, settings: Sequence[Setting], draws: int) -> Labels:
    """Asks each known question under `draws` draws of each setting, and of the floors."""
    known = {row.id: row for row in labels if row.known}
    # A row lacks its question's passages and paraphrases, so the source's own question comes first.
    sources = {question.id: question for question in labeller.builder.suggestible}
    rows = [
        labeller.under(redrawn, setting, known[case.id])
        for case in labeller.builder.cases([sources.get(id) or question_of(row) for id, row in known.items()])
        for draw in range(1, draws + 1)
        if (redrawn := labeller.builder.redrawn(case, draw))
        for setting in with_floors(settings)
    ]
    return labeller.complete(rows)


def twins_of(rows: Iterable[LabelRow], seed: int) -> list[Twin]:
    """Returns the twins among one setting's draws. Draws that happen to have the same prompt count once."""
    by_question: dict[str, dict[str, dict[str, LabelRow]]] = defaultdict(lambda: defaultdict(dict))
    for row in shuffled(rows, seed, "twin", name=lambda row: row.id):
        if row.known and not row.refused:
            by_question[question_id(row.id)][row.label].setdefault(row.prompt, row)
    twins: list[Twin] = []
    for _, by_label in sorted(by_question.items()):
        right, wrong = by_label["correct"].values(), by_label["hk_plus"].values()
        twins += list(zip(right, wrong, strict=False))[:MAX_TWINS]
    return twins
