"""Which labelled rows are probed."""

from collections.abc import Iterable, Sequence

from wack_lens.hashing import shuffled
from wack_lens.labels.grader import is_wrong
from wack_lens.labels.rows import LabelRow
from wack_lens.protocol import Protocol

CLASSES = ("correct", "hk_plus", "hk_minus")


def usable(row: LabelRow, protocol: Protocol) -> bool:
    """Returns whether a row can be probed: it has an answer that is no refusal and no lucky guess."""
    lucky = row.label == "hk_minus" and protocol.drop_lucky and not is_wrong(row)
    return row.generation is not None and not row.refused and not lucky


def _in_drawn_order(rows: Iterable[LabelRow], seed: int) -> list[LabelRow]:
    return shuffled(rows, seed, "select", name=lambda row: row.id)


def selected(
    rows: Iterable[LabelRow], classes: Sequence[str], protocol: Protocol, seed: int
) -> list[list[LabelRow]]:
    """Returns the rows to probe of each class, as many as `Protocol.class_size` allows, in a seeded order."""
    ordered = _in_drawn_order((row for row in rows if usable(row, protocol)), seed)
    by_class = [[row for row in ordered if row.label == name] for name in classes]
    size = protocol.class_size(min(map(len, by_class)))
    return [members[:size] for members in by_class]


def unknown_to_answer(rows: Sequence[LabelRow], protocol: Protocol, seed: int) -> list[LabelRow]:
    """Returns the hk_minus rows of one setting that probing will use, and that have no answer yet.

    A setting with too few HK+ rows to probe gets only as many as it has of those. Some answers turn out
    right, and so unusable: ask again until this is empty.
    """
    correct, missed = map(len, selected(rows, CLASSES[:2], protocol, seed))
    wanted = min(correct, missed)
    if missed >= protocol.min_rows_per_class:
        wanted = protocol.class_size(wanted)
    unknown = (row for row in _in_drawn_order(rows, seed) if row.label == "hk_minus")
    hopeful = [row for row in unknown if row.generation is None or usable(row, protocol)]
    return [row for row in hopeful[:wanted] if row.generation is None]
