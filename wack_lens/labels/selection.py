"""Which rows are probed: equally many of each class, within each shot set and each relation."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from wack_lens.balance import balance
from wack_lens.hashing import shuffled
from wack_lens.labels.grader import is_wrong
from wack_lens.labels.rows import LabelRow
from wack_lens.protocol import Protocol

CLASSES = ("correct", "hk_plus", "hk_minus")
# Balancing over shot sets and relations at once needs some rows to choose from.
_UNKNOWN_PER_MISS = 2


def shot_set(row: LabelRow, protocol: Protocol) -> str:
    """Returns the name of the row's set of shots, or "" if the protocol does not balance by those."""
    return str(row.shots) if protocol.shot_sets else ""


def relation(row: LabelRow, protocol: Protocol) -> str:
    """Returns the row's relation, or "" if it has none or the protocol does not balance by relations."""
    return (row.relation or "") if protocol.balance_relations else ""


def usable(row: LabelRow, protocol: Protocol) -> bool:
    """Returns whether a row can be probed: it has an answer that is no refusal and no lucky guess."""
    lucky = row.label == "hk_minus" and protocol.drop_lucky and not is_wrong(row)
    return row.generation is not None and not row.refused and not lucky


def _in_drawn_order(rows: Iterable[LabelRow], seed: int) -> list[LabelRow]:
    return shuffled(rows, seed, "select", name=lambda row: row.id)


def balanced(
    rows: Iterable[LabelRow], classes: Sequence[str], protocol: Protocol, seed: int
) -> list[LabelRow]:
    """Returns equally many rows of each class, at most `rows_per_class`. The rows' order does not matter."""
    ordered = _in_drawn_order((row for row in rows if row.label in classes and usable(row, protocol)), seed)
    chosen = balance(
        [classes.index(row.label) for row in ordered],
        len(classes),
        protocol.rows_per_class,
        [shot_set(row, protocol) for row in ordered],
        [relation(row, protocol) for row in ordered],
    )
    return [ordered[index] for index in chosen]


def _per_class(rows: Sequence[LabelRow], classes: Sequence[str], protocol: Protocol, seed: int) -> int:
    return len(balanced(rows, classes, protocol, seed)) // len(classes)


def across_relations(protocol: Protocol) -> Protocol:
    """Returns the protocol without its demand that the classes are equal within each relation."""
    return replace(protocol, balance_relations=False)


def unknown_to_answer(rows: Sequence[LabelRow], protocol: Protocol, seed: int) -> list[LabelRow]:
    """Returns the hk_minus rows of one setting that must still be answered, to match its known rows.

    Some answers turn out right, and so unusable: ask again until this is empty.
    """
    wanted = _unknown_to_match(rows, protocol, seed)
    if wanted or len({relation(row, protocol) for row in rows}) == 1:
        return wanted
    loose, least = across_relations(protocol), protocol.min_rows_per_class
    if _per_class(rows, CLASSES, protocol, seed) < least <= _per_class(rows, CLASSES[:2], loose, seed):
        return _unknown_to_match(rows, loose, seed)
    return []


def _unknown_to_match(rows: Sequence[LabelRow], protocol: Protocol, seed: int) -> list[LabelRow]:
    if len({relation(row, protocol) for row in rows}) > 1:
        stratum, per_miss = relation, _UNKNOWN_PER_MISS
        missed = [row for row in rows if row.label == "hk_plus" and usable(row, protocol)]
        missed = _in_drawn_order(missed, seed)[: protocol.rows_per_class]
    else:
        stratum, per_miss = shot_set, 1
        missed = [row for row in balanced(rows, CLASSES[:2], protocol, seed) if row.label == "hk_plus"]
    wanted = Counter(stratum(row, protocol) for row in missed)
    hopeful: dict[str, list[LabelRow]] = defaultdict(list)
    for row in _in_drawn_order(rows, seed):
        if row.label == "hk_minus" and (row.generation is None or usable(row, protocol)):
            hopeful[stratum(row, protocol)].append(row)
    chosen = [row for name, listed in hopeful.items() for row in listed[: per_miss * wanted[name]]]
    return [row for row in chosen if row.generation is None]
