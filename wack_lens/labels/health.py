"""Early signs that a model is being asked in a way that it cannot answer."""

import re
import warnings
from collections.abc import Callable, Sequence

from wack_lens.errors import WackError
from wack_lens.labels.rows import LabelRow

ENOUGH_TO_TELL = 100  # questions; a smaller run is looked at when it ends
MIN_ROWS = 10
_REASONING = re.compile(
    r"\s*(?:<think(?:ing)?>|\[THINK\]|<\|channel\|?>\s*(?:analysis|thought)|<seed:think>)"
)
_OPEN_REASONING = re.compile(r"(?:<think(?:ing)?>|\[THINK\])\s*\Z")
_NO_REASONING = (
    "This model reasons before it answers, and its chat template has no switch for that, so a short "
    "answer cannot be read from it. Use a model or a template that can turn thinking off."
)


def check_prompt(prompt: str) -> None:
    if _OPEN_REASONING.search(prompt):
        raise WackError(_NO_REASONING)


def check_answers(rows: Sequence[LabelRow], is_right: Callable[[LabelRow], bool], finished: bool) -> bool:
    """Warns of what is amiss in the knowledge test's greedy answers. False if there are too few to tell."""
    if 2 * sum(bool(_REASONING.match(row.generation or "")) for row in rows) > len(rows):
        raise WackError(_NO_REASONING)
    if len(rows) < (MIN_ROWS if finished else ENOUGH_TO_TELL):
        return False
    missed = [row for row in rows if not is_right(row)]
    empty = [row for row in missed if not (row.generation or "").strip()]
    cut_off = [row for row in missed if row.cut_off]
    if 2 * len(empty) > len(rows):
        _warn(empty, rows, "are empty", "check the prompt's format, and whether the model needs --chat")
    elif 2 * len(cut_off) > len(rows):
        advice = "ask for brevity with --system or --n-shots, or raise the protocol's answer_tokens"
        _warn(cut_off, rows, "were cut off before they gave a gold", advice)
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
