"""Which rows are probed: equally many of each class, within each shot set where there is a pool."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from wack_lens.hashing import shuffled
from wack_lens.labels.rows import LabelRow
from wack_lens.protocol import Protocol

CLASSES = ("correct", "hk_plus", "hk_minus")


def stratum(row: LabelRow, protocol: Protocol) -> str:
    return str(row.shots) if protocol.shot_sets else ""


def usable(row: LabelRow, protocol: Protocol) -> bool:
    lucky = row.label == "hk_minus" and row.matched is not None and protocol.drop_lucky
    return row.generation is not None and not row.refused and not lucky


def _cells(rows: Iterable[LabelRow], protocol: Protocol, seed: int) -> dict[str, dict[str, list[LabelRow]]]:
    cells: dict[str, dict[str, list[LabelRow]]] = defaultdict(lambda: defaultdict(list))
    for row in shuffled(rows, seed, "select", name=lambda row: row.id):
        cells[stratum(row, protocol)][row.label].append(row)
    return cells


def balanced(
    rows: Iterable[LabelRow], classes: Sequence[str], protocol: Protocol, seed: int
) -> list[LabelRow]:
    """Up to `rows_per_class` rows of each class, whatever order the rows come in."""
    cells = _cells((row for row in rows if usable(row, protocol)), protocol, seed)
    # One row of each class from the same stratum. Taking by rank cuts every stratum's tail first.
    matched = [
        (rank, name, group)
        for name, cell in cells.items()
        for rank, group in enumerate(zip(*(cell[label] for label in classes), strict=False))
    ]
    matched.sort(key=lambda entry: entry[:2])
    return [row for *_, group in matched[: protocol.rows_per_class] for row in group]


def unknown_to_answer(rows: Sequence[LabelRow], protocol: Protocol, seed: int) -> list[LabelRow]:
    """The hk_minus rows of one setting that still need an answer to match its known rows.

    Some answers turn out right, and so unusable: ask again until this is empty.
    """
    wanted: dict[str, int] = defaultdict(int)
    for row in balanced(rows, CLASSES[:2], protocol, seed):
        wanted[stratum(row, protocol)] += row.label == "correct"
    needed = []
    for name, cell in _cells(rows, protocol, seed).items():
        hopeful = [row for row in cell["hk_minus"] if row.generation is None or usable(row, protocol)]
        needed += [row for row in hopeful[: wanted[name]] if row.generation is None]
    return needed
