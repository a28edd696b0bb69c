"""Early signs that a model is being asked in a way that it cannot answer."""

import warnings
from collections.abc import Callable, Sequence

from wack_lens.labels.rows import LabelRow

ENOUGH_TO_TELL = 100  # questions; a smaller run is looked at when it ends
MIN_ROWS = 10


def check_answers(rows: Sequence[LabelRow], is_right: Callable[[LabelRow], bool], finished: bool) -> bool:
    """Warns if most of the knowledge test's first greedy answers are empty, cut off or wrong.

    Returns False if there are still too few to tell.
    """
    if len(rows) < (MIN_ROWS if finished else ENOUGH_TO_TELL):
        return False
    missed = [row for row in rows if not is_right(row)]
    empty = [row for row in missed if not ((row.generation or "").strip() or row.cut_off)]
    cut_off = [row for row in missed if row.cut_off]
    unanswered = [row for row in missed if not row.answered]
    if 2 * len(empty) > len(rows):
        _warn(empty, rows, "are empty", "check the prompt's format, and whether the model needs --chat")
    elif 2 * len(cut_off) > len(rows):
        advice = "ask for brevity with --system or --n-shots, or raise the protocol's answer_tokens"
        _warn(cut_off, rows, "were cut off before they gave a gold", advice)
    elif 2 * len(unanswered) > len(rows):
        _warn(unanswered, rows, "are small talk without an answer", "try another --instruction or --system")
    elif len(missed) > 0.95 * len(rows):
        advice = "the model knows almost nothing here: check the golds and --chat, or try easier questions"
        _warn(missed, rows, "are wrong", advice)
    return True


def _warn(found: Sequence[LabelRow], rows: Sequence[LabelRow], fault: str, advice: str) -> None:
    examples = "; ".join(
        f"{row.question[:80]!r} got {(row.generation or '').strip()[:80]!r} for {row.answers[0][:40]!r}"
        for row in found[:: -(-len(found) // 3)]
    )
    message = f"{len(found):,} of the first {len(rows):,} answers {fault}; {advice}. For example: {examples}."
    warnings.warn(message, stacklevel=2)
